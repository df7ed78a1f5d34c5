/* Every collective across processes against the serial model, bit for bit. */
#include "cluster/fleets.h"
#include "collective/forms.h"

enum { MOST_TRIALS = 128 };

static trial *trials;
static int trial_count;

static void add_trial(trial t) {
  if (!trials) trials = calloc(MOST_TRIALS, sizeof *trials);
  assert_true(trials && trial_count < MOST_TRIALS);
  trials[trial_count] = t;
  fill_trial(&trials[trial_count++]);
}

static void free_trials(void) {
  while (trial_count) free_trial(&trials[--trial_count]);
  free(trials);
  trials = NULL;
}

static void make_each_call(pdv_scope *s, int r) {
  for (int i = 0; i < trial_count; i++) require_trial(s, &trials[i], r, (form)(i % FORMS));
}

static void check_layout(const char *layout, int count) {
  int replicas = (int)strlen(layout);
  static uint64_t seed;
  for (int i = 0; i < trials_to_run(count); i++) add_trial(draw_trial(++seed, replicas, true));
  snprintf(situation, sizeof situation, "layout %s", layout);
  on_replicas(layout, make_each_call);
  free_trials();
}

TEST(any_layout_gives_the_bits_of_one_process) {
  static const char *const layouts[] = {"000",    "01",     "012",   "000111",     "001122",
                                        "011111", "000001", "01234", "00000111122"};
  for (int i = 0; i < COUNT_OF(layouts); i++) check_layout(layouts[i], i < 4 ? 120 : 42);
}

TEST(a_process_may_hold_replicas_that_are_not_neighbours) {
  check_layout("0101", 42);
  check_layout("2010021", 42);
}

TEST(any_chunk_size_gives_the_same_bits) {
  static const size_t sizes[] = {100, 4096};
  for (int i = 0; i < COUNT_OF(sizes); i++) {
    setup.job.options.chunk_bytes = sizes[i];
    check_layout("00112", 30);
  }
}

static void note_size(loopback_message *message, void *largest) {
  bool is_data = message->tag >= 1000;
  if (is_data && message->bytes > *(size_t *)largest) *(size_t *)largest = message->bytes;
}

static void sum_twenty_twice(pdv_scope *s, int r) {
  uint8_t values[2][20];
  for (int i = 0; i < 20; i++) values[0][i] = values[1][i] = (uint8_t)(i * (r + 1));
  pdv_buffer buffers[] = {{PDV_UINT8, 20, values[0], values[0], 0},
                          {PDV_UINT8, 20, values[1], values[1], 0}};
  REQUIRE_OK(pdv_collect_buffers(s, HOW(.kind = PDV_BROADCAST, .root = 1), buffers, 2));
  float halves[2][20];
  for (int i = 0; i < 20; i++) halves[0][i] = halves[1][i] = (float)values[1][i] / 2;
  buffers[0] = (pdv_buffer){PDV_FLOAT32, 20, halves[0], halves[0], 0};
  buffers[1] = (pdv_buffer){PDV_FLOAT32, 20, halves[1], halves[1], 0};
  REQUIRE_OK(pdv_collect_buffers(s, HOW(.kind = PDV_ALLREDUCE), buffers, 2));
  for (int i = 0; i < 20; i++)
    REQUIRE(halves[0][i] == (float)(2 * i) && halves[1][i] == halves[0][i]);
}

TEST(no_message_of_data_passes_the_chunk_limit) {
  size_t largest = 0;
  setup.job = (loopback){.options.chunk_bytes = 7, .tamper = note_size, .tamper_arg = &largest};
  on_replicas("01", sum_twenty_twice);
  assert_int_equal(largest, 7);
}

TEST(every_dtype_takes_every_reduction) {
  for (pdv_dtype dtype = PDV_INT8; dtype <= PDV_FLOAT64; dtype++) {
    for (int i = 0; i < (dtype < PDV_FLOAT16 ? 5 : 6); i++) {
      trial t = plain_trial(5, (pdv_collective){.reduction = i}, dtype, 300);
      t.seed += i + dtype;
      t.has_oddities = (i + dtype) % 2;
      add_trial(t);
    }
  }
  on_replicas("00011", make_each_call);
  free_trials();
}

TEST(long_tensors_match_the_model) {
  add_trial(plain_trial(3, (pdv_collective){.reduction = PDV_SUM}, PDV_FLOAT64, 300001));
  add_trial(plain_trial(3, (pdv_collective){.reduction = PDV_MEAN}, PDV_INT8, 133001));
  add_trial(plain_trial(3, (pdv_collective){.reduction = PDV_ADASUM}, PDV_FLOAT64, 66001));
  add_trial(plain_trial(3, (pdv_collective){.kind = PDV_REDUCESCATTER}, PDV_FLOAT32, 300001));
  add_trial(plain_trial(3, (pdv_collective){.kind = PDV_ALLTOALL}, PDV_INT64, 66001));
  on_replicas("011", make_each_call);
  free_trials();
}

