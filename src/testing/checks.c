/* The checks: each reads its tensors, compares them, and says where it stands if they differ. */
#include <inttypes.h>
#include <string.h>

#include <pardev/testing.h>

#include "base/dtype.h"
#include "base/error.h"
#include "base/scheduler.h"
#include "runtime/async.h"
#include "runtime/context.h"
#include "runtime/scope.h"
#include "testing/test.h"

typedef struct check {
  pdv_scope *scope;
  pdvi_site site;
  double tolerance;
  bool is_exact;      /* by bits, and not by `tolerance` */
  const char *source; /* of the expected value, to follow it in a message */
} check;

static check check_at(pdv_scope *scope, const char *what, const char *file, int line) {
  return (check){
      scope, {what ? what : "the value", file ? file : "?", line}, .source = "is expected"};
}

/* Takes `error`, which may be NULL, and ends the check with it. */
static void conclude(const check *c, pdv_error *error) {
  if (!error) return;
  pdv_error *placed = pdvi_error_prefix(error, "%s:%d", c->site.file, c->site.line);
  pdvi_test *test = c->scope->context->test;
  /* A cancellation, or what follows the explorer's, would hide the failure that caused it. */
  pdv_error *given_up = pdvi_schedule_cancellation();
  if (test && !given_up && pdv_error_code(placed) != PDV_CANCELLED) {
    pthread_mutex_lock(&test->lock);
    test->failed_check = pdvi_error_prefer(test->failed_check, pdv_error_retain(placed));
    pthread_mutex_unlock(&test->lock);
  }
  pdv_error_release(given_up);
  pdv_scope_fail(c->scope, placed);
}

bool pdv_check_at(pdv_scope *scope, bool condition, const char *what, const char *file, int line) {
  if (condition || pdv_scope_error(scope)) return condition;
  check c = check_at(scope, what, file, line);
  int replica = pdv_scope_replica(scope);
  conclude(&c, scope->is_replica
                   ? pdvi_error_located(PDV_FAILED_PRECONDITION, replica, "replica %d: %s is false",
                                        replica, c.site.what)
                   : pdv_error_new(PDV_FAILED_PRECONDITION, "%s is false", c.site.what));
  return false;
}

/* A float32's shortest text may be that of the float64 that it differs from. */
static pdvi_phrase format_apart(const pdv_array *array, const pdv_array *other, int64_t index) {
  pdvi_phrase phrase = pdvi_format_element(array, index);
  if (strcmp(phrase.text, pdvi_format_element(other, index).text) != 0) return phrase;
  if (!(PDV_DTYPE_BIT(array->dtype) & PDV_FLOAT_DTYPES)) return phrase;
  double exact = pdvi_element_to_double(array->dtype, pdvi_array_element(array, index));
  return pdvi_format_element(&(pdv_array){.data = &exact, .dtype = PDV_FLOAT64, .count = 1}, 0);
}

/* For arrays of one count. */
static pdv_error *compare_elements(const check *c, const pdvi_value *got, const pdv_array *wanted) {
  const pdv_array *array = &got->array;
  int64_t index = c->is_exact ? pdvi_first_other_bits(array, wanted)
                              : pdvi_first_beyond(array, wanted, c->tolerance, c->tolerance);
  if (index < 0) return NULL;
  return pdvi_error_located(
      PDV_FAILED_PRECONDITION, got->replica, "replica %d: %s%s%s is %s, but %s %s", got->replica,
      c->site.what, array->rank ? " at " : "",
      array->rank ? pdvi_format_index(array, index).text : "",
      format_apart(array, wanted, index).text, format_apart(wanted, array, index).text, c->source);
}

static pdv_error *compare(const check *c, const pdvi_value *got, const pdv_array *wanted) {
  pdv_array as_got = *wanted;
  if (!c->is_exact) as_got.dtype = got->array.dtype;
  if (pdvi_arrays_are_alike(&got->array, &as_got)) return compare_elements(c, got, wanted);
  return pdvi_error_located(
      PDV_FAILED_PRECONDITION, got->replica, "replica %d: %s is %s, but %s %s", got->replica,
      c->site.what, pdvi_format_type(&got->array).text, pdvi_format_type(wanted).text, c->source);
}

static pdv_error *read_values(const check *c, pdv_tensor *x, pdvi_values *out_values) {
  *out_values = (pdvi_values){0};
  if (c->tolerance >= 0) return pdvi_values_read(c->scope, x, out_values);
  return pdv_error_new(PDV_INVALID_ARGUMENT, "tolerance is negative or NaN");
}

static pdv_error *compare_with_list(const check *c, const pdvi_value *got, const double *values,
                                    size_t count) {
  if ((uint64_t)got->array.count != count)
    return pdvi_error_located(PDV_FAILED_PRECONDITION, got->replica,
                              "replica %d: %s is %s, but %zu values are expected", got->replica,
                              c->site.what, pdvi_format_type(&got->array).text, count);
  pdv_array wanted = {.data = (void *)values, .dtype = PDV_FLOAT64, .count = got->array.count};
  return compare_elements(c, got, &wanted);
}

