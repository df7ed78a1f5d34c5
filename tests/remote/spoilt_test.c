/* Whichever message is cut, a run ends with the right value or an error that says so. */
#include "cluster/state.h"
#include "graph/functions.h"
#include "remote/workers.h"

static struct {
  atomic_int countdown;
  bool by_half;
} cut;

static void cut_message(loopback_message *message, void *arg UNUSED) {
  if (message->tag != PDVI_FRAME_TAG || message->bytes <= PDVI_HEAD_BYTES ||
      message->data[PDVI_HEAD_BYTES - 1] != PDVI_TOPIC_REMOTE || --cut.countdown)
    return;
  int32_t bytes = (int32_t)message->bytes - PDVI_HEAD_BYTES;
  bytes = cut.by_half ? bytes / 2 : bytes - 1;
  memcpy(message->data, &bytes, sizeof bytes);
  message->bytes = PDVI_HEAD_BYTES + (size_t)bytes;
}

/* It uses every kind of message but a refusal and a cancellation. */
static pdv_error *scenario(void) {
  pdv_device *parallel = NULL;
  pdv_error *error = pdv_remote_connect(rig.context, workers.cluster, NULL);
  if (!error) error = pdv_parallel_create(rig.context, "/job:worker", NULL, &parallel);
  if (error) return error;
  DEFINE("f", pdv_allreduce(r, times(r, x, 2), PDV_SUM));
  pdv_scope *s = pdv_scope_open(parallel);
  pdv_tensor *sum = pdv_unpack(s, call(s, "f", LIST(floats(s, "3"))), 1);
  pdv_scope_set_executor(s, rig_executor());
  fail_on(s, floats(s, "1"), REPLICA(0));
  error = pdv_executor_wait(rig_executor(), NULL);
  if (strstr(pdv_error_message(error), "injected")) {
    pdv_error_release(error);
    error = NULL;
  }
  pdv_scope_fail(s, error);
  pdv_scope_fail(s, pdv_remote_update(rig.context, (int[]){0}, 1));
  pdv_scope_fail(
      s, pdv_remote_describe(rig.context, 0, &(pdv_worker_info){.size = sizeof(pdv_worker_info)}));
  float value = 0;
  if (!pdv_scope_fail(s, pdv_tensor_read(sum, &value, sizeof value))) assert_true(value == 12);
  return pdv_scope_close(s);
}

TEST(no_cut_message_does_harm) {
  int failures = 0;
  for (int position = 1; cut.countdown <= 0; position++) {
    cut.countdown = position;
    cut.by_half = position % 2;
    workers.job.tamper = cut_message;
    workers.may_fail = true;
    start_workers(1);
    pdv_error *error = scenario();
    failures += error != NULL;
    if (error) EXPECT_ERROR(error, PDV_DATA_LOSS, "malformed");
    rig_tear_down();
    rig_set_up();
  }
  assert_true(failures > 20);
}
