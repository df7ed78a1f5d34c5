/* Tests whose body runs on every replica. Only the main thread may assert, so a REQUIRE notes what
 * was wrong and carries on, and the main thread fails the test once the replicas are back. */
#ifndef TESTS_COLLECTIVE_REPLICAS_H
#define TESTS_COLLECTIVE_REPLICAS_H

#include "support/harness.h"

typedef void replica_body(pdv_scope *s, int r);

/* Both return the lowest replica's real error. The second uses attached threads. */
typedef pdv_error *driver_fn(pdv_device *device, replica_body *body);
pdv_error *run_on(pdv_device *device, replica_body *body);
pdv_error *attach_to(pdv_device *device, replica_body *body);

/* Zero at the start of each of those. */
extern latch reached[8];

/* Goes in front of each complaint. */
extern char situation[256];

/* The body, with `s` and `r`, runs in a callback and then on attached threads. */
#define REPLICA_TEST(name, replicas)                 \
  static void name##_body(pdv_scope *s, int r);      \
  TEST(name) {                                       \
    open_parallel(replicas);                         \
    EXPECT_OK(run_on(rig.parallel, name##_body));    \
    EXPECT_OK(attach_to(rig.parallel, name##_body)); \
  }                                                  \
  static void name##_body(pdv_scope *s, int r UNUSED)

/* As their namesakes in support/expect.h, for any thread. */
#define REQUIRE(condition) require_at(__FILE__, __LINE__, condition, #condition)
#define REQUIRE_OK(error) require_error_at(__FILE__, __LINE__, error, PDV_OK, NULL)
#define REQUIRE_ERROR(error, ...) require_error_at(__FILE__, __LINE__, error, __VA_ARGS__, NULL)
#define REQUIRE_TENSOR(tensor, wanted) require_text_at(__FILE__, __LINE__, tensor, wanted)
#define REQUIRE_FAILS(s, ops, ...)            \
  do {                                        \
    pdv_scope *outer_ = (s);                  \
    (s) = pdv_scope_nest(outer_);             \
    (void)(ops);                              \
    pdv_error *outcome_ = pdv_scope_close(s); \
    (s) = outer_;                             \
    REQUIRE_ERROR(outcome_, __VA_ARGS__);     \
  } while (0)

void require_at(const char *file, int line, bool holds, const char *text);
int require_error_at(const char *file, int line, pdv_error *error, int code, ...);
void require_text_at(const char *file, int line, pdv_tensor *tensor, const char *wanted);

/* For the main thread, after REQUIREs on threads that it ran itself. */
void expect_no_complaint(void);

#define HOW(...) (&(pdv_collective){.size = sizeof(pdv_collective), __VA_ARGS__})
#define PICK(r, ...) ((const char *[]){__VA_ARGS__})[r]

pdv_tensor *number(pdv_scope *s, double value);
pdv_error *injected(void);

/* The replicas are still in step: a sum over the scope's group, of values that no other call has.
 */
void require_in_step(pdv_scope *s);

/* A named call from start to finish. */
pdv_error *call_by_name(pdv_scope *s, const char *name, const pdv_collective *how,
                        const pdv_buffer *buffers, int count);

/* "RERUN:0" and up: a device that runs each op again on `inner`, in a scope of its own. */
pdv_device *rerunner_over(pdv_device *inner);

#define GROUP(...) group_of(COUNT_OF(((int[]){__VA_ARGS__})), (int[]){__VA_ARGS__})
int group_of(int count, const int *replicas);

#endif
