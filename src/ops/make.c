#include "ops/make.h"

#include <math.h>

#include "ops/define.h"
#include "ops/gradients.h"
#include "ops/shapes.h"

__extension__ typedef __int128 wide;

static bool is_float(pdv_dtype dtype) { return PDV_DTYPE_BIT(dtype) & PDV_FLOAT_DTYPES; }

static bool holds(pdv_dtype dtype, wide value) {
  wide values = (wide)1 << (dtype == PDV_BOOL ? 1 : 8 * pdv_dtype_size(dtype));
  wide least = PDV_DTYPE_BIT(dtype) & PDV_SIGNED_DTYPES ? -values / 2 : 0;
  return value >= least && value < least + values;
}

/* A number attribute, or `fallback`, as a whole number. False if it is none, or far beyond 64 bits.
 */
static bool whole_attr(const pdv_call *call, const char *name, int fallback, wide *out_value) {
  const pdv_attr *attr = pdv_call_attr(call, name);
  if (!attr || attr->type == PDV_ATTR_INT) {
    *out_value = attr ? attr->i : fallback;
    return true;
  }
  if (!(fabs(attr->f) <= 0x1p64) || attr->f != trunc(attr->f)) return false;
  *out_value = (wide)attr->f;
  return true;
}

/* The `dtype` attribute, or else like's dtype, or else float32. */
static pdv_dtype set_requested_dtype(pdv_call *call, int like) {
  const pdv_array *model = pdv_call_input(call, like);
  pdv_dtype dtype = (pdv_dtype)pdv_call_int(call, "dtype", model ? model->dtype : PDV_FLOAT32);
  pdv_call_set_dtype(call, 0, dtype);
  return dtype;
}

static pdv_error *set_requested_shape(pdv_call *call, int like) {
  pdvi_shape shape = pdvi_requested_shape(call, like);
  return pdv_call_set_shape(call, 0, shape.rank, shape.dims);
}

static pdv_error *full_dtype(pdv_call *call) {
  pdv_dtype dtype = set_requested_dtype(call, 0);
  wide value;
  if (!is_float(dtype) && !(whole_attr(call, "value", 0, &value) && holds(dtype, value)))
    return PDVI_INVALID("value is %.17g, which %s cannot hold", pdv_call_float(call, "value", 0),
                        pdv_dtype_name(dtype));
  return pdvi_expect_shape_source(call, 0);
}

static pdv_error *full_shape(pdv_call *call) { return set_requested_shape(call, 0); }

static pdv_error *bad_range(const pdv_call *call, const char *fault) {
  return PDVI_INVALID("start %.17g, stop %.17g and step %.17g as %s: %s",
                      pdv_call_float(call, "start", 0), pdv_call_float(call, "stop", 0),
                      pdv_call_float(call, "step", 1),
                      pdv_dtype_name(pdv_call_output(call, 0)->dtype), fault);
}

static pdv_error *resolve_float_range(const pdv_call *call, pdvi_range *out_range) {
  double start = pdv_call_float(call, "start", 0);
  double stop = pdv_call_float(call, "stop", 0);
  double step = pdv_call_float(call, "step", 1);
  if (!isfinite(start) || !isfinite(stop) || !isfinite(step))
    return bad_range(call, "all must be finite");
  bool is_empty = step > 0 ? stop <= start : stop >= start;
  double count = is_empty ? 0 : fmax(ceil((stop - start) / step), 1);
  if (count >= 0x1p63) return bad_range(call, "too many elements");
  *out_range = (pdvi_range){PDV_FLOAT64, (int64_t)count, {.f = start}, {.f = step}};
  return NULL;
}

static pdv_error *resolve_integer_range(const pdv_call *call, pdvi_range *out_range) {
  wide start;
  wide stop;
  wide step;
  if (!whole_attr(call, "start", 0, &start) || !whole_attr(call, "stop", 0, &stop) ||
      !whole_attr(call, "step", 1, &step))
    return bad_range(call, "all must be 64-bit integers");
  wide count = (stop - start + step + (step > 0 ? -1 : 1)) / step;
  if (count < 0) count = 0;
  if (count > INT64_MAX) return bad_range(call, "too many elements");
  pdv_dtype dtype = pdv_call_output(call, 0)->dtype;
  if (count > 0 && !(holds(dtype, start) && holds(dtype, start + (count - 1) * step)))
    return bad_range(call, "the dtype cannot hold every element");
  *out_range = (pdvi_range){PDV_INT64, (int64_t)count, {.i = (int64_t)start}, {.i = (int64_t)step}};
  return NULL;
}

