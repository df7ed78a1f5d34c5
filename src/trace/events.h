/* Events for the user's hook. */
#ifndef PDVI_TRACE_EVENTS_H
#define PDVI_TRACE_EVENTS_H

#include <stdatomic.h>

#include <pardev/context.h>

typedef struct pdvi_events {
  pdv_event_fn *hook;
  void *arg;
  unsigned kinds; /* one bit each */
  atomic_bool closed;
  atomic_int in_hook;
} pdvi_events;

void pdvi_events_init(pdvi_events *events, const pdv_context_options *options);

/* Returns once no other thread is in the hook, which is never called again. */
void pdvi_events_close(pdvi_events *events);

static inline bool pdvi_events_wanted(const pdvi_events *events, pdv_event_kind kind) {
  return events->kinds >> kind & 1U;
}

/* Fills in the event's size, message and missing strings, and sends it if it is wanted. */
void pdvi_events_send(pdvi_events *events, pdv_event event, const char *format, ...)
    __attribute__((format(printf, 3, 4), cold));

#endif
