/* Checks a row's gradients. What is differentiated is its result, with a random factor for each
 * element on each replica. */
#include "graph/functions.h"
#include "graph/gradient_rows.h"

enum { MOST_REPLICAS = 4, MOST_ELEMENTS = 24 };

/* An input's values or gradients, by replica. */
typedef double parts[MOST_REPLICAS][MOST_ELEMENTS];

typedef struct trial {
  const gradient_row *row;
  int group, order, count;
  parts values[MOST_INPUTS];
  pdv_tensor *inputs[MOST_INPUTS];
  parts gradients[MOST_INPUTS];
} trial;

static bool is_plain(const trial *t, int input) { return t->row->shapes[input][0] == '='; }

static int part_count(const trial *t, int input) {
  return is_plain(t, input) ? 1 : pdv_device_replica_count(rig.parallel);
}

static pdv_array shape_of(const trial *t, int input, int replica) {
  static const int ragged[MOST_REPLICAS] = {2, 0, 3, 1};
  const char *text = t->row->shapes[input];
  pdv_array shape = {.count = 1};
  for (text += strspn(text, "+="); *text; text++)
    shape.count *= shape.dims[shape.rank++] = *text == 'r' ? ragged[replica] : *text - '0';
  return shape;
}

/* Magnitudes from 0.5 to 1.5 keep off the kinks and poles at 0. */
static void start(trial *t, const gradient_row *row, int group, int order) {
  *t = (trial){.row = row, .group = group, .order = order};
  unsigned short seed[3] = {1, 2, 3};
  for (; row->shapes[t->count]; t->count++) {
    for (int replica = 0; replica < part_count(t, t->count); replica++) {
      assert_in_range(shape_of(t, t->count, replica).count, 0, MOST_ELEMENTS);
      for (int i = 0; i < MOST_ELEMENTS; i++) {
        bool is_positive = row->shapes[t->count][0] == '+' || erand48(seed) < 0.5;
        t->values[t->count][replica][i] = (is_positive ? 1 : -1) * (0.5 + erand48(seed));
      }
    }
  }
}

static pdv_tensor *make(pdv_scope *s, const trial *t, int input, pdv_device *device, int first) {
  pdv_tensor *list[MOST_REPLICAS];
  int count = pdv_device_component_count(device);
  if (count && is_plain(t, input)) return make(s, t, input, pdv_device_component(device, 0), 0);
  for (int i = 0; i < count; i++)
    list[i] = make(s, t, input, pdv_device_component(device, i),
                   first + i * pdv_device_replica_count(device) / count);
  pdv_scope_set_device(s, device);
  if (count) return pdv_pack(s, list, count);
  pdv_array shape = shape_of(t, input, first);
  return pdv_constant(s, PDV_FLOAT64, shape.rank, shape.dims, t->values[input][first]);
}

static pdv_scope *open_with_inputs(trial *t, pdv_executor *executor) {
  pdv_scope *s = pdv_scope_open(rig.parallel);
  for (int i = 0; i < t->count; i++) t->inputs[i] = make(s, t, i, rig.parallel, 0);
  pdv_scope_set_device(s, rig.parallel);
  pdv_scope_set_executor(s, executor);
  pdv_scope_set_group(s, t->group);
  return s;
}

static void expect_success(const trial *t, pdv_error *error) {
  if (error) fail_msg("%s, order %d: %s", t->row->text, t->order, pdv_error_message(error));
}

