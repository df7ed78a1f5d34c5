/* In each collective, each replica in turn goes wrong in each way. The deadline is days away unless
 * it is the fault, so an error that waited for it would meet the watchdog. */
#include "collective/replicas.h"

enum { BARRIER = PDV_ALLTOALL + 1, JOIN, KINDS };
typedef enum form { OP, GROUPED, BUFFERS, NAMED_TENSORS, NAMED_BUFFERS, FORMS } form;
typedef enum fault {
  FAILS_AND_RECOVERS,
  FAILS_AND_RETURNS,
  RETURNS,
  IS_LATE,
  IS_CANCELLED,
  IS_CANCELLED_WAITING,
  OTHER_OP,
  OTHER_DTYPE,
  OTHER_SHAPE,
  OTHER_ROOT,
  OTHER_REDUCTION,
  OTHER_PRESCALE,
  OTHER_POSTSCALE,
  FAULTS
} fault;

enum { MOST_REPLICAS = 9, SHORT = 9, LONG = 72, ROOM = 2 * LONG * MOST_REPLICAS, UNTOUCHED = -7 };
enum { ODD_IS_READY, ODD_IS_DONE, OTHERS_ARE_DONE, WAS_CANCELLED };

static const char *const kind_names[] = {"allreduce", "reducescatter", "allgather", "broadcast",
                                         "alltoall",  "barrier",       "join"};

static struct {
  int replicas, odd, kind;
  form form;
  fault fault;
  int64_t rows;
  pdv_scope *odd_scope;
} cell;

typedef struct call {
  int kind;
  pdv_collective how;
  pdv_dtype dtype;
  int64_t width;
  float in[2 * LONG];
  float out[ROOM];
} call;

static bool uses_buffers(void) { return cell.form == BUFFERS || cell.form == NAMED_BUFFERS; }

static bool cell_exists(void) {
  bool gathers = cell.kind == PDV_ALLGATHER || cell.kind == PDV_ALLTOALL;
  if (cell.kind >= BARRIER)
    return cell.form == OP && cell.fault < (cell.kind == JOIN ? OTHER_OP : OTHER_DTYPE);
  if (cell.form == GROUPED && cell.kind == PDV_ALLTOALL) return false;
  if (cell.fault == OTHER_SHAPE) return !(gathers && uses_buffers());
  if (cell.fault == OTHER_ROOT) return cell.kind == PDV_BROADCAST;
  if (cell.fault >= OTHER_PRESCALE && cell.form == OP) return false;
  return cell.fault < OTHER_REDUCTION || cell.kind <= PDV_REDUCESCATTER;
}

static int other_kind(void) { return cell.kind == PDV_ALLREDUCE ? PDV_ALLGATHER : PDV_ALLREDUCE; }

static call *new_call(int r, fault difference) {
  call *c = calloc(1, sizeof *c);
  if (!c) abort();
  c->kind = difference == OTHER_OP ? other_kind() : cell.kind;
  c->how = *HOW(.kind = c->kind, .root = difference == OTHER_ROOT,
                .reduction = difference == OTHER_REDUCTION ? PDV_MAX : PDV_SUM,
                .prescale = difference == OTHER_PRESCALE ? 0.5 : 1,
                .postscale = difference == OTHER_POSTSCALE ? 0.25 : 1);
  c->dtype = difference == OTHER_DTYPE ? PDV_INT32 : PDV_FLOAT32;
  c->width = difference == OTHER_SHAPE ? 2 : 1;
  for (int i = 0; i < COUNT_OF(c->in); i++) c->in[i] = (float)r + 1;
  for (int i = 0; i < ROOM; i++) c->out[i] = UNTOUCHED;
  return c;
}

static pdv_tensor *apply_op(pdv_scope *s, const call *c, pdv_tensor *x) {
  pdv_tensor *results[2];
  if (cell.form == GROUPED) {
    pdv_collect(s, &c->how, (pdv_tensor *[]){x, x}, 2, results);
    return results[1];
  }
  switch (c->kind) {
  case PDV_ALLREDUCE: return pdv_allreduce(s, x, c->how.reduction);
  case PDV_REDUCESCATTER: return pdv_reducescatter(s, x, c->how.reduction);
  case PDV_ALLGATHER: return pdv_allgather(s, x);
  case PDV_BROADCAST: return pdv_broadcast(s, x, c->how.root);
  case PDV_ALLTOALL: return pdv_alltoall(s, x, NULL, NULL);
  case BARRIER: pdv_barrier(s); return NULL;
  default: pdv_join(s); return NULL;
  }
}