pdv_error *pdvi_resolve_range(const pdv_call *call, pdvi_range *out_range) {
  if (pdv_call_float(call, "step", 1) == 0) return bad_range(call, "step must not be 0");
  return is_float(pdv_call_output(call, 0)->dtype) ? resolve_float_range(call, out_range)
                                                   : resolve_integer_range(call, out_range);
}

static pdv_error *arange_dtype(pdv_call *call) {
  set_requested_dtype(call, 0);
  pdvi_range range;
  return pdvi_resolve_range(call, &range);
}

static pdv_error *arange_shape(pdv_call *call) {
  pdvi_range range = {0};
  pdv_error *error = pdvi_resolve_range(call, &range);
  return error ? error : pdv_call_set_shape(call, 0, 1, &range.count);
}

static pdv_error *random_dtype(pdv_call *call) {
  pdv_dtype dtype = set_requested_dtype(call, 1);
  if (!is_float(dtype))
    return PDVI_INVALID("dtype is %s, but must be a float", pdv_dtype_name(dtype));
  return pdvi_expect_shape_source(call, 1);
}

static pdv_error *random_shape(pdv_call *call) {
  pdv_error *error = pdvi_expect_one_element(call, 0);
  return error ? error : set_requested_shape(call, 1);
}

static pdv_error *scalar_shape(pdv_call *call) { return pdv_call_set_shape(call, 0, 0, NULL); }

static pdv_error *size_shape(pdv_call *call) {
  int axis;
  pdv_error *error = pdv_call_attr(call, "axis") ? pdvi_resolve_axis(call, 0, &axis) : NULL;
  return error ? error : scalar_shape(call);
}

int64_t pdvi_size_number(const pdv_call *call) {
  const pdv_array *x = pdv_call_input(call, 0);
  const pdv_attr *axis = pdv_call_attr(call, "axis");
  return axis ? x->dims[axis->i < 0 ? axis->i + x->rank : axis->i] : x->count;
}

int64_t pdvi_replica_id_number(const pdv_call *call) { return pdv_call_replica(call); }
int64_t pdvi_replica_count_number(const pdv_call *call) { return pdv_call_replica_count(call); }
int64_t pdvi_local_id_number(const pdv_call *call) { return pdv_call_local_replica(call); }
int64_t pdvi_local_count_number(const pdv_call *call) { return pdv_call_local_replica_count(call); }

static const pdv_attr_def full_attrs[] = {{"value", PDV_ATTR_FLOAT, true},
                                          {"dtype", PDV_ATTR_DTYPE, false},
                                          {"shape", PDV_ATTR_INTS, false}};
static const pdv_attr_def arange_attrs[] = {{"start", PDV_ATTR_FLOAT, false},
                                            {"stop", PDV_ATTR_FLOAT, true},
                                            {"step", PDV_ATTR_FLOAT, false},
                                            {"dtype", PDV_ATTR_DTYPE, false}};
static const pdv_attr_def random_attrs[] = {{"seed", PDV_ATTR_INT, false},
                                            {"per_replica", PDV_ATTR_BOOL, false},
                                            {"dtype", PDV_ATTR_DTYPE, false},
                                            {"shape", PDV_ATTR_INTS, false}};
static const pdv_attr_def size_attrs[] = {{"axis", PDV_ATTR_INT, false}};

#define RANDOM_OP                                                                          \
  .inputs = {"counter", "like"}, .min_inputs = 1, .max_inputs = 2, .output_count = 1,      \
  PDVI_ATTRS(random_attrs), .flags = PDV_OP_NO_HOST_PINNING, .dtypes = PDV_INTEGER_DTYPES, \
  .dtype_rule = random_dtype, .shape_rule = random_shape

#define REPLICA_OP                                                                     \
  .output_count = 1, .flags = PDV_OP_NO_HOST_PINNING, .dtype_rule = pdvi_int64_result, \
  .shape_rule = scalar_shape

