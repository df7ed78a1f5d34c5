#include "io/values.h"

#include "support/box_device.h"
#include "support/harness.h"
#include "support/mock_device.h"

#define VECTOR(type, dtype, ...)                   \
  (&(pdv_array){(type[]){__VA_ARGS__},             \
                dtype,                             \
                1,                                 \
                COUNT_OF(((type[]){__VA_ARGS__})), \
                {COUNT_OF(((type[]){__VA_ARGS__}))}})

typedef struct listing {
  char text[256];
} listing;

/* "0: 1 2; 1: 3; " */
static listing list_values(pdv_scope *scope, pdv_tensor *tensor) {
  listing list = {""};
  pdvi_values values;
  pdv_scope_fail(scope, pdvi_values_read(scope, tensor, &values));
  FILE *out = fmemopen(list.text, sizeof list.text, "w");
  for (int i = 0; i < values.count; i++) {
    fprintf(out, "%d:", values.each[i].replica);
    for (int j = 0; j < values.each[i].array.count; j++)
      fprintf(out, " %s", pdvi_format_element(&values.each[i].array, j).text);
    fputs("; ", out);
  }
  fclose(out);
  pdvi_values_free(&values);
  return list;
}

#define EXPECT_VALUES(scope, tensor, wanted)   \
  do {                                         \
    listing got_ = list_values(scope, tensor); \
    assert_string_equal(got_.text, wanted);    \
  } while (0)

TEST_IN_BOTH_MODES(nested_and_ragged_parts_are_numbered_as_replicas) {
  open_context(3);
  parallel_over("cpu:0,cpu:1");
  logger_over(cpu(2));
  pdv_scope *s = scope_on(parallel_over("PARALLEL:0,LOG:0"));
  EXPECT_VALUES(s, pdv_neg(s, floats(s, "{{[1, 2]|[]}|{[3]}}")), "0: -1 -2; 1:; 2: -3; ");
}

TEST_IN_BOTH_MODES(a_variable_is_read_after_the_updates_before_it) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *variable = pdv_variable(s, floats(s, "{1|2}"));
  start_thread(open_gate_when_all_sleep, NULL);
  pdv_assign_add(s, variable, block_on(s, floats(s, "10"), REPLICA(1)));
  EXPECT_VALUES(s, variable, "0: 11; 1: 12; ");
}

TEST(values_come_off_devices_with_memory_or_payloads_of_their_own) {
  pdv_scope *s = open_cpus(1);
  EXPECT_VALUES(s, pdv_copy(s, floats(s, "[1, 2]"), add_mock("MOCK")->device), "0: 1 2; ");
  EXPECT_VALUES(s, pdv_copy(s, floats(s, "[3]"), add_box()->device), "0: 3; ");
}

static listing seen[2];

static void list_own_part(pdv_scope *scope, void *whole) {
  seen[pdv_scope_replica(scope)] = list_values(scope, whole);
}

TEST(a_replica_reads_its_own_part) {
  pdv_scope *s = open_parallel(2);
  EXPECT_OK(pdv_parallel_run(rig.parallel, list_own_part, floats(s, "{1|2}"), NULL));
  assert_string_equal(seen[0].text, "0: 1; ");
  assert_string_equal(seen[1].text, "1: 2; ");
}

TEST(a_failure_leaves_no_values) {
  open_parallel(2);
  pdv_scope *s = async_scope_on(rig.parallel);
  pdvi_values values;
  EXPECT_ERROR(pdvi_values_read(s, fail_on(s, floats(s, "1"), REPLICA(1)), &values), PDV_DATA_LOSS);
  assert_int_equal(values.count, 0);
  EXPECT_ERROR(pdvi_values_read(NULL, NULL, &values), PDV_INVALID_ARGUMENT);
  EXPECT_ERROR(pdv_executor_wait(rig_executor(), NULL), PDV_DATA_LOSS);
}

TEST(bits_tell_zeros_apart_and_tolerances_do_not) {
  const pdv_array *a = VECTOR(float, PDV_FLOAT32, NAN, INFINITY, 0.0F, 100);
  const pdv_array *b = VECTOR(float, PDV_FLOAT32, NAN, INFINITY, -0.0F, 101);
  assert_int_equal(pdvi_first_other_bits(a, a), -1);
  assert_int_equal(pdvi_first_other_bits(a, b), 2);
  assert_int_equal(pdvi_first_beyond(a, b, 0, 0.5), 3);
  assert_int_equal(pdvi_first_beyond(a, b, 0.01, 0), -1);
  assert_int_equal(pdvi_first_beyond(VECTOR(double, PDV_FLOAT64, NAN, 1, 0, 101), b, 1, 1), 1);
  assert_int_equal(pdvi_first_beyond(VECTOR(int64_t, PDV_INT64, 1, INT64_MAX),
                                     VECTOR(int64_t, PDV_INT64, 1, INT64_MAX - 1), 0, 0),
                   1);
}

#define EXPECT_PHRASE(phrase, wanted)       \
  do {                                      \
    pdvi_phrase got_ = (phrase);            \
    assert_string_equal(got_.text, wanted); \
  } while (0)

TEST(texts_show_one_ulp_and_every_digit) {
  EXPECT_PHRASE(pdvi_format_element(VECTOR(float, PDV_FLOAT32, 0.1F), 0), "0.1");
  EXPECT_PHRASE(pdvi_format_element(VECTOR(float, PDV_FLOAT32, 0x1.000002p0F), 0), "1.0000001");
  EXPECT_PHRASE(pdvi_format_element(VECTOR(double, PDV_FLOAT64, 0x1.0000000000001p0), 0),
                "1.0000000000000002");
  EXPECT_PHRASE(pdvi_format_element(VECTOR(uint16_t, PDV_BFLOAT16, 0x7FC1), 0),
                "nan (bits 0x7fc1)");
  EXPECT_PHRASE(pdvi_format_element(VECTOR(uint64_t, PDV_UINT64, UINT64_MAX), 0),
                "18446744073709551615");
  pdv_array matrix = {NULL, PDV_INT8, 2, 18, {3, 6}};
  EXPECT_PHRASE(pdvi_format_index(&matrix, 17), "[2, 5] (flat 17)");
  EXPECT_PHRASE(pdvi_format_type(&matrix), "int8[3, 6]");
}
