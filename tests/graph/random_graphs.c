#include "graph/random_graphs.h"

#include "graph/functions.h"

enum { OPS = 60, INPUTS = 3, VARIABLES = 2, RESULTS = 4, CALLS = 3, COLUMNS = 13, MOST_ROWS = 9 };

/* Every value has COLUMNS columns and the batch's rows, or broadcasts to that. */
typedef struct value {
  pdv_tensor *tensor;
  bool has_rows;
} value;

typedef struct program {
  pdv_scope *s;
  unsigned seed;
  pdv_device *const *devices;
  int device_count;
  pdv_tensor *const *variables;
  value values[INPUTS + VARIABLES + OPS];
  int count;
} program;

static int draw(program *p, int bound) { return rand_r(&p->seed) / 7 % bound; }

/* Mostly the newest, so that there are chains. */
static value pick(program *p) { return p->values[draw(p, 3) ? p->count - 1 : draw(p, p->count)]; }

static pdv_tensor *as_row(program *p, value x) {
  pdv_tensor *wide =
      pdv_add(p->s, x.tensor, pdv_full(p->s, PDV_FLOAT32, 2, (int64_t[]){1, COLUMNS}, 0));
  return pdv_tanh(p->s, pdv_sum(p->s, wide, 1, (int64_t[]){0}, false));
}

static value elementwise(program *p, value x) {
  static const char *const unary[] = {"neg", "abs", "tanh", "sigmoid", "relu", "gelu", "identity"};
  static const char *const binary[] = {"add", "sub", "mul", "maximum", "minimum", "relu_grad"};
  if (draw(p, 3) == 0)
    return (value){apply(p->s, unary[draw(p, COUNT_OF(unary))], x.tensor), x.has_rows};
  value y = p->values[draw(p, p->count)];
  pdv_tensor *operands[] = {x.tensor, y.tensor, x.tensor};
  const char *op = binary[draw(p, COUNT_OF(binary))];
  return (value){pdv_apply(p->s, op, operands + draw(p, 2), 2, NULL, 0), x.has_rows || y.has_rows};
}

static value constant(program *p) {
  pdv_scope *s = p->s;
  if (draw(p, 2)) return (value){pdv_scalar(s, PDV_FLOAT32, draw(p, 9) / 3.0 - 1), false};
  pdv_tensor *counter = pdv_scalar(s, PDV_INT64, draw(p, 100));
  return (value){pdv_random_normal(s, PDV_FLOAT32, 1, &(int64_t){COLUMNS}, 1, counter, draw(p, 2)),
                 false};
}

static value reduce_some(program *p) {
  pdv_tensor *total = pdv_scalar(p->s, PDV_FLOAT32, 0);
  for (int left = 1 + draw(p, 4); left--;) {
    pdv_tensor *own = as_row(p, pick(p));
    total = pdv_add(p->s, total, pdv_allreduce(p->s, own, draw(p, 4) ? PDV_SUM : PDV_MEAN));
  }
  return (value){total, false};
}

static value update(program *p, value x) {
  pdv_tensor *variable = p->variables[draw(p, VARIABLES)];
  pdv_tensor *before = pdv_read(p->s, variable);
  (draw(p, 2) ? pdv_assign : pdv_assign_add)(p->s, variable, as_row(p, x));
  return (value){before, false};
}

static value next_value(program *p) {
  pdv_scope *s = p->s;
  if (p->device_count && draw(p, 5) == 0)
    pdv_scope_set_device(s, p->devices[draw(p, p->device_count)]);
  value x = pick(p);
  switch (draw(p, 16)) {
  case 0:
  case 1: return constant(p);
  case 2: return reduce_some(p);
  case 3: return update(p, x);
  case 4:
    return (value){
        pdv_cast(s, pdv_exp(s, pdv_cast(s, pdv_tanh(s, x.tensor), PDV_BFLOAT16)), PDV_FLOAT32),
        x.has_rows};
  case 5: return (value){pdv_reshape_like(s, x.tensor, x.tensor), x.has_rows};
  case 6: return x.has_rows ? (value){pdv_mean(s, x.tensor, 1, (int64_t[]){1}, true), true} : x;
  default: return elementwise(p, x);
  }
}