/* Each leaf goes to a row of `out`, and must have `wanted`'s shape there, or be a scalar. */
static void read_parts(pdv_scope *s, const trial *t, int wanted, pdv_tensor *tensor,
                       double (*out)[MOST_ELEMENTS], int first) {
  pdv_device *device = pdv_tensor_device(tensor);
  int count = device ? pdv_device_component_count(device) : 0;
  for (int i = 0; i < count; i++)
    read_parts(s, t, wanted, pdv_unpack(s, tensor, i), out,
               first + i * pdv_device_replica_count(device) / count);
  if (count) return;
  pdv_array shape = wanted < 0 ? (pdv_array){.count = 1} : shape_of(t, wanted, first);
  pdv_array got = {0};
  pdv_error *error = pdv_tensor_shape(tensor, &got.rank, got.dims);
  if (!error && (got.rank != shape.rank ||
                 memcmp(got.dims, shape.dims, (size_t)got.rank * sizeof *got.dims) != 0))
    error = pdv_error_new(PDV_INTERNAL, "gradient %d has the wrong shape", wanted);
  if (!error) error = pdv_tensor_read(tensor, out[first], (size_t)shape.count * sizeof(double));
  pdv_scope_fail(s, error);
}

static pdv_tensor *weigh(pdv_scope *s, pdv_tensor *y, int stream) {
  pdv_attr attr = {"per_replica", PDV_ATTR_BOOL, .i = true};
  pdv_tensor *counter = pdv_scalar(s, PDV_INT64, stream);
  return pdv_sum_all(s, pdv_mul(s, y, pdv_apply(s, "random_uniform", LIST(counter, y), &attr, 1)));
}

static void differentiate(pdv_scope *s, const trial *t, pdv_tensor *const *x, int order,
                          pdv_tensor **out_gradients);

/* The square keeps a linear row's second derivative from being zero. */
static pdv_tensor *objective(pdv_scope *s, const trial *t, pdv_tensor *const *x, int order) {
  if (order == 1) {
    pdv_tensor *y = t->row->build(s, x);
    return weigh(s, t->order == 1 ? y : pdv_mul(s, y, y), 0);
  }
  pdv_scope *inner = pdv_scope_nest(s);
  pdv_tensor *gradients[MOST_INPUTS];
  differentiate(inner, t, x, 1, gradients);
  pdv_tensor *sum = pdv_scalar(s, PDV_FLOAT64, 0);
  for (int i = 0; i < t->count; i++)
    sum = pdv_add(s, sum,
                  weigh(s, is_plain(t, i) ? pdv_replicate(s, gradients[i]) : gradients[i], i + 1));
  pdv_scope_fail(s, pdv_scope_close(inner));
  return sum;
}

static void differentiate(pdv_scope *s, const trial *t, pdv_tensor *const *x, int order,
                          pdv_tensor **out_gradients) {
  pdv_watch(s, x, t->count);
  pdv_gradients(s, objective(s, t, x, order), x, t->count, out_gradients);
}

static double evaluate(trial *t) {
  pdv_scope *s = open_with_inputs(t, NULL);
  parts each = {{0}};
  read_parts(s, t, -1, objective(s, t, t->inputs, t->order), each, 0);
  expect_success(t, pdv_scope_close(s));
  double sum = 0;
  for (int i = 0; i < MOST_REPLICAS; i++) sum += each[i][0];
  return sum;
}

static void run_eagerly(trial *t, pdv_executor *executor) {
  pdv_scope *s = open_with_inputs(t, executor);
  pdv_tensor *gradients[MOST_INPUTS];
  differentiate(s, t, t->inputs, t->order, gradients);
  for (int i = 0; i < t->count; i++) {
    if (!pdv_scope_error(s))
      assert_ptr_equal(pdv_tensor_device(gradients[i]), pdv_tensor_device(t->inputs[i]));
    read_parts(s, t, i, gradients[i], t->gradients[i], 0);
  }
  expect_success(t, pdv_scope_close(s));
}

