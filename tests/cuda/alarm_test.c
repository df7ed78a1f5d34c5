/* Bad data on a GPU: whom it stops, who is told, and what works afterwards. */
#include "cuda/gpus.h"
#include "cuda/stream.h"

static pdv_tensor *pick(pdv_scope *s, const char *indices) {
  return pdv_gather(s, floats(s, "[10, 20]"), typed(s, PDV_INT64, indices), 0);
}

static pdv_error *read_error(pdv_tensor *x) {
  return pdv_tensor_read(x, &(float){0}, sizeof(float));
}

#define EXPECT_BAD_INDEX(error, device) \
  EXPECT_ERROR(error, PDV_INVALID_ARGUMENT, "gather on " device, "7")

TEST_IN_BOTH_MODES(the_next_read_reports_it_once_and_updates_stop_until_then) {
  pdv_scope *s = open_gpus(1);
  pdv_tensor *v = pdv_variable(s, floats(s, "[0]"));
  pdv_tensor *earlier = pick(s, "[1]");
  pdv_assign_add(s, v, earlier);
  pdv_tensor *bad = pick(s, "[7]");
  pdv_assign_add(s, v, earlier);
  EXPECT_OK(pdv_executor_flush(rig_executor(), NULL));
  EXPECT_TENSOR(earlier, "[20]");
  EXPECT_BAD_INDEX(read_error(bad), "GPU:0");
  EXPECT_TENSOR(v, "[20]");

  pdv_assign_add(s, v, pick(s, "[0]"));
  EXPECT_TENSOR(pdv_read(s, v), "[30]");
  EXPECT_BAD_INDEX(read_error(pick(s, "[7]")), "GPU:0");
}

TEST(the_executors_wait_reports_it_and_a_flush_does_not) {
  open_gpus(1);
  pick(async_scope_on(gpu(0)), "[7]");
  EXPECT_OK(pdv_executor_flush(rig_executor(), NULL));
  EXPECT_BAD_INDEX(pdv_executor_wait(rig_executor(), NULL), "GPU:0");
  EXPECT_OK(pdv_executor_wait(rig_executor(), NULL));
}

TEST(emptying_the_caches_does_not_lose_it) {
  open_gpus(1);
  pdv_scope *s = pdv_scope_open(gpu(0));
  pdv_tensor *bad = pdv_tensor_retain(pick(s, "[7]"));
  EXPECT_OK(pdv_scope_close(s));
  pdv_context_clear_caches(rig.context);
  EXPECT_OK(close_context());
  EXPECT_BAD_INDEX(read_error(bad), "GPU:0");
  pdv_tensor_release(bad);
}

TEST(an_update_that_is_queued_elsewhere_stays_stopped_once_it_is_cleared) {
  pdv_scope *s = open_gpus(1);
  pdv_scope *other = sync_scope_on(gpu(0));
  pdv_tensor *v = pdv_variable(other, floats(other, "[1]"));
  pdv_tensor *bad = pick(s, "[7]");
  pdv_assign_add(other, v, pdv_add(other, bad, floats(other, "[5]")));
  EXPECT_BAD_INDEX(read_error(bad), "GPU:0");
  EXPECT_TENSOR(pick(s, "[0]"), "[10]");
  EXPECT_TENSOR(v, "[1]");
}

TEST(it_follows_its_data_to_other_gpus_and_stops_their_updates) {
  pdv_scope *s = open_gpus(3);
  pdv_scope *middle = sync_scope_on(gpu(1));
  pdv_scope *far = sync_scope_on(gpu(2));
  pdv_tensor *v = pdv_variable(far, floats(far, "[1]"));
  pdv_assign_add(far, v, pdv_abs(middle, pick(s, "[7]")));
  assert_int_equal(count_on_gpus(PDV_COUNT_HOST_WAITS), 0);
  EXPECT_BAD_INDEX(read_error(v), "GPU:0");
  EXPECT_TENSOR(v, "[1]");
  pdv_assign_add(far, v, pdv_abs(middle, pick(s, "[0]")));
  EXPECT_TENSOR(v, "[11]");
}

