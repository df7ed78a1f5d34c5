/* Reading JSON in one pass and in place. A parser that builds a tree would need many times the
 * memory of a header of 100 MB, before anything in it could be refused. */
#ifndef PDVI_IO_JSON_H
#define PDVI_IO_JSON_H

#include "io/scanner.h"

/* Decodes a string where it lies, to UTF-8 that ends in NUL; "" after a failure. */
const char *pdvi_json_string(pdvi_scanner *in);

/* Steps through an object or an array, with `index` counting from 0; NULL or false at its end. The
 * caller reads a value after each step. */
const char *pdvi_json_next_key(pdvi_scanner *in, int index);
bool pdvi_json_next_item(pdvi_scanner *in, int index);

/* Checks and passes over any value. */
void pdvi_json_skip(pdvi_scanner *in);

#endif