void pdv_check_values_at(pdv_scope *scope, pdv_tensor *x, const double *values, size_t count,
                         double tolerance, const char *what, const char *file, int line) {
  if (pdv_scope_error(scope)) return;
  check c = check_at(scope, what, file, line);
  c.tolerance = tolerance;
  pdvi_values got;
  pdv_error *error = read_values(&c, x, &got);
  if (!error && count && !values) error = pdvi_null_argument(__func__, "values");
  for (int i = 0; !error && i < got.count; i++)
    error = compare_with_list(&c, &got.each[i], values, count);
  pdvi_values_free(&got);
  conclude(&c, error);
}

void pdv_check_close_at(pdv_scope *scope, pdv_tensor *x, pdv_tensor *expected, double tolerance,
                        const char *what, const char *file, int line) {
  if (pdv_scope_error(scope)) return;
  check c = check_at(scope, what, file, line);
  c.tolerance = tolerance;
  pdvi_values got;
  pdvi_values wanted = {0};
  pdv_error *error = read_values(&c, x, &got);
  if (!error) error = read_values(&c, expected, &wanted);
  if (!error && wanted.count != 1 && wanted.count != got.count)
    error = pdv_error_new(PDV_INVALID_ARGUMENT, "%s has %d replicas, but what is expected has %d",
                          c.site.what, got.count, wanted.count);
  for (int i = 0; !error && i < got.count; i++)
    error = compare(&c, &got.each[i], &wanted.each[wanted.count == 1 ? 0 : i].array);
  pdvi_values_free(&wanted);
  pdvi_values_free(&got);
  conclude(&c, error);
}

/* In a failed scope the collective must still take its turn. */
void pdv_check_mirrored_at(pdv_scope *scope, pdv_tensor *x, const char *what, const char *file,
                           int line) {
  bool had_failed = pdv_scope_error(scope);
  check c = check_at(scope, what, file, line);
  pdv_scope *sync = pdv_scope_nest(scope);
  if (!had_failed && scope->executor) {
    pdv_error *error = pdvi_async_check_may_wait(scope->context, "a check");
    pdv_scope_fail(sync, error ? error : pdvi_async_drain(scope->executor, scope));
  }
  pdv_scope_set_executor(sync, NULL);
  pdv_assert_mirrored(sync, &x, 1);
  pdv_error *error = pdv_scope_close(sync);
  if (error && !had_failed)
    conclude(&c, pdvi_error_prefix(error, "%s", c.site.what));
  else
    pdv_error_release(error);
}

/* `writer` is the replica whose value it must match. The caller holds the test's lock. */
static pdv_error *consult(const check *c, pdvi_reference *reference, const pdvi_value *got,
                          int writer) {
  if (reference->state == PDVI_WRITING)
    return pdvi_notebook_write(&reference->notebook, &c->site, got);
  const pdv_array *wanted = NULL;
  pdv_error *error =
      pdvi_notebook_read(&reference->notebook, &c->site, writer, got->replica, &wanted);
  if (error) return error;
  if (wanted) return compare(c, got, wanted);
  return pdvi_error_located(PDV_FAILED_PRECONDITION, got->replica,
                            "replica %d: %s is checked more often than in the run that it is "
                            "compared with",
                            got->replica, c->site.what);
}

static pdv_error *compare_with_run(const check *c, pdv_tensor *x, bool is_one_device) {
  pdvi_test *test = c->scope->context->test;
  if (!test) return pdv_error_new(PDV_INVALID_ARGUMENT, "this check needs pdv_test_run");
  pdvi_reference *reference = is_one_device ? &test->one_device : &test->first_run;
  if (reference->state == PDVI_ABSENT)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "this check needs 1 as the first count of replicas");
  pdvi_values got;
  pdv_error *error = read_values(c, x, &got);
  pthread_mutex_lock(&test->lock);
  for (int i = 0; !error && i < got.count; i++)
    error = consult(c, reference, &got.each[i], is_one_device ? 0 : got.each[i].replica);
  pthread_mutex_unlock(&test->lock);
  pdvi_values_free(&got);
  return error;
}

void pdv_check_as_one_device_at(pdv_scope *scope, pdv_tensor *x, double tolerance, const char *what,
                                const char *file, int line) {
  if (pdv_scope_error(scope)) return;
  check c = check_at(scope, what, file, line);
  c.tolerance = tolerance;
  c.source = "on one device";
  conclude(&c, compare_with_run(&c, x, true));
}

void pdv_check_repeatable_at(pdv_scope *scope, pdv_tensor *x, const char *what, const char *file,
                             int line) {
  if (pdv_scope_error(scope)) return;
  check c = check_at(scope, what, file, line);
  c.is_exact = true;
  c.source = "in the first run";
  conclude(&c, compare_with_run(&c, x, false));
}
