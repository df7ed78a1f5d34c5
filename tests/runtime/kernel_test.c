/* The registry, and the contract between the runtime and a user's kernel. */
#include <fenv.h>
#include <float.h>

#include "support/harness.h"

static pdv_error *write_data(pdv_call *call) {
  *(float *)pdv_call_output(call, 0)->data = *(const float *)pdv_call_data(call);
  return NULL;
}

static const pdv_op_def unary_op = {.size = sizeof unary_op,
                                    .name = "mine",
                                    .min_inputs = 1,
                                    .output_count = 1,
                                    .shape_rule = same_shape};

static pdv_error *register_writer(const char *type, uint32_t dtypes, int priority,
                                  const float *value) {
  pdv_kernel_def kernel = {.size = sizeof kernel,
                           .op = "mine",
                           .device_type = type,
                           .dtypes = dtypes,
                           .priority = priority,
                           .run = write_data,
                           .data = value};
  return pdv_kernel_register(rig.context, &kernel);
}

TEST(an_ops_definition_is_copied_and_listed_and_its_name_is_then_taken) {
  open_context(1);
  char text[] = "mine";
  pdv_attr_def attr = {text, PDV_ATTR_INT, true};
  pdv_op_def op = {.size = sizeof op,
                   .name = text,
                   .summary = text,
                   .inputs = {text},
                   .min_inputs = 1,
                   .attrs = &attr,
                   .attr_count = 1,
                   .updated_inputs = 1};
  int count = pdv_op_count(rig.context);
  EXPECT_OK(pdv_op_register(rig.context, &op));
  EXPECT_ERROR(pdv_op_register(rig.context, &op), PDV_ALREADY_EXISTS, "mine");
  text[0] = 'x';
  const pdv_op_def *kept = pdv_op_at(rig.context, count);
  assert_ptr_equal(pdv_op_find(rig.context, "mine"), kept);
  const char *texts[] = {kept->name, kept->summary, kept->inputs[0], kept->attrs[0].name};
  for (int i = 0; i < COUNT_OF(texts); i++) assert_string_equal(texts[i], "mine");
  assert_true(kept->max_inputs == 1 && kept->flags & PDV_OP_STATEFUL);
  assert_null(pdv_op_find(rig.context, "xine"));
  assert_null(pdv_op_at(rig.context, count + 1));
  assert_null(pdv_op_at(rig.context, -1));
}

TEST(the_registry_holds_ops_up_to_its_limit) {
  pdv_scope *s = open_cpus(1);
  char name[16];
  pdv_op_def op = {.size = sizeof op, .name = name};
  for (int i = pdv_op_count(rig.context); i <= PDV_MAX_OPS; i++) {
    snprintf(name, sizeof name, "op%d", i);
    EXPECT_ERROR(pdv_op_register(rig.context, &op),
                 i < PDV_MAX_OPS ? PDV_OK : PDV_RESOURCE_EXHAUSTED);
  }
  assert_non_null(pdv_op_find(rig.context, "op2047"));
  EXPECT_TENSOR(pdv_neg(s, floats(s, "1")), "-1");
}

TEST(a_kernel_is_chosen_by_device_type_then_dtype_and_priority) {
  pdv_scope *s = open_cpus(1);
  static const float values[] = {1, 2, 3, 4};
  EXPECT_ERROR(register_writer(NULL, 0, 0, values), PDV_NOT_FOUND, "mine");
  EXPECT_OK(pdv_op_register(rig.context, &unary_op));
  pdv_tensor *x = floats(s, "0");
  EXPECT_OK(register_writer(NULL, 0, 9, &values[0]));
  EXPECT_OK(register_writer("CPU", PDV_INTEGER_DTYPES, 0, &values[3]));
  EXPECT_TENSOR(apply(s, "mine", x), "1");
  EXPECT_OK(register_writer("CPU", PDV_FLOAT_DTYPES, 0, &values[1]));
  EXPECT_TENSOR(apply(s, "mine", x), "2");
  EXPECT_ERROR(register_writer("CPU", PDV_DTYPE_BIT(PDV_FLOAT16), 0, values), PDV_ALREADY_EXISTS);
  EXPECT_OK(register_writer("CPU", 0, 1, &values[2]));
  EXPECT_OK(register_writer("CPU", 0, -1, &values[3]));
  EXPECT_TENSOR(apply(s, "mine", x), "3");
}

