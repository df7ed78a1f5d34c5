#include "op_check.h"

#include <math.h>
#include <string.h>

#include "json_input.h"
#include "operands.h"
#include "support/check.h"

#define ALL_DTYPES (PDV_NUMBER_DTYPES | PDV_DTYPE_BIT(PDV_BOOL))

/* One row for one dtype, ready to run. */
typedef struct instance {
  const op_check *op;
  test_case test; /* its op and attributes */
  int input_count;
  array inputs[MOST_OPERANDS];
} instance;

bool is_core(const op_check *op, pdv_dtype dtype) {
  return op->flags & IN_CORE && dtype == PDV_FLOAT32;
}

uint32_t dtypes_to_check(pdv_context *context, const op_check *op) {
  if (op->flags & INT64_ALONE) return PDV_DTYPE_BIT(PDV_INT64);
  uint32_t with_rows = 0;
  for (const op_row *row = op->rows; row->inputs; row++)
    with_rows |= row->dtypes ? row->dtypes : ALL_DTYPES;
  uint32_t defined = pdv_op_find(context, op->name)->dtypes;
  return defined && !(op->flags & FIRST_INPUT_DIFFERS) ? with_rows & defined : with_rows;
}

static void read_attrs(instance *self, const op_row *row, pdv_dtype dtype) {
  short_text members = text_of("{%s}", row->attrs ? row->attrs : "");
  for (char *quote; (quote = strchr(members.text, '\''));) *quote = '"';
  json_t *attrs = NULL;
  check(parse_json(members.text, strlen(members.text), &attrs));
  if (self->op->flags & MAKES_DTYPE)
    json_object_set_new(attrs, "dtype", json_string(pdv_dtype_name(dtype)));
  check(case_read_attrs(&self->test, attrs));
  json_decref(attrs);
}

/* The caller frees its data. */
static case_tensor in_own_dtype(const array *x) {
  case_tensor out = {x->dtype, x->shape.rank, .count = x->count,
                     .data = allocate_or_exit(x->count, pdv_dtype_size(x->dtype))};
  memcpy(out.dims, x->shape.dims, sizeof out.dims);
  for (int64_t i = 0; i < x->count; i++) element_set(x->dtype, out.data, i, x->values[i]);
  return out;
}

static pdv_tensor *upload_array(pdv_scope *s, const array *x) {
  case_tensor host = in_own_dtype(x);
  pdv_tensor *tensor = pdv_constant(s, host.dtype, host.rank, host.dims, host.data);
  free(host.data);
  return tensor;
}

static double epsilon_of(pdv_dtype dtype) { return ldexp(1, 1 - significant_bits(dtype)); }

static tolerance tolerance_of(const op_check *op, pdv_dtype dtype) {
  tolerance allowed = {.zeros_have_signs = op->flags & SIGNED_ZEROS};
  if (op->slack == 0 || !is_in(dtype, PDV_FLOAT_DTYPES)) return allowed;
  allowed.absolute = op->slack * epsilon_of(dtype == PDV_FLOAT64 ? dtype : PDV_FLOAT32);
  allowed.relative = allowed.absolute + (pdv_dtype_size(dtype) == 2 ? epsilon_of(dtype) : 0);
  return allowed;
}

static pdv_error *compare_array(pdv_tensor *actual, const array *expected, tolerance allowed,
                                const char *label) {
  case_tensor host = in_own_dtype(expected);
  pdv_error *error = compare_tensor(actual, &host, allowed, label);
  free(host.data);
  return error;
}

static reference work_out(const instance *self, int replica, int replica_count) {
  reference r = {&self->test, replica, replica_count, self->input_count, .inputs = self->inputs};
  self->op->reference(&r);
  return r;
}

static void free_arrays(array *arrays, int count) {
  for (int i = 0; i < count; i++) free(arrays[i].values);
}

static void compare_results(pdv_scope *s, const instance *self, pdv_tensor *const *results,
                            const reference *r) {
  for (int i = 0; i < r->result_count && !pdv_scope_error(s); i++) {
    short_text label = r->replica_count > 1 ? text_of("result %d, replica %d", i, r->replica)
                                            : text_of("result %d", i);
    if (pdv_tensor_device(results[i]) != pdv_scope_device(s)) {
      pdv_scope_fail(
          s, MISMATCH("%s is on %s", label.text, short_name(pdv_tensor_device(results[i]))));
    }
    pdv_scope_fail(s, compare_array(replica_part(s, results[i], r->replica), &r->results[i],
                                    tolerance_of(self->op, r->results[i].dtype), label.text));
  }
}

/* Without soft placement an op never falls back on the host. NOT_FOUND is for an op that a variable
 * draws, and a custom device, or a kernel that cannot do all of its op, declines as UNIMPLEMENTED.
 */
