/* The replicas' threads: where they run, what they inherit, and how they share work. */
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/harness.h"

static struct portrait {
  pthread_t thread;
  cpu_set_t cpus;
  sigset_t blocked;
  size_t stack_bytes;
} portraits[4];

static void portray(struct portrait *own) {
  own->thread = pthread_self();
  sched_getaffinity(0, sizeof own->cpus, &own->cpus);
  pthread_sigmask(SIG_BLOCK, NULL, &own->blocked);
  pthread_attr_t attributes;
  pthread_getattr_np(own->thread, &attributes);
  pthread_attr_getstacksize(&attributes, &own->stack_bytes);
  pthread_attr_destroy(&attributes);
}

static pdv_error *portray_kernel(pdv_call *call) {
  portray(&portraits[pdv_call_replica(call)]);
  return pass_through(call);
}

static void portray_callback(pdv_scope *s, void *arg UNUSED) {
  portray(&portraits[pdv_scope_replica(s)]);
}

static void take_portraits(pdv_scope *s) {
  if (!pdv_op_find(rig.context, "portray")) define_probe("portray", 0, portray_kernel);
  EXPECT_OK(pdv_tensor_wait(apply(s, "portray", floats(s, "1")), NULL));
}

TEST_IN_BOTH_MODES(every_leaf_has_one_thread_of_its_own_for_kernels_and_callbacks) {
  open_parallel(2);
  pdv_device *outer = parallel_over("PARALLEL:0,PARALLEL:0");
  take_portraits(scope_on(outer));
  pthread_t threads[5] = {[4] = pthread_self()};
  for (int i = 0; i < 4; i++) threads[i] = portraits[i].thread;
  EXPECT_OK(pdv_parallel_run(outer, portray_callback, NULL, NULL));
  for (int i = 0; i < 4; i++)
    for (int j = 0; j < 5; j++)
      assert_int_equal(pthread_equal(portraits[i].thread, threads[j]) != 0, i == j);
}

/* Returns only once four kernels are running. */
static pdv_error *meet_the_others(pdv_call *call) {
  latch_signal(&probes.arrived);
  latch_wait(&probes.arrived, 4);
  return pass_through(call);
}

TEST_IN_BOTH_MODES(kernels_overlap_in_time) {
  pdv_scope *s = open_parallel(4);
  define_probe("meet", 0, meet_the_others);
  EXPECT_TENSOR(apply(s, "meet", floats(s, "1")), "{1|1|1|1}");
}

TEST(library_threads_block_asynchronous_signals_and_the_caller_is_left_alone) {
  struct portrait before = {0};
  struct portrait after = {0};
  portray(&before);
  pdv_scope *scopes[] = {open_parallel(1), async_scope_on(cpu(0))};
  for (int i = 0; i < COUNT_OF(scopes); i++) {
    take_portraits(scopes[i]);
    static const int signals[] = {SIGINT, SIGTERM, SIGALRM, SIGCHLD, SIGUSR1};
    for (int j = 0; j < COUNT_OF(signals); j++)
      assert_true(sigismember(&portraits[0].blocked, signals[j]));
    assert_false(sigismember(&portraits[0].blocked, SIGSEGV));
  }
  portray(&after);
  assert_true(CPU_EQUAL(&before.cpus, &after.cpus));
  assert_memory_equal(&before.blocked, &after.blocked, sizeof(sigset_t));
}

TEST(a_threads_stack_is_as_large_as_asked_under_another_device_too) {
  enum { STACK = 24 << 20, SLACK = 4 << 20 };
  open_context(1);
  pdv_parallel_options parallel = {.size = sizeof parallel, .stack_bytes = STACK};
  pdv_executor_options async = {.size = sizeof async, .stack_bytes = STACK};
  pdv_executor *executor = NULL;
  EXPECT_OK(pdv_parallel_create(rig.context, "cpu:0", &parallel, &rig.parallel));
  EXPECT_OK(pdv_executor_create(rig.context, &async, &executor));
  pdv_scope *scopes[] = {scope_on(rig.parallel), scope_on(parallel_over("PARALLEL:0")),
                         scope_on(cpu(0))};
  pdv_scope_set_executor(scopes[2], executor);
  for (int i = 0; i < COUNT_OF(scopes); i++) {
    take_portraits(scopes[i]);
    assert_in_range(portraits[0].stack_bytes, STACK, STACK + SLACK);
  }
  EXPECT_OK(pdv_executor_close(executor));
}

