/* Seeded scripts of calls, groups, joins, delays and faults, over seeded layouts. Every call must
 * have one outcome everywhere, and the model's bits. PARDEV_STRESS_JOBS makes the run longer. */
#include "cluster/fleets.h"
#include "collective/forms.h"

enum { REPLICAS = 6, RUNS = 3, STEPS = 12, BURST = 5, LONGEST = 150, OPS = 6 };

typedef enum action {
  TRIAL,
  BURST_OF_NAMES,
  BURST_WITH_JOIN,
  REFUSAL,
  MISMATCH,
  FAILED_JOIN,
  HASTE,
  RING,
  ACTIONS
} action;

typedef struct step {
  action action;
  uint64_t seed;
  bool is_in_group;
  int culprit; /* as a rank */
  trial trial;
  pdv_code outcomes[REPLICAS];
} step;

static struct script {
  char layout[REPLICAS + 1];
  int replicas;
  int members[REPLICAS]; /* of the group */
  int member_count;
  step steps[RUNS][STEPS];
  int leaver; /* returns in the midst of the second run */
} script;

static int groups[REPLICAS]; /* by process */

typedef struct player {
  pdv_scope *s;
  int rank;
  int size;
  uint64_t own_seed;
} player;

typedef struct sum {
  int length;
  int32_t values[LONGEST];
} sum;

/* No two of a step have the same values, so calls that are wrongly paired show. */
static pdv_buffer fill(sum *it, const step *at, int index, int rank) {
  it->length = (at->seed + index) % 2 ? 2 : LONGEST;
  for (int i = 0; i < it->length; i++) it->values[i] = (int)(at->seed % 1000) * index + i + rank;
  return (pdv_buffer){PDV_INT32, it->length, it->values, it->values, 0};
}

/* `absent` is a rank, or -1. */
static void require_sum(const sum *it, const step *at, int index, int size, int absent) {
  int count = size - (absent >= 0);
  int ranks = size * (size - 1) / 2 - (absent >= 0 ? absent : 0);
  for (int i = 0; i < it->length; i++)
    REQUIRE(it->values[i] == count * ((int)(at->seed % 1000) * index + i) + ranks);
}

static void count_call(void *count, pdv_error *error UNUSED) { latch_signal(count); }

/* One of them is refused. With `absent`, that member joins at once, and the others before they
 * finish their calls. */
static void burst(player *p, const step *at, int absent) {
  sum sums[BURST];
  pdv_request *requests[BURST] = {0};
  latch done = 0;
  int started = 0;
  int refuser = (at->culprit + 1) % p->size;
  int first = (int)draw(&p->own_seed, BURST);
  for (int i = 0; p->rank != absent && i < BURST; i++) {
    int index = (first + i) % BURST;
    pdv_buffer buffer = fill(&sums[index], at, index, p->rank);
    bool is_refused = !index && p->rank == refuser;
    if (is_refused) buffer.count = -1;
    REQUIRE_ERROR(pdv_start_buffers(p->s, (char[]){(char)('a' + index), 0}, NULL, &buffer, 1,
                                    &requests[index]),
                  is_refused ? PDV_INVALID_ARGUMENT : PDV_OK);
    if (!requests[index] || draw(&p->own_seed, 2)) continue;
    REQUIRE_OK(pdv_request_on_done(requests[index], count_call, &done));
    started++;
  }
  if (absent >= 0) pdv_join(p->s);
  for (int index = 0; index < BURST; index++) {
    if (!requests[index]) continue;
    REQUIRE_ERROR(pdv_request_finish(requests[index], NULL), index ? PDV_OK : PDV_INVALID_ARGUMENT);
    if (index) require_sum(&sums[index], at, index, p->size, absent);
  }
  REQUIRE(done == started);
}

/* The culprit gives up about when the others come. */
static pdv_code hurry(player *p, const step *at) {
  sum it;
  pdv_buffer buffer = fill(&it, at, 1, p->rank);
  pdv_scope *s = pdv_scope_nest(p->s);
  if (p->rank == at->culprit)
    pdv_scope_set_deadline(s, 1e-4 * (double)(1 + at->seed % 20));
  else
    nap(1e-4 * (double)draw(&p->own_seed, 20));
  pdv_error *error = pdv_collect_buffers(s, NULL, &buffer, 1);
  REQUIRE_OK(pdv_scope_close(s));
  if (!error) require_sum(&it, at, 1, p->size, -1);
  pdv_code code = pdv_error_code(error);
  REQUIRE_ERROR(error, error ? PDV_DEADLINE_EXCEEDED : PDV_OK);
  return code;
}

