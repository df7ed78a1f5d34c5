/* Explains the crash of a host thread that follows a device address. */
#ifndef SIMULATOR_FAULTS_H
#define SIMULATOR_FAULTS_H

/* Every fault still goes on to the handler that was there before, such as a sanitizer's. */
void sim_watch_faults(void);

#endif