TEST_IN_BOTH_MODES(a_users_kernel_can_replace_a_built_in_one) {
  pdv_scope *s = open_parallel(2);
  static const float answer = 42;
  define_kernel((pdv_kernel_def){
      .op = "neg", .device_type = "CPU", .priority = 1, .run = write_data, .data = &answer});
  EXPECT_TENSOR(pdv_neg(s, floats(s, "1")), "{42|42}");
}

static char record[256];

static pdv_error *describe_call(pdv_call *call) {
  const pdv_attr *text = pdv_call_attr(call, "text");
  snprintf(record, sizeof record, "%s %s %d>%d %s,%s,%s %d/%d %d %d %g %g %s %d", pdv_call_op(call),
           pdv_device_type(pdv_call_device(call)), pdv_call_input_count(call),
           pdv_call_output_count(call), pdv_call_input_name(call, 0), pdv_call_input_name(call, 1),
           pdv_call_input_name(call, 99), pdv_call_replica(call), pdv_call_replica_count(call),
           (int)pdv_call_int(call, "flag", -1), (int)pdv_call_int(call, "absent", -1),
           pdv_call_float(call, "rate", -1), pdv_call_float(call, "absent", -1),
           text ? text->text : "-",
           pdv_call_input(call, -1) || pdv_call_input(call, 3) || pdv_call_output(call, 0));
  return NULL;
}

static pdv_scope *open_with_described_op(void) {
  static const pdv_attr_def attrs[] = {{"rate", PDV_ATTR_FLOAT, true},
                                       {"flag", PDV_ATTR_BOOL, false},
                                       {"text", PDV_ATTR_TEXT, false},
                                       {"list", PDV_ATTR_INTS, false},
                                       {"dtype", PDV_ATTR_DTYPE, false}};
  pdv_scope *s = open_cpus(1);
  define_op((pdv_op_def){.name = "described",
                         .inputs = {"first", "rest"},
                         .min_inputs = 1,
                         .max_inputs = 3,
                         .attrs = attrs,
                         .attr_count = COUNT_OF(attrs),
                         .dtypes = PDV_FLOAT_DTYPES},
            (pdv_kernel_def){.run = describe_call});
  return s;
}

TEST_IN_BOTH_MODES(a_kernel_sees_its_op_inputs_and_attributes) {
  pdv_scope *s = open_with_described_op();
  pdv_tensor *x = floats(s, "1");
  pdv_attr attrs[] = {{.name = "rate", .type = PDV_ATTR_INT, .i = 3},
                      {.name = "flag", .type = PDV_ATTR_BOOL, .i = 7},
                      {.name = "text", .type = PDV_ATTR_TEXT, .text = "hello"}};
  assert_null(pdv_apply(s, "described", (pdv_tensor *[]){x, x, x}, 3, attrs, 3));
  memset(attrs, 0, sizeof attrs);
  EXPECT_OK(pdv_context_wait(rig.context, NULL));
  assert_string_equal(record, "described CPU 3>0 first,rest,rest 0/1 1 -1 3 -1 hello 0");
}

TEST(attributes_and_dtypes_are_checked_against_the_definition) {
  pdv_scope *s = open_with_described_op();
  pdv_tensor *x = floats(s, "1");
  struct {
    pdv_attr attr;
    const char *problem;
  } cases[] = {{{.name = "rate", .type = PDV_ATTR_FLOAT}, "rate is given twice"},
               {{.name = "other", .type = PDV_ATTR_INT}, "no attribute \"other\""},
               {{.name = "flag", .type = PDV_ATTR_FLOAT}, "flag must be a bool, not a float"},
               {{.name = "flag"}, "flag has no type"},
               {{.name = "list", .type = PDV_ATTR_INTS, .count = 9}, "list must have 0 to 8"},
               {{.name = "list", .type = PDV_ATTR_INTS, .count = -1}, "list must have 0 to 8"},
               {{.name = "dtype", .type = PDV_ATTR_DTYPE, .i = 14}, "dtype is no dtype"},
               {{.name = "text", .type = PDV_ATTR_TEXT}, "text is longer"},
               {{.type = PDV_ATTR_INT}, "name is longer"}};
  memset(cases[7].attr.text, 'a', sizeof cases[7].attr.text);
  memset(cases[8].attr.name, 'a', sizeof cases[8].attr.name);
  pdv_attr attrs[2] = {cases[0].attr};
  for (int i = 0; i < COUNT_OF(cases); i++) {
    attrs[1] = cases[i].attr;
    EXPECT_FAILS(s, pdv_apply(s, "described", &x, 1, attrs, 2), PDV_INVALID_ARGUMENT, "described",
                 cases[i].problem);
  }
  EXPECT_FAILS(s, apply(s, "described", x), PDV_INVALID_ARGUMENT, "rate is missing");
  pdv_tensor *mixed[] = {x, typed(s, PDV_INT8, "1")};
  EXPECT_FAILS(s, pdv_apply(s, "described", mixed, 2, attrs, 1), PDV_INVALID_ARGUMENT,
               "first is float32, but rest is int8");
  EXPECT_FAILS(s, pdv_apply(s, "described", mixed + 1, 1, attrs, 1), PDV_INVALID_ARGUMENT,
               "first is int8", "bfloat16");
}