static void ring(pdv_scope *s, int r, const step *at) {
  char wanted[16];
  int from = (r + script.replicas - 1) % script.replicas;
  snprintf(wanted, sizeof wanted, "%d", (int)(at->seed % 1000) + from);
  pdv_send(s, number(s, (int)(at->seed % 1000) + r), (r + 1) % script.replicas, "ring");
  REQUIRE_TENSOR(pdv_recv(s, PDV_FLOAT32, from, "ring"), wanted);
}

static void take_step(player *p, step *at) {
  bool is_culprit = p->rank == at->culprit;
  pdv_scope *s = p->s;
  sum it;
  pdv_buffer buffer = fill(&it, at, 1, p->rank);
  buffer.count -= is_culprit;
  switch (at->action) {
  case TRIAL: require_trial(s, &at->trial, p->rank, (form)(at->seed % FORMS)); break;
  case BURST_OF_NAMES: burst(p, at, -1); break;
  case BURST_WITH_JOIN: burst(p, at, at->culprit); break;
  case MISMATCH:
    REQUIRE_ERROR(pdv_collect_buffers(s, NULL, &buffer, 1), PDV_FAILED_PRECONDITION, "has shape");
    break;
  case HASTE: at->outcomes[p->rank] = hurry(p, at); break;
  case RING: ring(s, p->rank, at); break;
  default:
    REQUIRE_FAILS(
        s,
        (is_culprit ? pdv_scope_fail(s, injected()) : NULL,
         at->action == REFUSAL ? pdv_allgather(s, pdv_arange(s, PDV_INT32, 0, 2, 1)) : pdv_join(s)),
        PDV_DATA_LOSS, "injected");
  }
}

static void play_run(pdv_scope *s, void *run) {
  int r = pdv_scope_replica(s);
  int index = *(int *)run;
  player p = {.own_seed = script.steps[index][0].seed + r};
  for (int i = 0; i < STEPS; i++) {
    step *at = &script.steps[index][i];
    if (index == 1 && i == STEPS / 2) {
      pdv_barrier(s);
      if (r != script.leaver) REQUIRE_FAILS(s, pdv_join(s), PDV_FAILED_PRECONDITION, "returned");
      return;
    }
    p.s = pdv_scope_nest(s);
    if (at->is_in_group) pdv_scope_set_group(p.s, groups[process_of(r)->rank]);
    p.rank = pdv_scope_rank(p.s);
    p.size = pdv_scope_group_size(p.s);
    if (!draw(&p.own_seed, 8)) nap(3e-4);
    if (p.rank >= 0) take_step(&p, at);
    REQUIRE_OK(pdv_scope_close(p.s));
  }
}

/* Ops on the device itself or a wrapper, sync or async, of which one process refuses some. */
static void play_ops(process *p, pdv_device *wrapper, pdv_executor *executor, uint64_t seed) {
  pdv_scope *scopes[OPS];
  pdv_tensor *sums[OPS];
  bool is_refused[OPS];
  for (int i = 0; i < OPS; i++) {
    pdv_scope *s = scopes[i] = pdv_scope_open(draw(&seed, 2) ? wrapper : p->device);
    pdv_tensor *x = pdv_full(s, PDV_INT32, 1, &(int64_t){draw(&seed, 2) ? 1 : LONGEST}, i);
    if (draw(&seed, 3)) pdv_scope_set_executor(s, executor);
    int refuser = (int)draw(&seed, 4 * (int64_t)pdv_cluster_size(p->cluster));
    is_refused[i] = refuser < pdv_cluster_size(p->cluster);
    if (refuser == p->rank) pdv_scope_fail(s, injected());
    sums[i] = pdv_allreduce(s, x, PDV_SUM);
  }
  for (int i = 0; i < OPS; i++) {
    REQUIRE_ERROR(pdv_tensor_wait(sums[i], NULL), is_refused[i] ? PDV_DATA_LOSS : PDV_OK);
    pdv_scope *s = pdv_scope_open(p->device);
    pdv_tensor *leaf = is_refused[i] ? NULL : sums[i];
    while (leaf && pdv_device_component_count(pdv_tensor_device(leaf)))
      leaf = pdv_unpack(s, leaf, 0);
    char wanted[8];
    snprintf(wanted, sizeof wanted, "%d", i * script.replicas);
    if (leaf) pdv_scope_set_device(s, pdv_tensor_device(leaf));
    if (leaf) REQUIRE_TENSOR(pdv_min(s, leaf, 0, NULL, false), wanted);
    REQUIRE_OK(pdv_scope_close(s));
    pdv_error_release(pdv_scope_close(scopes[i]));
  }
  pdv_error_release(pdv_executor_wait(executor, NULL));
}

