/* The suite's output and score. A case that hangs or crashes is named before the process ends. */
#ifndef SUITE_REPORT_H
#define SUITE_REPORT_H

#include "suite.h"

typedef struct short_text {
  char text[192];
} short_text;

/* As snprintf, and cut short likewise. */
short_text text_of(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* "CPU:0" and so on, lent as the device's name is. */
const char *short_name(const pdv_device *device);

void report_open(const suite_options *options);

/* Starts the clock of a step, such as a case. A step that outlasts the timeout ends the process. */
void report_begin(const char *name, const char *place);

/* Scores the step, and takes `error`. `suspect` says what is probably wrong, and may be NULL. */
void report_end(pdv_error *error, const char *suspect);

/* A line of items after a heading, which is left out if there are none. */
typedef struct listing {
  short_text heading;
  bool has_items;
} listing;

void listing_add(listing *line, const char *item);
void listing_end(const listing *line);

/* Prints the last line, and returns the exit status. */
int report_close(void);

#endif