TEST(each_replica_runs_on_its_own_set_of_cpus_under_a_wrapper_too) {
  struct portrait caller;
  portray(&caller);
  int ends[2] = {-1, -1};
  for (int id = 0; id < CPU_SETSIZE; id++)
    if (CPU_ISSET(id, &caller.cpus)) ends[ends[0] >= 0] = id;
  if (ends[1] < 0) {
    print_message("needs two usable CPUs\n");
    skip();
  }
  open_context(1);
  for (int i = 0; i < 2; i++) {
    char list[16];
    snprintf(list, sizeof list, "%d", ends[i]);
    EXPECT_OK(pdv_cpu_device_add(rig.context, NULL, list, NULL));
  }
  logger_over(cpu(2));
  take_portraits(scope_on(parallel_over("cpu:1,cpu:2,cpu:1,LOG:0")));
  for (int i = 0; i < 4; i++)
    assert_true(CPU_COUNT(&portraits[i].cpus) == 1 && CPU_ISSET(ends[i % 2], &portraits[i].cpus));
}

enum { WEIGHT_BYTES = 1 << 16, WEIGHT_REPLICAS = 2 };

/* A device whose memory is out of reach until touched, so that the toucher is known. */
static struct untouched {
  _Atomic(void *) pages;
  _Atomic(pthread_t) toucher;
} untouched[WEIGHT_REPLICAS];

static pdv_error *allocate_untouched(void *state, void *queue UNUSED, size_t bytes,
                                     void **out_data) {
  struct untouched *own = state;
  *out_data = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  own->pages = *out_data;
  return *out_data == MAP_FAILED ? pdv_error_new(PDV_RESOURCE_EXHAUSTED, "no pages") : NULL;
}

static void unmap(void *state UNUSED, void *data, size_t bytes) { munmap(data, bytes); }

static void note_touch(int signal UNUSED, siginfo_t *fault, void *context UNUSED) {
  for (struct untouched *at = untouched; at < untouched + WEIGHT_REPLICAS; at++) {
    if ((uintptr_t)fault->si_addr - (uintptr_t)at->pages >= WEIGHT_BYTES) continue;
    at->toucher = pthread_self();
    mprotect(at->pages, WEIGHT_BYTES, PROT_READ | PROT_WRITE);
    return;
  }
  abort();
}

TEST(each_replica_is_first_to_touch_its_weights) {
  static const pdv_device_table table = {.size = sizeof table,
                                         .flags = PDV_DEVICE_HOST_MEMORY,
                                         .allocate = allocate_untouched,
                                         .free = unmap};
  pdv_tensor *weights = pdv_full(open_cpus(1), PDV_UINT8, 1, (int64_t[]){WEIGHT_BYTES}, 7);
  for (int i = 0; i < WEIGHT_REPLICAS; i++) {
    pdv_device_def def = {
        .size = sizeof def, .name = "NODE", .table = &table, .state = &untouched[i]};
    EXPECT_OK(pdv_device_register(rig.context, &def, NULL));
  }
  /* Async, since a sync caller may do the share of the component on whose cores it stands. */
  pdv_scope *s = async_scope_on(parallel_over("NODE:*"));
  struct sigaction saved;
  sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = note_touch, .sa_flags = SA_SIGINFO},
            &saved);
  double value = value_of(pdv_variable(s, pdv_replicate(s, weights)));
  sigaction(SIGSEGV, &saved, NULL);
  assert_true(value == 7);
  take_portraits(s);
  for (int i = 0; i < WEIGHT_REPLICAS; i++)
    assert_true(pthread_equal(untouched[i].toucher, portraits[i].thread));
}

TEST(a_sync_caller_does_at_most_one_share_and_only_of_a_kernel_that_allows_it) {
  open_context_with((pdv_context_options){.cpu_count = 3, .cpu_layout = PDV_CPU_UNPINNED});
  define_op(
      (pdv_op_def){.name = "light", .min_inputs = 1, .output_count = 1, .shape_rule = same_shape},
      (pdv_kernel_def){.flags = PDV_KERNEL_ANY_THREAD | PDV_KERNEL_OWN_OUTPUTS,
                       .run = portray_kernel});
  define_probe("heavy", 0, portray_kernel);
  pdv_scope *sync = sync_scope_on(parallel_over("cpu:*"));
  pdv_scope *async = async_scope_on(pdv_scope_device(sync));
  pdv_tensor *x = floats(sync, "1");
  for (int way = 0; way < 3; way++) {
    AWAIT(others_are_asleep());
    EXPECT_TENSOR(apply(way == 2 ? async : sync, way == 1 ? "heavy" : "light", x), "{1|1|1}");
    int own = 0;
    for (int i = 0; i < 3; i++) own += pthread_equal(portraits[i].thread, pthread_self()) != 0;
    assert_int_equal(own, way == 0);
  }
}