static int64_t rows_out(void) {
  if (cell.kind == PDV_REDUCESCATTER) return cell.rows / cell.replicas;
  return cell.kind == PDV_ALLGATHER ? cell.rows * cell.replicas : cell.rows;
}

static pdv_error *make(pdv_scope *s, call *c) {
  pdv_buffer buffer = {c->dtype, cell.rows * c->width, c->in, c->out, ROOM};
  if (cell.form == BUFFERS) return pdv_collect_buffers(s, &c->how, &buffer, 1);
  if (cell.form == NAMED_BUFFERS) return call_by_name(s, "x", &c->how, &buffer, 1);
  pdv_tensor *x = pdv_constant(s, c->dtype, 2, (int64_t[]){cell.rows, c->width}, c->in);
  pdv_tensor *result = NULL;
  pdv_error *error = NULL;
  if (cell.form == NAMED_TENSORS) {
    pdv_request *request = NULL;
    error = pdv_start(s, "x", &c->how, &x, 1, &request);
    if (!error) error = pdv_request_finish(request, &result);
    REQUIRE(!error != !result);
  } else {
    result = pdv_tensor_retain(apply_op(s, c, x));
    error = pdv_error_retain(pdv_scope_error(s));
  }
  if (!error && result) error = pdv_tensor_read(result, c->out, rows_out() * sizeof(float));
  pdv_tensor_release(result);
  return error;
}

static void make_sound_call(pdv_scope *s, int r) {
  pdv_scope_set_deadline(s, 1e6);
  call *c = new_call(r, FAULTS);
  REQUIRE_OK(make(s, c));
  int last = cell.kind <= PDV_REDUCESCATTER ? cell.replicas * (cell.replicas + 1) / 2
             : cell.kind == PDV_BROADCAST   ? 1
                                            : cell.replicas;
  if (cell.kind < BARRIER) REQUIRE(c->out[rows_out() - 1] == (float)last);
  free(c);
  require_in_step(s);
}

static void require_mismatch(pdv_error *error) {
  char odd[64];
  char usual[64];
  static const char *const values[FAULTS][2] = {
      [OTHER_DTYPE] = {"dtype int32", "dtype float32"},
      [OTHER_ROOT] = {"root 1", "root 0"},
      [OTHER_REDUCTION] = {"reduction max", "reduction sum"},
      [OTHER_PRESCALE] = {"prescale 0.5", "prescale 1"},
      [OTHER_POSTSCALE] = {"postscale 0.25", "postscale 1"}};
  for (int is_odd = 0; is_odd < 2; is_odd++) {
    char *text = is_odd ? odd : usual;
    text += is_odd ? sprintf(text, "replica %d has ", cell.odd) : 0;
    if (cell.fault == OTHER_OP)
      sprintf(text, "op %s", kind_names[is_odd ? other_kind() : cell.kind]);
    else if (cell.fault != OTHER_SHAPE)
      sprintf(text, "%s", values[cell.fault][!is_odd]);
    else if (uses_buffers())
      sprintf(text, "shape [%d]", (int)cell.rows * (1 + is_odd));
    else
      sprintf(text, "shape [%d, %d]", (int)cell.rows, 1 + is_odd);
  }
  REQUIRE(REQUIRE_ERROR(error, PDV_FAILED_PRECONDITION, odd, usual) == cell.odd);
}

static void require_blame(pdv_error *error, int r) {
  char odd[32];
  snprintf(odd, sizeof odd, "replica %d", cell.odd);
  const char *name = r == cell.odd ? "" : odd; /* its own error may be the bare one of its scope */
  int blamed = cell.odd;
  switch (cell.fault) {
  case FAILS_AND_RECOVERS:
  case FAILS_AND_RETURNS: blamed = REQUIRE_ERROR(error, PDV_DATA_LOSS, "injected", name); break;
  case RETURNS: blamed = REQUIRE_ERROR(error, PDV_FAILED_PRECONDITION, "returned", odd); break;
  /* On a busy machine others may be late too, and the first of them is blamed. */
  case IS_LATE: REQUIRE_ERROR(error, PDV_DEADLINE_EXCEEDED, "did not arrive", odd); break;
  case IS_CANCELLED:
  case IS_CANCELLED_WAITING: blamed = REQUIRE_ERROR(error, PDV_CANCELLED, name); break;
  default: require_mismatch(error);
  }
  REQUIRE(blamed == cell.odd || r == cell.odd);
}

