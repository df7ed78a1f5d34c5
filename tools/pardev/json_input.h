/* Reading JSON whose numbers go beyond Jansson's: integers of any size, NaN and the infinities. */
#ifndef TOOL_JSON_INPUT_H
#define TOOL_JSON_INPUT_H

#include <jansson.h>
#include <pardev/pardev.h>

/* Every integer of int64 and of uint64. */
typedef struct integer {
  bool negative;
  uint64_t magnitude;
} integer;

/* `text` has a NUL after its `length` bytes. An integer beyond int64 becomes a string of its
 * digits, which the two functions below understand. */
pdv_error *parse_json(const char *text, size_t length, json_t **out_value);

/* Any number, or "nan", "inf" or "-inf". */
bool json_to_double(const json_t *value, double *out_number);

/* An integer, or a real such as 3.0 that is small enough to be one beyond doubt. */
bool json_to_integer(const json_t *value, integer *out_number);

#endif
