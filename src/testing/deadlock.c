#include "testing/deadlock.h"

#include "collective/patience.h"
#include "runtime/device.h"
#include "runtime/executor.h"

#include "base/error.h"

pdvi_thread_name pdvi_name_thread(const pdv_executor *executor) {
  pdvi_thread_name name;
  pdvi_text text = pdvi_text_in(name.text, sizeof name.text);
  if (executor && executor->serves)
    pdvi_text_add(&text, "the thread of %s", executor->serves->short_name.text);
  else
    pdvi_text_add(&text, "%s", executor ? "an executor's thread" : "the test's thread");
  return name;
}

static bool waits_for_replicas(const pdvi_sleeper *sleeper) {
  return sleeper->waiter && sleeper->waiter->patience;
}

static bool waits_inside_work(const pdvi_sleeper *sleeper) {
  return sleeper->executor && sleeper->waiter && !sleeper->waiter->patience &&
         sleeper->waiter->address != &sleeper->executor->bell;
}

pdv_error *pdvi_deadlock_error(const pdvi_sleeper *sleepers) {
  char waits[2048];
  pdvi_text text = pdvi_text_in(waits, sizeof waits);
  int blamed = -1;
  for (const pdvi_sleeper *at = sleepers; at; at = at->next) {
    if (!waits_for_replicas(at) && !waits_inside_work(at)) continue;
    if (text.length) pdvi_text_add(&text, "; ");
    if (waits_for_replicas(at)) {
      int awaited = pdvi_patience_describe(at->waiter->patience, &text);
      if (awaited >= 0 && (blamed < 0 || awaited < blamed)) blamed = awaited;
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
