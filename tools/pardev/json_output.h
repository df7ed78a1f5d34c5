/* Writing JSON. Both take the value that they are given, and exit if Jansson could not make it. */
#ifndef TOOL_JSON_OUTPUT_H
#define TOOL_JSON_OUTPUT_H

#include <jansson.h>

void append_json(json_t *array, json_t *value);

/* As one line of standard output. */
void print_json(json_t *value);

#endif
