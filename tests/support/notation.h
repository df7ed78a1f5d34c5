/* Tensors as text, both ways: "3", "[1, 2]", "[[1, 2], [3, 4]]", and in braces one part for each
 * component, "{[1, 2]|[]}" or "{{1|2}|3}". Nothing here asserts, so any thread may use it. */
#ifndef TESTS_SUPPORT_NOTATION_H
#define TESTS_SUPPORT_NOTATION_H

#include <pardev/pardev.h>

/* Without braces it is a constant, so a parallel scope mirrors it. Bad text fails the scope. */
pdv_tensor *typed(pdv_scope *scope, pdv_dtype dtype, const char *text);
pdv_tensor *floats(pdv_scope *scope, const char *text);

/* A float32 vector of one value, too long to be stored inside its handle. */
enum { LONG_VECTOR = 100 };
pdv_tensor *long_vector(pdv_scope *scope, float value);

/* Waits. Numbers have the digits that tell them from their neighbours; a failure is "<CODE: ...>".
 */
typedef struct tensor_text {
  char text[1024];
} tensor_text;
tensor_text text_of(pdv_tensor *tensor);

/* The value that every element of every part has; NaN if they differ, or on a failure. */
double value_of(pdv_tensor *tensor);

#endif