static pdv_error *second_is_int64(pdv_call *call) {
  pdv_call_set_dtype(call, 1, PDV_INT64);
  return pdv_call_device(call) ? pdv_error_new(PDV_INTERNAL, "a dtype rule has a device") : NULL;
}

static pdv_error *second_is_scalar(pdv_call *call) { return pdv_call_set_shape(call, 1, 0, NULL); }

/* The positive elements, and how many there are. */
static pdv_error *positives(pdv_call *call) {
  const pdv_array *x = pdv_call_input(call, 0);
  void *scratch = NULL;
  pdv_error *error = pdv_call_scratch(call, (size_t)x->count * sizeof(float), &scratch);
  if (error) return error;
  if ((uintptr_t)scratch % 64) return pdv_error_new(PDV_INTERNAL, "scratch is not aligned");
  int64_t count = 0;
  for (const float *at = x->data; at < (const float *)x->data + x->count; at++)
    if (*at > 0) ((float *)scratch)[count++] = *at;
  *(int64_t *)pdv_call_output(call, 1)->data = count;
  error = pdv_call_set_shape(call, 0, 1, &count);
  if (!error) error = pdv_call_allocate(call, 0);
  if (!error) memcpy(pdv_call_output(call, 0)->data, scratch, (size_t)count * sizeof(float));
  return error;
}

TEST_IN_BOTH_MODES(a_kernel_can_size_an_output_itself_and_have_several) {
  pdv_scope *s = open_parallel(2);
  define_op((pdv_op_def){.name = "positives",
                         .min_inputs = 1,
                         .output_count = 2,
                         .dtype_rule = second_is_int64,
                         .shape_rule = second_is_scalar},
            (pdv_kernel_def){.run = positives});
  pdv_tensor *x = floats(s, "{[1, -2, 3]|[-4]}");
  pdv_tensor *outputs[2];
  EXPECT_OK(pdv_execute(s, "positives", &x, 1, NULL, 0, outputs, 2));
  assert_int_equal(pdv_tensor_dtype(outputs[1]), PDV_INT64);
  EXPECT_TENSOR(outputs[0], "{[1, 3]|[]}");
  EXPECT_TENSOR(outputs[1], "{2|0}");
  for (int i = 0; i < 2; i++) pdv_tensor_release(outputs[i]);
  EXPECT_FAILS(s, apply(s, "positives", x), PDV_INVALID_ARGUMENT, "2 outputs, not 1");
}

static pdv_error *misbehave(pdv_call *call) {
  void *scratch = NULL;
  pdv_error *error = NULL;
  switch ((int)*(const float *)pdv_call_input(call, 0)->data) {
  case 0: return NULL;
  case 1: return pdv_call_allocate(call, 1);
  case 2: return pdv_call_share(call, 0, 1);
  case 3: return (error = pass_through(call)) ? error : pdv_call_allocate(call, 0);
  case 4: return (error = pass_through(call)) ? error : same_shape(call);
  case 5:
    return (error = pdv_call_set_shape(call, 0, 1, &(int64_t){2})) ? error : pass_through(call);
  case 6: return pdv_call_set_shape(call, 0, 9, (int64_t[9]){0});
  case 7: return pdv_call_set_shape(call, 0, 2, (int64_t[]){INT64_MAX, 2});
  case 8: return pdv_call_forward(call);
  case 9: return pdv_call_set_output(call, 0, pdv_call_input_tensor(call, 0));
  case 10: return pdv_scope_close(pdv_call_open_scope(call));
  case 11: return pdv_call_scratch(call, 1, NULL);
  case 12: return pdv_call_scratch(call, SIZE_MAX, &scratch);
  default: return pdv_call_scratch(call, INT64_MAX, &scratch);
  }
}