static void count_bytes(loopback_message *message, void *bytes) {
  ((size_t *)bytes)[message->to] += message->bytes;
}

enum { LONG = 1 << 18 };

/* Halves are added as float32, but one replica's must travel as they are. */
static void sum_long(pdv_scope *s, int r UNUSED) {
  enum { ONE = 0x3F80, EIGHT = 0x4100 };
  uint16_t *values = calloc(LONG, sizeof *values);
  if (!values) abort();
  values[LONG - 1] = ONE;
  REQUIRE_OK(pdv_allreduce_buffer(s, values, values, LONG, PDV_BFLOAT16, PDV_SUM));
  REQUIRE(values[LONG - 1] == EIGHT);
  free(values);
}

TEST(a_process_receives_less_than_twice_the_tensor) {
  size_t bytes[8] = {0};
  setup.job = (loopback){.tamper = count_bytes, .tamper_arg = bytes};
  on_replicas("01234567", sum_long);
  size_t least = sizeof(uint16_t) * 2 * LONG * 7 / 8;
  for (int i = 0; i < 8; i++) assert_in_range(bytes[i], least, least + 8192);
}

static void op_by_op(process *p) {
  pdv_executor *executor = NULL;
  REQUIRE_OK(pdv_executor_create(p->context, NULL, &executor));
  for (int i = 0; i < trial_count; i++) {
    pdv_scope *s = pdv_scope_open(p->device);
    if (i % 2) pdv_scope_set_executor(s, executor);
    require_trial_op_by_op(s, &trials[i], i % 4 < 2 ? AS_OP : AS_GROUPED_OP);
    REQUIRE_OK(pdv_scope_close(s));
  }
  REQUIRE_OK(pdv_executor_close(executor));
}

TEST(ops_on_the_device_meet_in_both_modes) {
  for (int i = 0; i < trials_to_run(60); i++) add_trial(draw_trial(9000 + i, 5, false));
  in_processes("00112", op_by_op);
  free_trials();
}

static void *attend(void *arg) {
  int replica = *(int *)arg;
  pdv_device *device = process_of(replica)->device;
  pdv_scope *s = NULL;
  REQUIRE_OK(pdv_attach(device, replica - pdv_device_first_replica(device), NULL, &s));
  REQUIRE(pdv_scope_replica(s) == replica);
  make_each_call(s, replica);
  REQUIRE_OK(pdv_detach(s));
  return NULL;
}

static void attach_two(process *p) {
  int replicas[] = {2 * p->rank, 2 * p->rank + 1};
  pthread_t other;
  if (pthread_create(&other, NULL, attend, &replicas[1])) abort();
  attend(&replicas[0]);
  pthread_join(other, NULL);
}

TEST(attached_threads_meet_across_processes) {
  for (int i = 0; i < 21; i++) add_trial(draw_trial(7000 + i, 4, true));
  in_processes("0011", attach_two);
  free_trials();
}

static void count_sums(loopback_message *message, void *count) {
  *(int *)count += message->tag >= 1000;
}

static void in_any_order(pdv_scope *s, int r) {
  enum { CALLS = 6, LENGTH = 100 };
  double values[CALLS][LENGTH];
  pdv_request *requests[CALLS];
  for (int i = 0; i < CALLS; i++) {
    int call = r % 2 ? i : CALLS - 1 - i;
    for (int j = 0; j < LENGTH; j++) values[call][j] = (r + 1) * (call + j);
    REQUIRE_OK(pdv_start_buffers(s, (char[]){(char)('a' + call), 0},
                                 HOW(.reduction = PDV_MEAN, .any_order = true, .prescale = 2),
                                 &(pdv_buffer){PDV_FLOAT64, LENGTH, values[call], values[call], 0},
                                 1, &requests[call]));
  }
  for (int call = 0; call < CALLS; call++) {
    REQUIRE_OK(pdv_request_finish(requests[call], NULL));
    for (int j = 0; j < LENGTH; j++) REQUIRE(values[call][j] == 6 * (call + j));
  }
}

TEST(any_order_uses_the_channels_own_sum) {
  int transfers = 0;
  setup.job = (loopback){.tamper = count_sums, .tamper_arg = &transfers};
  on_replicas("01112", in_any_order);
  assert_int_equal(transfers, 0);
}