static bool tells_of_no_kernel(const pdv_error *error) {
  pdv_code code = pdv_error_code(error);
  return code == PDV_NOT_FOUND || code == PDV_UNIMPLEMENTED ||
         (code == PDV_INVALID_ARGUMENT &&
          strstr(pdv_error_message(error), " kernel for it, though "));
}

/* Takes `outcome`, the op's error. */
static void judge(pdv_scope *s, const instance *self, pdv_tensor *const *results,
                  pdv_error *outcome) {
  int replicas = pdv_device_replica_count(pdv_scope_device(s));
  for (int replica = 0; replica < replicas; replica++) {
    reference r = work_out(self, replica, replicas);
    if (replica == 0 && (r.is_refused || r.result_count == 0))
      outcome = with_queued_errors(s, outcome);
    pdv_scope_fail(s, compare_errors(outcome, r.is_refused ? PDV_INVALID_ARGUMENT : PDV_OK));
    if (!outcome) compare_results(s, self, results, &r);
    free_arrays(r.results, r.result_count);
  }
  if (outcome) pdv_scope_fail(s, with_queued_errors(s, NULL)); /* a refusal is told only once */
  pdv_error_release(outcome);
}

/* Returns false, with `s` failed, if the device lacks the op. */
static bool run_instance(pdv_scope *s, const instance *self) {
  pdv_tensor *inputs[MOST_OPERANDS] = {0};
  for (int i = 0; i < self->input_count; i++) {
    inputs[i] = upload_array(s, &self->inputs[i]);
    if (is_updated(&self->test, i)) inputs[i] = pdv_variable(s, inputs[i]);
  }
  if (pdv_scope_error(s)) return true;

  const test_case *test = &self->test;
  pdv_tensor *output = NULL;
  pdv_error *outcome = pdv_execute(s, test->op, inputs, self->input_count, test->attrs,
                                   test->attr_count, &output, test->def->output_count);
  if (tells_of_no_kernel(outcome)) return !pdv_scope_fail(s, outcome);
  /* The variables that an op updates are its first inputs. */
  pdv_tensor *results[MOST_OPERANDS] = {output};
  for (int i = 0; i < self->input_count && is_updated(&self->test, i); i++)
    results[i] = pdv_read(s, inputs[i]);
  judge(s, self, results, outcome);
  pdv_tensor_release(output);
  return true;
}

static bool has_strides_to_get_wrong(const instance *self) {
  for (int i = 0; i < self->input_count; i++)
    if (self->inputs[i].shape.rank > 1 || self->inputs[i].count != self->inputs[0].count)
      return true;
  return false;
}

/* The rows go from plain to hard, so the first that fails tells what is wrong. */
static short_text suspect_of(const instance *self, const op_row *row, bool is_first) {
  const char *cause = "its arithmetic, or the ends of its loop";
  if (has_strides_to_get_wrong(self))
    cause = is_first ? "a wrong stride, or its arithmetic"
                     : "a wrong stride or axis, as plainer rows pass";
  if (strstr(row->inputs, "edge")) cause = "NaN, infinity, a zero's sign or overflow";
  for (int i = 0; i < self->input_count; i++)
    if (self->inputs[i].count == 0) cause = "an empty input";
  reference r = work_out(self, 0, 1);
  if (r.is_refused) cause = "bad data must be refused, at once or through `fence_error`";
  free_arrays(r.results, r.result_count);
  return text_of("the `%s` kernel: %s", self->op->name, cause);
}

op_verdict check_op(const trial *t, const op_check *op, pdv_dtype dtype) {
  op_verdict verdict = {0};
  for (const op_row *row = op->rows; row->inputs && !verdict.error; row++) {
    if (row->dtypes && !is_in(dtype, row->dtypes)) continue;
    instance self = {op, .test = {.op = op->name, .def = pdv_op_find(t->context, op->name)}};
    read_attrs(&self, row, dtype);
    self.input_count =
        make_operands(row->inputs, dtype, random_bits(t->seed, row - op->rows), self.inputs);

    pdv_scope *s = pdv_scope_open(t->device);
    verdict.is_lacking = !run_instance(s, &self);
    pdv_error *error = pdv_scope_close(s);
    if (error) {
      verdict.error =
          MISMATCH("%s(%s%s%s): %s", op->name, row->inputs, *row->inputs && row->attrs ? "; " : "",
                   row->attrs ? row->attrs : "", pdv_error_message(error));
      verdict.suspect = verdict.is_lacking
                            ? text_of("no kernel: float32 `%s` is in the mandatory core", op->name)
                            : suspect_of(&self, row, row == op->rows);
    }
    pdv_error_release(error);
    free_arrays(self.inputs, self.input_count);
  }
  return verdict;
}