static void play(process *p) {
  pdv_device *wrapper = NULL;
  pdv_executor *executor = NULL;
  REQUIRE_OK(pdv_fault_device_create(p->device, &wrapper));
  REQUIRE_OK(pdv_executor_create(p->context, NULL, &executor));
  for (int run = 0; run < RUNS; run++) {
    int *group = &groups[p->rank];
    *group = 0;
    if (script.member_count < script.replicas)
      REQUIRE_OK(pdv_group_create(p->device, script.members, script.member_count, group));
    REQUIRE_OK(pdv_parallel_run(run == 2 ? wrapper : p->device, play_run, &run, NULL));
    if (*group) REQUIRE_OK(pdv_group_remove(p->device, *group));
    play_ops(p, wrapper, executor, script.steps[run][0].seed);
  }
  REQUIRE_OK(pdv_executor_close(executor));
}

static void draw_step(step *at, uint64_t *seed) {
  at->seed = (uint64_t)draw(seed, INT32_MAX);
  at->action = draw(seed, 3) ? (action)draw(seed, ACTIONS) : TRIAL;
  at->is_in_group = at->action != RING && !draw(seed, 3);
  int size = at->is_in_group ? script.member_count : script.replicas;
  at->culprit = (int)draw(seed, size);
  if (at->action != TRIAL) return;
  at->trial = draw_trial(at->seed, size, true);
  fill_trial(&at->trial);
  if (at->is_in_group && at->trial.how.kind == PDV_BROADCAST)
    at->trial.how.root = script.members[at->trial.how.root];
}

static void draw_script(uint64_t seed) {
  memset(&script, 0, sizeof script);
  script.replicas = 2 + (int)draw(&seed, REPLICAS - 1);
  int processes = 2 + (int)draw(&seed, script.replicas < 4 ? script.replicas - 1 : 3);
  int turn = (int)draw(&seed, script.replicas);
  for (int i = 0; i < script.replicas; i++)
    script.layout[(i + turn) % script.replicas] =
        (char)('0' + (i < processes ? i : draw(&seed, processes)));
  for (int r = 0; r < script.replicas; r++)
    if (draw(&seed, 2) || script.member_count + script.replicas - r <= 2)
      script.members[script.member_count++] = r;
  script.leaver = (int)draw(&seed, script.replicas);
  for (int i = 0; i < RUNS * STEPS; i++) draw_step(&script.steps[i / STEPS][i % STEPS], &seed);
  setup.job.options.chunk_bytes = draw(&seed, 3) ? 0 : 4096;
  setup.context.collective_seconds = 15;
}

TEST(random_scripts_have_one_outcome_everywhere) {
  const char *asked = getenv("PARDEV_STRESS_JOBS"); /* NOLINT(concurrency-mt-unsafe) */
  long jobs = asked ? strtol(asked, NULL, 10) : trials_to_run(18);
  for (long job = 1; job <= jobs; job++) {
    draw_script((uint64_t)job);
    snprintf(situation, sizeof situation, "job %ld, layout %s", job, script.layout);
    in_processes(script.layout, play);
    for (int i = 0; i < RUNS * STEPS; i++) {
      step *at = &script.steps[i / STEPS][i % STEPS];
      for (int rank = 1; rank < (at->is_in_group ? script.member_count : script.replicas); rank++)
        assert_int_equal(at->outcomes[rank], at->outcomes[0]);
      if (at->action == TRIAL) free_trial(&at->trial);
    }
  }
}