static void prepare_odd(pdv_scope *inner) {
  if (cell.fault == FAILS_AND_RECOVERS) pdv_scope_fail(inner, injected());
  if (cell.fault == IS_CANCELLED) pdv_scope_cancel(inner);
  if (cell.fault == IS_LATE) latch_wait(&reached[OTHERS_ARE_DONE], cell.replicas - 1);
  cell.odd_scope = inner;
  latch_signal(&reached[ODD_IS_READY]);
}

static void prepare_other(pdv_scope *inner, int r) {
  if (cell.fault == IS_LATE) pdv_scope_set_deadline(inner, INFINITY); /* leaves the context's */
  if (cell.fault != IS_CANCELLED_WAITING) return;
  if (r == (cell.odd + 1) % cell.replicas) {
    latch_wait(&reached[ODD_IS_READY], 1);
    nap(1e-3);
    pdv_scope_cancel(cell.odd_scope);
    latch_signal(&reached[WAS_CANCELLED]);
  }
  latch_wait(&reached[ODD_IS_DONE], 1);
}

static void go_wrong(pdv_scope *s, int r) {
  bool is_odd = r == cell.odd;
  bool odd_leaves = cell.fault == FAILS_AND_RETURNS || cell.fault == RETURNS;
  pdv_scope_set_deadline(s, 1e6);
  if (is_odd && cell.fault == FAILS_AND_RETURNS) pdv_scope_fail(s, injected());
  if (is_odd && odd_leaves) return;
  call *c = new_call(r, is_odd ? cell.fault : FAULTS);
  pdv_scope *inner = pdv_scope_nest(s);
  if (is_odd)
    prepare_odd(inner);
  else
    prepare_other(inner, r);
  require_blame(make(inner, c), r);
  memset(c->in, 0, sizeof c->in); /* a race, if a peer still reads it */
  if (is_odd && cell.fault == IS_CANCELLED_WAITING) latch_wait(&reached[WAS_CANCELLED], 1);
  latch_signal(&reached[is_odd ? ODD_IS_DONE : OTHERS_ARE_DONE]);
  pdv_error_release(pdv_scope_close(inner));
  if (!odd_leaves) make_sound_call(s, r);
  int touched = 0;
  for (int i = 0; i < ROOM; i++) touched += c->out[i] != UNTOUCHED;
  REQUIRE(!touched);
  free(c);
}

static void try_cell(pdv_device *device, driver_fn *drive) {
  snprintf(situation, sizeof situation, "%s in form %d, fault %d on replica %d of %d",
           kind_names[cell.kind], cell.form, cell.fault, cell.odd, cell.replicas);
  bool fails = cell.fault == FAILS_AND_RETURNS;
  int blamed = EXPECT_ERROR(drive(device, go_wrong), fails ? PDV_DATA_LOSS : PDV_OK);
  assert_int_equal(blamed, fails ? cell.odd : -1);
  if (fails || cell.fault == RETURNS) EXPECT_OK(drive(device, make_sound_call));
}

/* Takes one cell in `stride`. */
static void try_matrix(pdv_device *device, driver_fn *drive, int stride) {
  cell.replicas = pdv_device_replica_count(device);
  int tried = 0;
  for (int i = 0; i < KINDS * FORMS * FAULTS * cell.replicas; i++) {
    cell.odd = i % cell.replicas;
    cell.fault = i / cell.replicas % FAULTS;
    cell.form = i / cell.replicas / FAULTS % FORMS;
    cell.kind = i / cell.replicas / FAULTS / FORMS;
    cell.rows = tried % 2 ? SHORT : LONG;
    if (cell_exists() && tried++ % stride == 0) try_cell(device, drive);
  }
}

static void open_impatient_context(int cpu_count) {
  open_context_with((pdv_context_options){.cpu_count = cpu_count, .collective_seconds = 1e-3});
}

