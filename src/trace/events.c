#include "trace/events.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/wait.h"

void pdvi_events_init(pdvi_events *events, const pdv_context_options *options) {
  unsigned kinds = 1U << PDV_EVENT_COPY | 1U << PDV_EVENT_STALL;
  if (options->log_placement) kinds |= 1U << PDV_EVENT_PLACEMENT;
  if (options->log_memory) kinds |= 1U << PDV_EVENT_ALLOCATE | 1U << PDV_EVENT_FREE;
  *events = (pdvi_events){
      .hook = options->hook, .arg = options->hook_arg, .kinds = options->hook ? kinds : 0};
}

void pdvi_events_close(pdvi_events *events) {
  atomic_store(&events->closed, true);
  pdvi_waiter waiter = pdvi_waiter_at(&events->in_hook, true);
  while (atomic_load(&events->in_hook)) pdvi_waiter_pause(&waiter, PDVI_NEVER);
}

void pdvi_events_send(pdvi_events *events, pdv_event event, const char *format, ...) {
  if (!pdvi_events_wanted(events, event.kind)) return;
  char message[512];
  va_list args;
  va_start(args, format);
  (void)vsnprintf(message, sizeof message, format, args);
  va_end(args);
  event.size = sizeof event;
  event.message = message;
  if (!event.op) event.op = "";
  if (!event.name) event.name = "";
  if (!event.device) event.device = "";

  /* Counting in before the test means that a closer either is seen here or sees the count. */
  atomic_fetch_add(&events->in_hook, 1);
  if (!atomic_load(&events->closed)) events->hook(events->arg, &event);
  if (atomic_fetch_sub(&events->in_hook, 1) == 1) pdvi_wake(&events->in_hook);
}
