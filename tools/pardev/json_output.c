#include "json_output.h"

#include "support/check.h"

/* Enough for any timing, without the noise of a double's last digits. */
enum { REAL_DIGITS = 6 };

void append_json(json_t *array, json_t *value) {
  if (json_array_append_new(array, value) != 0) errx(EXIT_FAILURE, "cannot build the JSON");
}

void print_json(json_t *value) {
  if (json_dumpf(value, stdout, JSON_REAL_PRECISION(REAL_DIGITS)) != 0) {
    errx(EXIT_FAILURE, "cannot write the JSON");
  }
  putchar('\n');
  json_decref(value);
}