static const pdv_op_def ops[] = {
    {.name = "full",
     .summary = "One value in every element",
     .inputs = {"like"},
     .max_inputs = 1,
     .output_count = 1,
     PDVI_ATTRS(full_attrs),
     .flags = PDV_OP_NO_HOST_PINNING,
     .dtype_rule = full_dtype,
     .shape_rule = full_shape,
     .gradient = pdvi_no_gradient},
    {.name = "arange",
     .summary = "start, start + step and so on, ending before stop",
     .output_count = 1,
     PDVI_ATTRS(arange_attrs),
     .flags = PDV_OP_NO_HOST_PINNING,
     .dtypes = PDV_NUMBER_DTYPES,
     .dtype_rule = arange_dtype,
     .shape_rule = arange_shape},
    {.name = "random_uniform",
     .summary = "Random floats in [0, 1)",
     RANDOM_OP,
     .gradient = pdvi_no_gradient},
    {.name = "random_normal",
     .summary = "Random floats of mean 0 and variance 1",
     RANDOM_OP,
     .gradient = pdvi_no_gradient},
    {.name = "size",
     .summary = "The number of x's elements, or the length of one axis",
     .inputs = {"x"},
     .min_inputs = 1,
     .output_count = 1,
     PDVI_ATTRS(size_attrs),
     .dtype_rule = pdvi_int64_result,
     .shape_rule = size_shape},
    {.name = "replica_id", .summary = "This replica's number", REPLICA_OP},
    {.name = "replica_count", .summary = "The number of replicas", REPLICA_OP},
    {.name = "local_replica_id", .summary = "This replica's number in its process", REPLICA_OP},
    {.name = "local_replica_count", .summary = "The replicas in this process", REPLICA_OP},
};

const pdvi_op_family pdvi_make_ops = {ops, PDVI_COUNT_OF(ops)};

pdv_tensor *pdv_full(pdv_scope *scope, pdv_dtype dtype, int rank, const int64_t *dims,
                     double value) {
  pdvi_attrs attrs = {0};
  pdvi_attrs_float(&attrs, "value", value);
  pdvi_attrs_dtype(&attrs, dtype);
  pdvi_attrs_ints(&attrs, "shape", rank, dims);
  return pdvi_apply(scope, "full", NULL, 0, &attrs);
}

pdv_tensor *pdv_full_like(pdv_scope *scope, pdv_tensor *like, double value) {
  pdv_attr attr = {.name = "value", .type = PDV_ATTR_FLOAT, .f = value};
  return pdv_apply(scope, "full", &like, 1, &attr, 1);
}

pdv_tensor *pdv_arange(pdv_scope *scope, pdv_dtype dtype, double start, double stop, double step) {
  pdvi_attrs attrs = {0};
  pdvi_attrs_float(&attrs, "start", start);
  pdvi_attrs_float(&attrs, "stop", stop);
  pdvi_attrs_float(&attrs, "step", step);
  pdvi_attrs_dtype(&attrs, dtype);
  return pdvi_apply(scope, "arange", NULL, 0, &attrs);
}

static pdv_tensor *draw(pdv_scope *scope, const char *op, pdv_dtype dtype, int rank,
                        const int64_t *dims, uint64_t seed, pdv_tensor *counter, bool per_replica) {
  pdvi_attrs attrs = {0};
  pdvi_attrs_int(&attrs, "seed", (int64_t)seed);
  pdvi_attrs_bool(&attrs, "per_replica", per_replica);
  pdvi_attrs_dtype(&attrs, dtype);
  pdvi_attrs_ints(&attrs, "shape", rank, dims);
  return pdvi_apply(scope, op, &counter, 1, &attrs);
}

pdv_tensor *pdv_random_uniform(pdv_scope *scope, pdv_dtype dtype, int rank, const int64_t *dims,
                               uint64_t seed, pdv_tensor *counter, bool per_replica) {
  return draw(scope, "random_uniform", dtype, rank, dims, seed, counter, per_replica);
}

pdv_tensor *pdv_random_normal(pdv_scope *scope, pdv_dtype dtype, int rank, const int64_t *dims,
                              uint64_t seed, pdv_tensor *counter, bool per_replica) {
  return draw(scope, "random_normal", dtype, rank, dims, seed, counter, per_replica);
}

pdv_tensor *pdv_size(pdv_scope *scope, pdv_tensor *x) {
  return pdv_apply(scope, "size", &x, 1, NULL, 0);
}

pdv_tensor *pdv_axis_size(pdv_scope *scope, pdv_tensor *x, int axis) {
  return pdvi_apply_on_axis(scope, "size", &x, 1, axis);
}

pdv_tensor *pdv_replica_id(pdv_scope *scope) {
  return pdv_apply(scope, "replica_id", NULL, 0, NULL, 0);
}

pdv_tensor *pdv_replica_count(pdv_scope *scope) {
  return pdv_apply(scope, "replica_count", NULL, 0, NULL, 0);
}

pdv_tensor *pdv_local_replica_id(pdv_scope *scope) {
  return pdv_apply(scope, "local_replica_id", NULL, 0, NULL, 0);
}

pdv_tensor *pdv_local_replica_count(pdv_scope *scope) {
  return pdv_apply(scope, "local_replica_count", NULL, 0, NULL, 0);
}
