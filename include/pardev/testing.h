/* The test kit, for any test framework or none. docs/testing.md is its guide.
 *
 *     static void sums_ones(pdv_scope *s, void *arg) {
 *       pdv_tensor *sum = pdv_allreduce(s, pdv_scalar(s, PDV_FLOAT32, 1), PDV_MEAN);
 *       PDV_CHECK_VALUES(s, sum, 0, 1);
 *     }
 *
 *     pdv_error *error = pdv_test_run(sums_ones, NULL, NULL);
 */
#ifndef PARDEV_TESTING_H
#define PARDEV_TESTING_H

#include <pardev/drift.h>
#include <pardev/parallel.h>
#include <pardev/test_devices.h>

PDV_BEGIN_DECLS

/* What a test's body is given. */
enum pdv_test_modes {
  PDV_TEST_SYNC = 1,    /* a scope on the parallel device */
  PDV_TEST_ASYNC = 2,   /* the same, with an executor */
  PDV_TEST_CALLBACK = 4 /* each replica's scope, on that replica's thread */
};

/* Prepares a new context: it may register ops, load plugins, and replace any of the devices that
 * are about to become the replicas. */
typedef pdv_error *pdv_test_set_up_fn(pdv_context *context, pdv_device **components, int count,
                                      void *arg);

typedef struct pdv_test_options {
  size_t size;
  int replicas[8];     /* the counts to run on, up to the first 0; default 1, 2, 3 and 8 */
  uint32_t modes;      /* default PDV_TEST_SYNC | PDV_TEST_ASYNC */
  const char *devices; /* a spec, which the replicas take in turn; default: one CPU device each */
  const pdv_context_options *context;
  pdv_test_set_up_fn *set_up;
  /* Real seconds that a collective may wait, or one schedule take; default 10. */
  double seconds;
  /* Explores: runs each count and mode under that many seeded orders of its threads, from `seed`
   * on, whose default is 1. Seed 0 always goes first, as the run that others are compared with. */
  int schedules;
  uint64_t seed;
  uint64_t *out_seed; /* gets the seed that failed */
} pdv_test_options;

/* Runs `body` for each replica count and mode, each time in a new context, and blocks meanwhile.
 * It returns the first failure, of a check, the scope, or an async op, and says which run had it.
 * The body must not close its scope, nor leave by a jump as many frameworks' assertions do.
 *
 * Under the explorer the body has a thread of its own. A deadlock is ABORTED, at once. A run that
 * takes too long is DEADLINE_EXCEEDED; if it cannot be cancelled it is left behind, as the error
 * then says, and may still use `arg`. */
PDV_API PDV_MUST_USE pdv_error *pdv_test_run(pdv_replica_fn *body, void *arg,
                                             const pdv_test_options *options);

typedef pdv_error *pdv_test_thread_fn(int index, void *arg);

/* Runs `function` on `count` new threads, which the explorer orders with the rest, and blocks until
 * all have returned. Returns the error of the lowest index that has one. */
PDV_API PDV_MUST_USE pdv_error *pdv_test_threads(int count, pdv_test_thread_fn *function,
                                                 void *arg);

/* Lets the explorer switch threads here; otherwise it does nothing. Call it in each turn of a loop
 * that waits for another thread by the test's own means, and hold no lock. */
PDV_API void pdv_test_yield(void);

/* The checks work in any scope, on any thread. One that fails gives the scope a FAILED_PRECONDITION
 * with its file, line and replica, which pdv_test_run returns even if the test drops it. In a scope
 * that has failed they do nothing. Those on tensors block until they have read them, and take
 * variables too. A number passes within `tolerance * (1 + |expected|)`, and NaN equals NaN. */

/* Returns the condition. */
#define PDV_CHECK(scope, condition) pdv_check_at(scope, condition, PDV_CHECK_SITE(#condition))

/* Every replica's elements, in row-major order, are these numbers. */
#define PDV_CHECK_VALUES(scope, x, tolerance, ...)                                             \
  do {                                                                                         \
    const double pdv_values_[] = {__VA_ARGS__};                                                \
    pdv_check_values_at(scope, x, pdv_values_, sizeof pdv_values_ / sizeof(double), tolerance, \
                        PDV_CHECK_SITE(#x));                                                   \
  } while (0)

/* `expected` has the shape of `x` and any dtype, and is one tensor for all replicas or parallel. */
#define PDV_CHECK_CLOSE(scope, x, expected, tolerance) \
  pdv_check_close_at(scope, x, expected, tolerance, PDV_CHECK_SITE(#x))

/* pdv_assert_mirrored of one tensor, with its DATA_LOSS; so it is a collective. */
#define PDV_CHECK_MIRRORED(scope, x) pdv_check_mirrored_at(scope, x, PDV_CHECK_SITE(#x))

/* These two compare with what the same line saw, at the same turn, in an earlier run of the same
 * pdv_test_run. The first: every replica has what one replica alone had, so the first count must
 * be 1. The second: each replica has the bits that it had in the first run on as many, which is
 * run again if there is no other. A run that reaches the line more or less often fails. */
#define PDV_CHECK_AS_ONE_DEVICE(scope, x, tolerance) \
  pdv_check_as_one_device_at(scope, x, tolerance, PDV_CHECK_SITE(#x))
#define PDV_CHECK_REPEATABLE(scope, x) pdv_check_repeatable_at(scope, x, PDV_CHECK_SITE(#x))

/* What the macros call, for bindings. `what` names the thing checked. */
#define PDV_CHECK_SITE(what) what, __FILE__, __LINE__
PDV_API bool pdv_check_at(pdv_scope *scope, bool condition, const char *what, const char *file,
                          int line);
PDV_API void pdv_check_values_at(pdv_scope *scope, pdv_tensor *x, const double *values,
                                 size_t count, double tolerance, const char *what, const char *file,
                                 int line);
PDV_API void pdv_check_close_at(pdv_scope *scope, pdv_tensor *x, pdv_tensor *expected,
                                double tolerance, const char *what, const char *file, int line);
PDV_API void pdv_check_mirrored_at(pdv_scope *scope, pdv_tensor *x, const char *what,
                                   const char *file, int line);
PDV_API void pdv_check_as_one_device_at(pdv_scope *scope, pdv_tensor *x, double tolerance,
                                        const char *what, const char *file, int line);
PDV_API void pdv_check_repeatable_at(pdv_scope *scope, pdv_tensor *x, const char *what,
                                     const char *file, int line);

PDV_END_DECLS

#endif