TEST_IN_BOTH_MODES(a_kernel_that_breaks_the_contract_gets_an_error) {
  pdv_scope *s = open_cpus(1);
  define_probe("misbehave", 0, misbehave);
  for (int way = 0; way <= 13; way++)
    EXPECT_FAILS(s, apply(s, "misbehave", pdv_scalar(s, PDV_FLOAT32, way)),
                 way < 6    ? PDV_INTERNAL
                 : way < 12 ? PDV_INVALID_ARGUMENT
                            : PDV_RESOURCE_EXHAUSTED,
                 "misbehave on CPU:0");
  define_op((pdv_op_def){.name = "no_dtype", .output_count = 1},
            (pdv_kernel_def){.run = pass_through});
  EXPECT_FAILS(s, pdv_apply(s, "no_dtype", NULL, 0, NULL, 0), PDV_INTERNAL, "no dtype");
}

static pdv_error *finish_both(void *error) {
  finish_deferred(1, error);
  finish_deferred(0, NULL);
  return NULL;
}

TEST_IN_BOTH_MODES(a_deferred_kernel_ends_when_another_thread_finishes_it) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *x = floats(s, "{1|2}");
  int finisher = start_thread(finish_both, NULL);
  EXPECT_TENSOR(pdv_neg(s, defer(s, x)), "{-1|-2}");
  EXPECT_OK(join_thread(finisher));
  start_thread(finish_both, pdv_error_new(PDV_ABORTED, "late"));
  EXPECT_FAILS(s, defer(s, x), PDV_ABORTED, "replica 1: defer on CPU:1: late");
}

static pdv_error *defer_stateful(pdv_call *call) {
  pdv_call_defer(call);
  probes.deferred[0] = call;
  return NULL;
}

TEST(later_ops_overtake_a_deferred_kernel_unless_it_is_stateful) {
  open_context(1);
  define_op((pdv_op_def){.name = "defer_stateful", .flags = PDV_OP_STATEFUL},
            (pdv_kernel_def){.run = defer_stateful});
  pdv_scope *s = async_scope_on(cpu(0));
  pdv_tensor *x = floats(s, "1");
  pdv_tensor *deferred = defer(s, x);
  EXPECT_TENSOR(pdv_neg(s, x), "-1");
  assert_false(pdv_tensor_is_done(deferred));
  finish_deferred(0, NULL);

  pdv_apply(s, "defer_stateful", NULL, 0, NULL, 0);
  pdv_tensor *next = pdv_neg(s, x);
  AWAIT(probes.deferred[0] && others_are_asleep());
  assert_false(pdv_tensor_is_done(next));
  finish_deferred(0, NULL);
  EXPECT_TENSOR(next, "-1");
}

TEST_IN_BOTH_MODES(kernels_round_to_nearest_and_leave_the_callers_mode_alone) {
  float inputs[2][2] = {{1, FLT_MIN}, {0x1p-30F, -0x1p-127F}};
  float sums[2] = {0};
  /* Before the threads start, since they inherit it. */
  fesetround(FE_UPWARD);
  pdv_scope *s = open_parallel(2);
  pdv_tensor *sum = pdv_add(s, pdv_constant(s, PDV_FLOAT32, 1, (int64_t[]){2}, inputs[0]),
                            pdv_constant(s, PDV_FLOAT32, 1, (int64_t[]){2}, inputs[1]));
  pdv_scope *host = scope_on(cpu(0));
  pdv_tensor *results[] = {pdv_unpack(s, sum, 0), pdv_unpack(s, sum, 1),
                           pdv_add(host, pdv_unpack(s, sum, 0), floats(host, "[0x1p-30, 0]"))};
  volatile float tiny = 0x1p-30F;
  volatile float own_sum = 1 + tiny;
  fesetround(FE_TONEAREST);
  assert_true(own_sum > 1);
  for (int i = 0; i < COUNT_OF(results); i++) {
    EXPECT_OK(pdv_tensor_read(results[i], sums, sizeof sums));
    assert_true(sums[0] == 1 && sums[1] == 0x1p-127F);
  }
}
