/* Assertions about errors and tensors, for the main thread. */
#ifndef TESTS_SUPPORT_EXPECT_H
#define TESTS_SUPPORT_EXPECT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include <pardev/pardev.h>

/* Both take the error. After the code come any number of texts that the message must contain. The
 * second returns the replica that the error blames. */
#define EXPECT_OK(error) expect_error_at(__FILE__, __LINE__, error, PDV_OK, NULL)
#define EXPECT_ERROR(error, ...) expect_error_at(__FILE__, __LINE__, error, __VA_ARGS__, NULL)

/* Evaluates `ops` with the variable `s` standing for a nested scope, so that `s` itself stays
 * usable. That scope, or else the rig's executor, must then report the error. */
#define EXPECT_FAILS(s, ops, ...)            \
  do {                                       \
    pdv_scope *outer_ = (s);                 \
    (s) = pdv_scope_nest(outer_);            \
    (void)(ops);                             \
    pdv_error *outcome_ = close_and_wait(s); \
    (s) = outer_;                            \
    EXPECT_ERROR(outcome_, __VA_ARGS__);     \
  } while (0)

/* `wanted` is in the notation of notation.h. */
#define EXPECT_TENSOR(tensor, wanted) expect_tensor_at(__FILE__, __LINE__, tensor, wanted)

#define EXPECT_CONTAINS(text, part) expect_contains_at(__FILE__, __LINE__, text, part)

int expect_error_at(const char *file, int line, pdv_error *error, int code, ...);
void expect_tensor_at(const char *file, int line, pdv_tensor *tensor, const char *wanted);
void expect_contains_at(const char *file, int line, const char *text, const char *part);

/* The scope's error, or else that of a wait for the rig's executor if the test is async. */
pdv_error *close_and_wait(pdv_scope *scope);

#endif