TEST(every_fault_in_every_call_on_every_replica) {
  open_impatient_context(3);
  try_matrix(parallel_over("cpu:*"), run_on, 1);
}

TEST(faults_in_a_group_so_large_that_one_member_checks) {
  open_impatient_context(MOST_REPLICAS);
  try_matrix(parallel_over("cpu:*"), run_on, 23);
}

TEST(faults_among_attached_threads) {
  open_impatient_context(3);
  try_matrix(parallel_over("cpu:*"), attach_to, 7);
}

TEST(faults_beneath_devices_that_nest_forward_and_run_ops_again) {
  open_impatient_context(3);
  rerunner_over(cpu(0));
  logger_over(rerunner_over(cpu(1)));
  parallel_over("RERUN:0,LOG:0");
  try_matrix(parallel_over("PARALLEL:0,cpu:2"), run_on, 5);
}

static void outlast_a_slow_replica(pdv_scope *s, int r) {
  if (r == 1) nap(3e-3);
  make_sound_call(s, r);
}

TEST(every_call_waits_for_a_slow_replica_until_the_scopes_deadline_and_not_the_contexts) {
  open_impatient_context(3);
  pdv_device *device = parallel_over("cpu:*");
  cell.replicas = 3;
  cell.rows = LONG;
  cell.fault = IS_LATE;
  for (cell.kind = 0; cell.kind < KINDS; cell.kind++)
    for (cell.form = OP; cell.form < FORMS; cell.form++)
      if (cell_exists()) EXPECT_OK(run_on(device, outlast_a_slow_replica));
}

enum { SKIPPED = 100 };

REPLICA_TEST(a_slow_replica_hears_of_an_error_a_hundred_calls_old, 3) {
  pdv_scope *inner = pdv_scope_nest(s);
  if (r == 1)
    pdv_scope_fail(inner, injected());
  else
    latch_wait(&reached[0], 1);
  for (int i = 0; i < SKIPPED; i++) {
    if (i % 2) pdv_barrier(inner);
    float x = 1;
    if (i % 2 == 0)
      REQUIRE_ERROR(pdv_allreduce_buffer(inner, &x, &x, 1, PDV_FLOAT32, PDV_SUM), PDV_DATA_LOSS,
                    r == 1 ? "injected" : "replica 1");
  }
  latch_signal(&reached[0]);
  REQUIRE_ERROR(pdv_scope_close(inner), PDV_DATA_LOSS, "injected");
  require_in_step(s);
}

/* Only the latest few errors are kept, but every call still fails. */
REPLICA_TEST(a_hundred_separate_failures_keep_the_replicas_in_step, 2) {
  if (r == 0) latch_wait(&reached[0], 1);
  for (int i = 0; i < SKIPPED; i++) {
    pdv_scope *inner = pdv_scope_nest(s);
    if (r == 1) pdv_scope_fail(inner, injected());
    pdv_barrier(inner);
    pdv_error *error = pdv_scope_close(inner);
    REQUIRE(error && (i < SKIPPED - 1 || pdv_error_code(error) == PDV_DATA_LOSS));
    pdv_error_release(error);
  }
  latch_signal(&reached[0]);
  require_in_step(s);
}

REPLICA_TEST(a_mismatch_gives_the_calls_number, 4) {
  for (int i = 0; i < 5; i++) require_in_step(s);
  pdv_tensor *x = number(s, 1);
  REQUIRE_FAILS(s, r == 2 ? pdv_broadcast(s, x, 0) : pdv_allreduce(s, x, PDV_SUM),
                PDV_FAILED_PRECONDITION, "call 6", "replica 2 has op broadcast", "op allreduce");
  REQUIRE_FAILS(s, pdv_broadcast(s, x, r), PDV_FAILED_PRECONDITION, "call 7", "root 1", "root 0");
  REQUIRE_FAILS(s, r ? pdv_allreduce(s, x, PDV_MEAN) : pdv_allreduce_weighted(s, x, x),
                PDV_FAILED_PRECONDITION, "replica 0 has reduction weighted mean");
  REQUIRE_FAILS(s, pdv_allreduce(s, typed(s, r ? PDV_FLOAT32 : PDV_BFLOAT16, "0.1"), PDV_SUM),
                PDV_FAILED_PRECONDITION, "replica 0 has dtype bfloat16", "float32");
  pdv_tensor *results[2];
  REQUIRE_FAILS(s, pdv_collect(s, NULL, (pdv_tensor *[]){x, x}, r == 3 ? 1 : 2, results),
                PDV_FAILED_PRECONDITION, "replica 3 has 1 inputs", "2 inputs");
  require_in_step(s);
}

