/* Tensors, queues and fences that are given up while queued work still needs them. */
#include "contract.h"

#define EARLY_FREE "an early free: `free_after` lets the memory go before its fences have passed"

enum { OVERWRITERS = 4 };

/* Takes whatever memory of the usual size is free, on a queue that nothing holds back, and fills
 * it. `victim` is read in between, so that work which writes to freed memory shows too. */
static void overwrite_then_expect(pdv_scope *s, const trial *t, pdv_tensor *victim, pattern p,
                                  double factor, const char *what) {
  lane thief = open_lane(t->device);
  pdv_tensor *taken[OVERWRITERS];
  for (int i = 0; i < OVERWRITERS; i++)
    taken[i] = upload_settled(thief.scope, pattern_of(t, USUAL_COUNT, 100 + i));
  expect(s, victim, p, factor, what);
  for (int i = 0; i < OVERWRITERS; i++)
    expect(s, taken[i], pattern_of(t, USUAL_COUNT, 100 + i), 1, "a tensor in new memory");
  close_lane(s, thief);
}

/* A queue that is in use drops its spare memory before its next op. */
static void flush_cache(pdv_scope *s, const trial *t) {
  pdv_context_clear_caches(t->context);
  pdv_full(s, PDV_FLOAT32, 0, NULL, 0);
}

/* With the cache empty at first, the input's memory is what the next tensor gets. */
static void reuse_input(pdv_scope *s, const trial *t, pdv_scope *reader) {
  flush_cache(s, t);
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  pdv_tensor *x = upload_settled(s, p);
  pdv_tensor *y = late(reader, t, x);
  pdv_scope_drop(s, x);
  upload_settled(s, pattern_of(t, USUAL_COUNT, 1));
  expect(s, y, p, 1, "the result of an op whose input's memory was used again");
}

static void input_reused_by_its_queue(pdv_scope *s, const trial *t) { reuse_input(s, t, s); }

static void input_reused_under_another_queue(pdv_scope *s, const trial *t) {
  lane reader = open_lane(t->device);
  reuse_input(s, t, reader.scope);
  close_lane(s, reader);
}

static void input_freed(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  pdv_tensor *x = upload_settled(s, p);
  pdv_tensor *y = late(s, t, x);
  pdv_scope_drop(s, x);
  flush_cache(s, t);
  overwrite_then_expect(s, t, y, p, 1, "the result of an op whose input was freed");
}

static void input_freed_under_two_readers(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  lane slow = open_lane(t->device);
  pdv_tensor *x = upload_settled(s, p);
  pdv_tensor *y = late(slow.scope, t, x);
  expect(s, pdv_neg(s, x), p, -1, "the quick reader's result");
  pdv_scope_drop(s, x);
  flush_cache(s, t);
  overwrite_then_expect(s, t, y, p, 1, "the slow reader's result, after its input was freed");
  close_lane(s, slow);
}

static void output_freed(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  pdv_tensor *x = upload_settled(s, p);
  pdv_tensor *unread = late(s, t, x);
  pdv_tensor *after = pdv_neg(s, x);
  pdv_scope_drop(s, unread);
  flush_cache(s, t);
  overwrite_then_expect(s, t, after, p, -1, "the result behind one that was freed unread");
}

static void variable_freed(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  pdv_tensor *x = upload_settled(s, p);
  pdv_tensor *variable = pdv_variable(s, x);
  pdv_assign_add(s, variable, late(s, t, x));
  pdv_tensor *y = pdv_neg(s, variable);
  pdv_scope_drop(s, variable);
  flush_cache(s, t);
  overwrite_then_expect(s, t, y, p, -2, "the result of an op whose variable was freed");
}

static void queue_closed(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  lane brief = open_async_lane(s, t);
  pdv_tensor *y = pdv_tensor_retain(late(brief.scope, t, upload(brief.scope, p)));
  close_lane(s, brief);
  overwrite_then_expect(s, t, pdv_neg(s, y), p, -1, "what was made of a closed queue's result");
  pdv_tensor_release(y);
}

const contract free_contracts[] = {
    {"input-reused-by-its-queue", input_reused_by_its_queue,
     .suspect = "`copy` from the host writes at once, and not in its queue's order"},
    {"input-reused-under-another-queue", input_reused_under_another_queue,
     .suspect = "`wait_fence` does not hold back copies, or does nothing when `reads` is false"},
    {"input-freed", input_freed, .suspect = EARLY_FREE},
    {"input-freed-under-two-readers", input_freed_under_two_readers,
     .suspect = EARLY_FREE ", or heeds only one of them"},
    {"output-freed", output_freed, .suspect = EARLY_FREE},
    {"variable-freed", variable_freed, .suspect = EARLY_FREE},
    {"queue-closed", queue_closed,
     .suspect = "a fence or some memory does not outlive its queue's `close_queue`"},
    {0},
};