/* It lets the GPU raise the alarm, and does not ask for it. */
static pdv_error *wait_for_stream(void *arg UNUSED, void *queue, const pdv_array *array UNUSED) {
  const pdvi_stream *stream = queue;
  return pdvi_gpu_await_stream(stream->gpu, stream->handle);
}

TEST(data_from_before_it_stops_nothing_elsewhere) {
  pdv_scope *s = open_gpus(2);
  pdv_scope *other = sync_scope_on(gpu(1));
  pdv_tensor *v = pdv_variable(other, floats(other, "[1]"));
  pdv_tensor *good = pick(s, "[0]");
  pdv_tensor *bad = pick(s, "[7]");
  EXPECT_OK(pdv_read_queued(s, bad, wait_for_stream, NULL));
  pdv_assign_add(other, v, good);
  EXPECT_TENSOR(v, "[11]");
  EXPECT_BAD_INDEX(read_error(bad), "GPU:0");
}

TEST(once_reported_it_does_not_spread_from_a_stream_that_has_been_idle_since) {
  pdv_scope *s = open_gpus(2);
  pdv_scope *other = sync_scope_on(gpu(1));
  pdv_tensor *v = pdv_variable(other, floats(other, "[1]"));
  pdv_tensor *bad = pick(s, "[7]");
  pdv_tensor *later = pick(s, "[0]");
  EXPECT_BAD_INDEX(read_error(bad), "GPU:0");
  pdv_assign_add(other, v, later);
  EXPECT_TENSOR(v, "[11]");
}

TEST(a_stream_that_has_yet_to_inherit_it_is_cleared_too) {
  pdv_scope *s = open_gpus(2);
  pdv_scope *other = sync_scope_on(gpu(1));
  pdv_tensor *v = pdv_variable(other, floats(other, "[1]"));
  pdv_tensor *one = floats(other, "[1]");
  pdv_tensor *bad = pick(s, "[7]");
  pdv_assign_add(other, v, bad);
  EXPECT_BAD_INDEX(read_error(bad), "GPU:0");
  pdv_assign_add(other, v, one);
  EXPECT_TENSOR(v, "[2]");
}

TEST(reporting_one_does_not_clear_another) {
  pdv_scope *s = open_gpus(2);
  pdv_scope *other = sync_scope_on(gpu(1));
  pdv_tensor *v = pdv_variable(other, floats(other, "[1]"));
  pick(other, "[7]");
  EXPECT_BAD_INDEX(read_error(pick(s, "[7]")), "GPU:0");
  pdv_assign_add(other, v, floats(other, "[1]"));
  EXPECT_BAD_INDEX(read_error(v), "GPU:1");
  EXPECT_TENSOR(v, "[1]");
}

TEST(a_message_stays_text) {
  pdv_scope *s = open_gpus(1);
  pdv_assert(s, typed(s, PDV_BOOL, "0"), "100%s {} \"quoted\"");
  EXPECT_ERROR(read_error(pdv_neg(s, floats(s, "1"))), PDV_INVALID_ARGUMENT, "100%s {} \"quoted\"");
}

TEST(one_that_is_still_queued_when_another_is_reported_spreads_too) {
  pdv_scope *s = open_gpus(3);
  pdv_scope *other = sync_scope_on(gpu(1));
  pdv_scope *far = sync_scope_on(gpu(2));
  pdv_tensor *v = pdv_variable(far, floats(far, "[1]"));
  pick(other, "[0]"); /* A stream's first use pins memory, which lets every GPU catch up. */
  pdv_tensor *queued = pick(s, "[7]");
  EXPECT_BAD_INDEX(read_error(pick(other, "[7]")), "GPU:1");
  pdv_assign_add(far, v, queued);
  EXPECT_BAD_INDEX(read_error(v), "GPU:0");
  EXPECT_TENSOR(v, "[1]");
}
