#include "testing/deadlock.h"

#include "base/error.h"
#include "collective/patience.h"
#include "runtime/device.h"
#include "runtime/executor.h"

pdvi_thread_name pdvi_name_thread(const pdv_executor *executor) {
  pdvi_thread_name name;
  pdvi_text text = pdvi_text_in(name.text, sizeof name.text);
  if (executor && executor->serves)
    pdvi_text_add(&text, "the thread of %s", executor->serves->short_name.text);
  else
    pdvi_text_add(&text, "%s", executor ? "an executor's thread" : "the test's thread");
  return name;
}

/* Not an idle thread, nor the test's while it only waits for work of the others. */
static bool is_worth_naming(const pdvi_sleeper *sleeper) {
  const pdvi_waiter *waiter = sleeper->waiter;
  return waiter && (waiter->patience || waiter->awaited ||
                    (sleeper->executor && waiter->address != &sleeper->executor->bell));
}

pdv_error *pdvi_deadlock_error(const pdvi_sleeper *sleepers) {
  char waits[2048];
  pdvi_text text = pdvi_text_in(waits, sizeof waits);
  int blamed = -1;
  for (const pdvi_sleeper *at = sleepers; at; at = at->next) {
    if (!is_worth_naming(at)) continue;
    if (text.length) pdvi_text_add(&text, "; ");
    if (at->waiter->patience) {
      int awaited = pdvi_patience_describe(at->waiter->patience, &text);
      if (awaited >= 0 && (blamed < 0 || awaited < blamed)) blamed = awaited;
    } else if (at->waiter->awaited) {
      pdvi_text_add(&text, "%s waits for %s", pdvi_name_thread(at->executor).text,
                    at->waiter->awaited);
    } else {
      pdvi_text_add(&text, "%s waits %s%s", pdvi_name_thread(at->executor).text,
                    at->executor->op ? "in " : "for an op to end",
                    at->executor->op ? at->executor->op : "");
    }
  }
  return pdvi_error_located(PDV_ABORTED, blamed, "deadlock: %s",
                            text.length ? waits
                                        : "the test waits for an op that no thread is running");
}
