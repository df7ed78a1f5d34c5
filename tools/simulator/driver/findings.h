/* Findings go to standard error, and to the file by which the launcher learns of them. */
#ifndef SIMULATOR_FINDINGS_H
#define SIMULATOR_FINDINGS_H

#include "base.h"

/* Safe in a signal handler. `line` ends with a newline. */
void sim_write_finding(const char *line);

/* One write, so that the lines of several processes do not mix. False if it fails. */
bool sim_append(const char *path, const char *text);

#endif
