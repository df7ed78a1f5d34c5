/* Lets a program finish what it is doing when it is asked to stop. */
#ifndef SUPPORT_INTERRUPT_H
#define SUPPORT_INTERRUPT_H

#include <stdbool.h>

/* From now on the first Ctrl-C, or SIGTERM, is only noted. A second ends the program as usual. */
void interrupt_defer(void);

bool interrupt_is_pending(void);

/* Ends the program by the signal that was noted, if any, so that a shell sees why. */
void interrupt_obey(void);

#endif
