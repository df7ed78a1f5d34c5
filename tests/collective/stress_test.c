/* One seeded script of calls in all forms, on two groups, with faults, messages and delays between
 * them. Every replica follows the same script, so each knows what must come of each step. */
#include "collective/forms.h"
#include "support/mock_device.h"

enum { REPLICAS = 5, STEPS = 150 };

static trial trials[STEPS];
static int subset;
static uint64_t seed;

static void suffer_a_fault(pdv_scope *s, int rank, uint64_t *script) {
  static const pdv_code codes[] = {PDV_DATA_LOSS, PDV_CANCELLED, PDV_FAILED_PRECONDITION,
                                   PDV_INVALID_ARGUMENT};
  int64_t fault = draw(script, COUNT_OF(codes));
  bool is_odd = rank == draw(script, pdv_scope_group_size(s));
  float x[100] = {0};
  pdv_buffer buffer = {PDV_FLOAT32, 1 + draw(script, 99), x, x, 0};
  pdv_scope *inner = pdv_scope_nest(s);
  if (is_odd && fault == 0) pdv_scope_fail(inner, injected());
  if (is_odd && fault == 1) pdv_scope_cancel(inner);
  if (is_odd && fault == 2) buffer.count++;
  if (is_odd && fault == 3) buffer.in = NULL;
  REQUIRE_ERROR(draw(script, 2) ? call_by_name(inner, "trial", NULL, &buffer, 1)
                                : pdv_collect_buffers(inner, NULL, &buffer, 1),
                codes[fault]);
  pdv_error_release(pdv_scope_close(inner));
}

static void follow_the_script(pdv_scope *s, int r) {
  uint64_t own = seed * REPLICAS + r;
  for (int step = 0; step < STEPS; step++) {
    uint64_t script = seed * STEPS + step;
    if (!draw(&own, 20)) nap(1e-3);
    pdv_send(s, number(s, step), (r + 1) % REPLICAS, "ring");
    pdv_scope_set_group(s, trials[step].replicas == REPLICAS ? 0 : subset);
    int rank = pdv_scope_rank(s);
    if (rank >= 0 && !draw(&script, 3)) suffer_a_fault(s, rank, &script);
    if (rank >= 0) require_trial(s, &trials[step], rank, (form)draw(&script, FORMS));
    if (step >= 3)
      REQUIRE(value_of(pdv_recv(s, PDV_FLOAT32, (r + REPLICAS - 1) % REPLICAS, "ring")) ==
              step - 3);
  }
}

TEST(a_mix_of_everything_stays_in_step) {
  open_context(3);
  add_mock("MOCK");
  rerunner_over(cpu(2));
  parallel_over("cpu:0-1");
  rig.parallel = parallel_over("PARALLEL:0,MOCK:0,RERUN:0,cpu:0");
  subset = GROUP(0, 1, 2);
  for (int step = 0; step < STEPS; step++) {
    trials[step] = draw_trial(77000 + step, step % 3 ? REPLICAS : 3, true);
    fill_trial(&trials[step]);
  }
  for (seed = 0; seed < 4; seed++)
    EXPECT_OK((seed % 2 ? attach_to : run_on)(rig.parallel, follow_the_script));
  for (int step = 0; step < STEPS; step++) free_trial(&trials[step]);
}
