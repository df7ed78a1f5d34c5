/* Lets a program finish what it is doing when it is asked to stop. */
#ifndef SUPPORT_INTERRUPT_H
#define SUPPORT_INTERRUPT_H

#include <stdbool.h>
#include <stdint.h>

/* From now on the first Ctrl-C, or SIGTERM, is only noted. A second ends the program as usual. */
void interrupt_defer(void);

/* The processes of a job get a signal at different steps, or only one gets it. Each calls this
 * before every step, and all get the same answer. */
bool interrupt_stops_at(int64_t step);

bool interrupt_is_pending(void);

/* Ends the program by the signal that was noted, if any, so that a shell sees why. */
void interrupt_obey(void);

#endif
