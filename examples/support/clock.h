#ifndef SUPPORT_CLOCK_H
#define SUPPORT_CLOCK_H

/* Seconds since some fixed moment. */
double clock_seconds(void);

#endif