static int64_t cpu_nanoseconds(pthread_t thread) {
  clockid_t clock;
  struct timespec used;
  assert_int_equal(pthread_getcpuclockid(thread, &clock), 0);
  clock_gettime(clock, &used);
  return used.tv_sec * 1000000000 + used.tv_nsec;
}

TEST_IN_BOTH_MODES(an_idle_devices_threads_sleep_and_use_no_cpu) {
  take_portraits(open_parallel(4));
  for (int64_t before = -1, used = 0; used != before; nap(0.05)) {
    AWAIT(others_are_asleep());
    before = used;
    used = 0;
    for (int i = 0; i < 4; i++) used += cpu_nanoseconds(portraits[i].thread);
  }
  assert_true(others_are_asleep());
}

enum { CROWD = 16, CROWD_SUMS = 1000 };

static void sum_many_times(pdv_scope *s, void *right) {
  pdv_tensor *one = floats(s, "1");
  for (int i = 0; i < CROWD_SUMS; i++)
    *(atomic_int *)right += value_of(pdv_allreduce(s, one, PDV_SUM)) == CROWD;
}

TEST(sixteen_replicas_on_two_cores_make_progress) {
  open_context(2);
  char spec[128] = "cpu:*";
  for (int count = 2; count < CROWD; count += 2) memcpy(spec + strlen(spec), ",cpu:*", 7);
  EXPECT_OK(pdv_parallel_run(parallel_over(spec), sum_many_times, &probes.counted, NULL));
  assert_int_equal(probes.counted, CROWD * CROWD_SUMS);
}

typedef struct caller {
  pdv_scope *scope;
  pdv_tensor *input, *result;
} caller;

static pdv_error *double_input(void *arg) {
  caller *own = arg;
  own->result = pdv_add(own->scope, apply(own->scope, "meet", own->input), own->input);
  return NULL;
}

TEST(two_threads_use_two_groups_at_the_same_time) {
  open_context(4);
  define_probe("meet", 0, meet_the_others);
  static caller callers[2];
  int threads[2];
  for (int i = 0; i < 2; i++) {
    callers[i].scope = scope_on(parallel_over(i ? "cpu:2-3" : "cpu:0-1"));
    callers[i].input = floats(callers[i].scope, i ? "{3|4}" : "{1|2}");
    threads[i] = start_thread(double_input, &callers[i]);
  }
  for (int i = 0; i < 2; i++) {
    EXPECT_OK(join_thread(threads[i]));
    EXPECT_TENSOR(callers[i].result, i ? "{6|8}" : "{2|4}");
    assert_ptr_equal(pdv_tensor_device(pdv_unpack(callers[i].scope, callers[i].result, 1)),
                     cpu(2 * i + 1));
  }
}

enum { CALLERS = 4, OPS_A_CALLER = 200 };

static struct journal {
  int count;
  float entries[CALLERS * OPS_A_CALLER];
} journals[3];

static pdv_error *write_journal(pdv_call *call) {
  struct journal *own = &journals[pdv_call_replica(call)];
  own->entries[own->count++] = *(const float *)pdv_call_input(call, 0)->data;
  return pass_through(call);
}

static void journal_in_callback(pdv_scope *s, void *x) { apply(s, "journal", x); }

static pdv_error *submit_entries(void *arg) {
  const caller *own = arg;
  for (int i = 0; i < OPS_A_CALLER; i++) {
    if (i % 8)
      apply(own->scope, "journal", own->input);
    else
      pdv_scope_fail(own->scope,
                     pdv_parallel_run(rig.parallel, journal_in_callback, own->input, NULL));
  }
  return NULL;
}

TEST(several_callers_ops_reach_every_replica_in_one_order) {
  open_parallel(3);
  define_op(
      (pdv_op_def){.name = "journal", .min_inputs = 1, .output_count = 1, .shape_rule = same_shape},
      (pdv_kernel_def){.flags = PDV_KERNEL_ANY_THREAD | PDV_KERNEL_OWN_OUTPUTS,
                       .run = write_journal});
  static caller callers[CALLERS];
  int threads[CALLERS];
  for (int i = 0; i < CALLERS; i++) {
    callers[i].scope = i % 2 ? async_scope_on(rig.parallel) : sync_scope_on(rig.parallel);
    callers[i].input = pdv_scalar(callers[i].scope, PDV_FLOAT32, i);
  }
  for (int i = 0; i < CALLERS; i++) threads[i] = start_thread(submit_entries, &callers[i]);
  for (int i = 0; i < CALLERS; i++) EXPECT_OK(join_thread(threads[i]));
  EXPECT_OK(pdv_context_wait(rig.context, NULL));
  assert_int_equal(journals[0].count, CALLERS * OPS_A_CALLER);
  for (int i = 1; i < 3; i++) assert_memory_equal(&journals[i], &journals[0], sizeof journals[0]);
}