static void run_program(program p, pdv_tensor *const *inputs, pdv_tensor **out_results) {
  for (int i = 0; i < VARIABLES; i++) p.values[p.count++] = (value){p.variables[i], false};
  for (int i = 0; i < INPUTS; i++) p.values[p.count++] = (value){inputs[i], true};
  for (int i = 0; i < OPS; i++) {
    value made = next_value(&p);
    p.values[p.count++] = made;
  }
  for (int i = 0; i < RESULTS; i++) {
    pdv_tensor *result = p.values[p.count - 1 - draw(&p, 1 + 10 * i)].tensor;
    out_results[i] =
        result == p.variables[0] || result == p.variables[1] ? pdv_read(p.s, result) : result;
  }
}

static void expect_same_bits(pdv_scope *s, pdv_tensor *a, pdv_tensor *b, unsigned seed) {
  EXPECT_OK(pdv_tensor_wait(a, NULL));
  EXPECT_OK(pdv_tensor_wait(b, NULL));
  int parts = pdv_device_component_count(pdv_tensor_device(a));
  for (int i = 0; i < parts; i++)
    expect_same_bits(s, pdv_unpack(s, a, i), pdv_unpack(s, b, i), seed);
  if (parts) return;
  struct {
    int64_t dims[PDV_MAX_RANK];
    uint32_t bits[MOST_ROWS * COLUMNS];
    int rank;
  } seen[2];
  memset(seen, 0, sizeof seen);
  for (int i = 0; i < 2; i++) {
    EXPECT_OK(pdv_tensor_shape(i ? b : a, &seen[i].rank, seen[i].dims));
    size_t count = 1;
    for (int axis = 0; axis < seen[i].rank; axis++) count *= seen[i].dims[axis];
    EXPECT_OK(pdv_tensor_read(i ? b : a, seen[i].bits, count * sizeof(float)));
  }
  if (seen[0].rank != seen[1].rank || memcmp(seen[0].dims, seen[1].dims, sizeof seen->dims) != 0 ||
      memcmp(seen[0].bits, seen[1].bits, sizeof seen->bits) != 0)
    fail_msg("seed %u: %s is not %s", seed, text_of(a).text, text_of(b).text);
}

/* Shards of a batch that differs from call to call: some are ragged, and some empty. */
static void make_inputs(pdv_scope *s, unsigned seed, int turn, pdv_tensor **out_inputs) {
  int64_t dims[] = {1 + (seed + 4 * turn) % MOST_ROWS, COLUMNS};
  pdv_scope *host = pdv_scope_open(cpu(0));
  for (int i = 0; i < INPUTS; i++)
    out_inputs[i] =
        pdv_shard(s, pdv_random_normal(host, PDV_FLOAT32, 2, dims, seed,
                                       pdv_scalar(host, PDV_INT64, turn * INPUTS + i), false));
  EXPECT_OK(pdv_scope_close(host));
}

static void compare(program p) {
  pdv_scope *s = p.s;
  pdv_tensor *variables[2][VARIABLES];
  for (int i = 0; i < 2 * VARIABLES; i++)
    variables[i / VARIABLES][i % VARIABLES] =
        pdv_variable(s, pdv_full(s, PDV_FLOAT32, 1, &(int64_t){COLUMNS}, 0.5));
  pdv_tensor *inputs[INPUTS];
  pdv_tensor *results[2][RESULTS];
  p.s = pdv_function_begin(rig.context, "random");
  p.variables = variables[0];
  for (int i = 0; i < INPUTS; i++) inputs[i] = pdv_parameter(p.s, PDV_FLOAT32);
  run_program(p, inputs, results[0]);
  EXPECT_OK(pdv_function_end(p.s, results[0], RESULTS));

  p.variables = variables[1];
  for (int turn = 0; turn < CALLS; turn++) {
    make_inputs(s, p.seed, turn, inputs);
    pdv_invoke(s, "random", inputs, INPUTS, results[0], RESULTS);
    p.s = pdv_scope_nest(s);
    run_program(p, inputs, results[1]);
    for (int i = 0; i < RESULTS; i++) expect_same_bits(s, results[0][i], results[1][i], p.seed);
    for (int i = 0; i < VARIABLES; i++)
      expect_same_bits(s, pdv_read(s, variables[0][i]), pdv_read(s, variables[1][i]), p.seed);
    EXPECT_OK(pdv_scope_close(p.s));
  }
  EXPECT_OK(pdv_function_remove(rig.context, "random"));
}

void expect_plans_to_keep_the_bits(pdv_scope *scope, int program_count, pdv_device *const *devices,
                                   int device_count) {
  for (int seed = 0; seed < trials_to_run(program_count); seed++) {
    pdv_scope *s = pdv_scope_nest(scope);
    compare((program){.s = s, .seed = seed, .devices = devices, .device_count = device_count});
    EXPECT_OK(pdv_scope_close(s));
  }
}