/* The joined replica has left its join by the time that the others make a named call. */
REPLICA_TEST(a_failed_join_does_not_stand_in_for_a_later_named_call, 2) {
  for (int i = 0; i < 20; i++) {
    if (r) nap(1e-3);
    REQUIRE_FAILS(s, r ? (pdv_scope_fail(s, injected()), pdv_join(s)) : pdv_join(s), PDV_DATA_LOSS);
    float x = 1;
    REQUIRE_OK(call_by_name(s, "x", NULL, &(pdv_buffer){PDV_FLOAT32, 1, &x, &x, 0}, 1));
    REQUIRE(x == 2);
    if (x != 2) return;
  }
}

TEST_IN_BOTH_MODES(op_by_op_a_failure_before_a_sum_is_what_the_caller_gets) {
  pdv_scope *s = open_parallel(4);
  pdv_tensor *x = floats(s, "{1|2|3|4}");
  for (int odd = 0; odd < 4; odd++) {
    char name[32];
    snprintf(name, sizeof name, "replica %d", odd);
    EXPECT_FAILS(s, pdv_allreduce(s, fail_on(s, x, REPLICA(odd)), PDV_SUM), PDV_DATA_LOSS, name);
    EXPECT_TENSOR(pdv_allreduce(s, x, PDV_SUM), "{10|10|10|10}");
  }
}

TEST_IN_BOTH_MODES(op_by_op_a_ragged_input_names_the_odd_replica) {
  pdv_scope *s = open_parallel(3);
  pdv_tensor *x = floats(s, "{[1]|[2, 2]|[3]}");
  EXPECT_FAILS(s, pdv_allreduce(s, x, PDV_SUM), PDV_FAILED_PRECONDITION, "replica 1 has shape [2]",
               "shape [1]");
  EXPECT_FAILS(s, pdv_broadcast(s, x, 0), PDV_FAILED_PRECONDITION, "replica 1 has shape [2]");
  EXPECT_TENSOR(pdv_allgather(s, x), "{[1, 2, 2, 3]|[1, 2, 2, 3]|[1, 2, 2, 3]}");
}

TEST(op_by_op_a_stuck_replica_is_named_at_the_deadline) {
  open_impatient_context(2);
  pdv_scope *s = async_scope_on(parallel_over("cpu:*"));
  pdv_scope *inner = pdv_scope_nest(s);
  pdv_tensor *x = floats(s, "{1|2}");
  pdv_allreduce(inner, stick_on(inner, x, REPLICA(1)), PDV_SUM);
  pdv_tensor *marker = count_calls(s, x);
  AWAIT(probes.counted == 1);
  latch_signal(&probes.gate);
  EXPECT_OK(pdv_scope_close(inner));
  EXPECT_ERROR(pdv_executor_wait(rig_executor(), NULL), PDV_DEADLINE_EXCEEDED,
               "replica 1 did not arrive");
  pdv_scope_set_deadline(s, 1e6);
  EXPECT_TENSOR(pdv_allreduce(s, marker, PDV_SUM), "{3|3}");
}

TEST(a_split_update_beneath_devices_that_run_ops_again_poisons_the_variable) {
  open_context(2);
  rerunner_over(cpu(0));
  rerunner_over(cpu(1));
  pdv_scope *s = scope_on(parallel_over("RERUN:*"));
  pdv_tensor *v = pdv_variable(s, floats(s, "[1, 1]"));
  pdv_tensor *ragged = pdv_shard(s, floats(sync_scope_on(cpu(0)), "[1, 1, 1, 1, 1]"));
  EXPECT_FAILS(s, pdv_assign_add(s, v, ragged), PDV_INVALID_ARGUMENT, "replica 0");
  EXPECT_FAILS(s, pdv_read(s, v), PDV_FAILED_PRECONDITION, "only some replicas");
}
