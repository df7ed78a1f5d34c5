/* A failure has the right code, harms nothing, and leaves the device working. */
#include "contract.h"

#define LINGERS "a failed op leaves its queue in a bad state"

/* Closes a nested scope, which must have failed so, and goes on in its parent. */
static void expect_recovery(pdv_scope *s, const trial *t, pdv_scope *failed, pdv_code code) {
  expect_error(s, pdv_scope_close(failed), code);
  expect_working(s, t);
}

static void bad_shapes(pdv_scope *s, const trial *t) {
  pdv_tensor *x = upload(s, pattern_of(t, 3, 0));
  pdv_tensor *y = upload(s, pattern_of(t, 4, 1));
  pdv_tensor *(*const ops[])(pdv_scope *, pdv_tensor *, pdv_tensor *) = {pdv_add, pdv_matmul};
  for (int i = 0; i < 2; i++) {
    pdv_scope *attempt = pdv_scope_nest(s);
    ops[i](attempt, x, y);
    expect_recovery(s, t, attempt, PDV_INVALID_ARGUMENT);
  }
}

static void bad_dtypes(pdv_scope *s, const trial *t) {
  pdv_scope *attempt = pdv_scope_nest(s);
  pdv_add(attempt, pdv_scalar(s, PDV_FLOAT32, 1), pdv_scalar(s, PDV_INT32, 1));
  expect_recovery(s, t, attempt, PDV_INVALID_ARGUMENT);
}

static void bad_attribute(pdv_scope *s, const trial *t) {
  pdv_scope *attempt = pdv_scope_nest(s);
  pdv_sum(attempt, upload(s, pattern_of(t, 3, 0)), 1, (int64_t[]){1}, false);
  expect_recovery(s, t, attempt, PDV_INVALID_ARGUMENT);
}

static void impossible_allocation(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  pdv_tensor *kept = upload_settled(s, p);
  pdv_scope *attempt = pdv_scope_nest(s);
  pdv_full(attempt, PDV_FLOAT32, 1, (int64_t[]){INT64_C(1) << 56}, 0);
  expect_recovery(s, t, attempt, PDV_RESOURCE_EXHAUSTED);
  expect(s, kept, p, 1, "an older tensor");
}

static void failed_update(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  pdv_tensor *variable = pdv_variable(s, upload(s, p));
  pdv_scope *attempt = pdv_scope_nest(s);
  pdv_assign_add(attempt, variable, upload(s, pattern_of(t, USUAL_COUNT + 1, 1)));
  expect_recovery(s, t, attempt, PDV_INVALID_ARGUMENT);
  expect(s, variable, p, 1, "the variable");
}

static void async_failure(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  lane async = open_async_lane(s, t);
  pdv_scope *attempt = pdv_scope_nest(async.scope);
  pdv_tensor *x = upload(attempt, p);
  pdv_tensor *before = late(attempt, t, x);
  pdv_tensor *failed = pdv_add(attempt, x, upload(attempt, pattern_of(t, 2, 1)));
  pdv_tensor *dependent = pdv_neg(attempt, failed);
  pdv_tensor *independent = pdv_neg(attempt, before);
  expect_error(s, pdv_tensor_wait(dependent, s), PDV_INVALID_ARGUMENT);
  expect_error(s, pdv_executor_wait(async.executor, s), PDV_INVALID_ARGUMENT);
  expect(s, independent, p, -1, "a result that does not depend on the failure");
  pdv_scope_fail(s, pdv_scope_close(attempt));
  expect_working(async.scope, t);
  close_lane(s, async);
}

const contract error_contracts[] = {
    {"bad-shapes", bad_shapes, .suspect = LINGERS},
    {"bad-dtypes", bad_dtypes, .suspect = LINGERS},
    {"bad-attribute", bad_attribute, .suspect = LINGERS},
    {"impossible-allocation", impossible_allocation,
     .suspect = "`allocate` must refuse 256 PiB with RESOURCE_EXHAUSTED, and go on working"},
    {"failed-update", failed_update, .suspect = "`assign_add` writes before it fails"},
    {"async-failure", async_failure, .suspect = LINGERS},
    {0},
};