/* Moves element `at` of the inputs, or all of them if that is NULL, and compares the slopes. */
static void expect_slope(const trial *t, const double *at) {
  const double step = 1e-6;
  double slope = 0;
  trial ahead = *t;
  trial behind = *t;
  unsigned short seed[3] = {4, 5, 6};
  for (int input = 0; input < t->count; input++) {
    for (int replica = 0; replica < part_count(t, input); replica++) {
      for (int i = 0; i < shape_of(t, input, replica).count; i++) {
        double direction = at ? at == &t->values[input][replica][i] : erand48(seed) - 0.5;
        ahead.values[input][replica][i] += step * direction;
        behind.values[input][replica][i] -= step * direction;
        slope += direction * t->gradients[input][replica][i];
      }
    }
  }
  double wanted = (evaluate(&ahead) - evaluate(&behind)) / (2 * step);
  if (!(fabs(slope - wanted) <= 1e-6 * fmax(1, fabs(wanted))))
    fail_msg("%s, order %d: the slope is %.9g, but differences give %.9g", t->row->text, t->order,
             slope, wanted);
}

void expect_finite_differences(const gradient_row *row, int group, int order, bool by_element) {
  trial t;
  start(&t, row, group, order);
  run_eagerly(&t, NULL);
  expect_slope(&t, NULL);
  for (int input = 0; by_element && input < t.count; input++)
    for (int replica = 0; replica < part_count(&t, input); replica++)
      for (int i = 0; i < shape_of(&t, input, replica).count; i++)
        expect_slope(&t, &t.values[input][replica][i]);
}

static void on_replica(pdv_scope *s, void *arg) {
  trial *t = arg;
  pdv_tensor *gradients[MOST_INPUTS];
  pdv_scope_set_group(s, t->group);
  differentiate(s, t, t->inputs, 1, gradients);
  for (int i = 0; i < t->count; i++)
    read_parts(s, t, i, gradients[i], t->gradients[i], pdv_scope_replica(s));
}

static void run_in_callback(trial *t) {
  pdv_scope *s = open_with_inputs(t, NULL);
  pdv_scope_fail(s, pdv_parallel_run(rig.parallel, on_replica, t, NULL));
  expect_success(t, pdv_scope_close(s));
}

static void run_recorded(trial *t) {
  pdv_scope *r = pdv_function_begin(rig.context, "gradients");
  pdv_tensor *x[MOST_INPUTS] = {0};
  pdv_tensor *gradients[MOST_INPUTS];
  for (int i = 0; i < t->count; i++) x[i] = pdv_parameter(r, PDV_FLOAT64);
  pdv_scope_set_group(r, t->group);
  differentiate(r, t, x, 1, gradients);
  expect_success(t, pdv_function_end(r, gradients, t->count));
  pdv_scope *s = open_with_inputs(t, NULL);
  pdv_invoke(s, "gradients", t->inputs, t->count, gradients, t->count);
  for (int i = 0; i < t->count; i++) read_parts(s, t, i, gradients[i], t->gradients[i], 0);
  expect_success(t, pdv_scope_close(s));
  EXPECT_OK(pdv_function_remove(rig.context, "gradients"));
}

/* Outside a parallel scope, each replica has the whole gradient of a plain input. */
static void expect_same(const trial *got, const trial *wanted, const char *mode, bool is_eager) {
  for (int input = 0; input < got->count; input++) {
    int count = is_eager ? part_count(got, input) : pdv_device_replica_count(rig.parallel);
    for (int replica = 0; replica < count; replica++) {
      const void *bits = got->gradients[input][replica];
      const void *wanted_bits = wanted->gradients[input][is_plain(got, input) ? 0 : replica];
      if (memcmp(bits, wanted_bits, sizeof got->gradients[0][0]) != 0)
        fail_msg("%s, %s: gradient %d differs on replica %d", got->row->text, mode, input, replica);
    }
  }
}

void expect_same_bits_in_every_mode(const gradient_row *row, int group) {
  trial eager;
  trial other;
  start(&eager, row, group, 1);
  run_eagerly(&eager, NULL);
  start(&other, row, group, 1);
  run_eagerly(&other, rig_executor());
  expect_same(&other, &eager, "async", true);
  if (row->kind == EAGER_ROW) return;
  start(&other, row, group, 1);
  run_in_callback(&other);
  expect_same(&other, &eager, "in a callback", false);
  start(&other, row, group, 1);
  run_recorded(&other);
  expect_same(&other, &eager, "recorded", false);
}
