#include "cuda/alarm.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "cuda/alarm_kernel.h"
#include "cuda/memory.h"

typedef struct message {
  uint64_t origin; /* the ticket that raised it first, which tells its copies from other alarms */
  uint8_t code;
  uint8_t value_at; /* in the text; NO_VALUE leaves it out */
  char text[PDV_CUDA_ALARM_WORDS * sizeof(uint64_t) - 10];
} message;
_Static_assert(sizeof(message) == PDV_CUDA_ALARM_WORDS * sizeof(uint64_t), "it fills the words");

enum { NO_VALUE = UINT8_MAX, REPORTS_PER_BATCH = 64 };

/* Pinned, and kept until the machine stops: a kernel may read one after its stream has closed. By
 * then it may be another stream's, whose tickets are all later. */
typedef struct pdvi_report {
  /* Clearing turns to the other page, since another stream may have yet to inherit this one. */
  _Atomic uint64_t pages[2][PDVI_REPORT_MESSAGE + PDV_CUDA_ALARM_WORDS];
  atomic_bool page;
  struct pdvi_report *next; /* while it is spare */
} pdvi_report;

typedef struct pdvi_report_batch {
  struct pdvi_report_batch *next;
  pdvi_report reports[REPORTS_PER_BATCH];
} pdvi_report_batch;

typedef struct pdvi_watch {
  pdvi_refs refs; /* the stream's and its fences' */
  pdvi_machine *machine;
  pdvi_report *report;
  atomic_uint_fast64_t harmless_until; /* a ticket, up to which nothing is left to inherit */
  atomic_uint_fast64_t cleared_of;     /* the machine's report_count when it was last cleared */

  /* The stream's own. */
  uint64_t ticket; /* the latest */
  pdvi_inheritance pending;
  uint32_t source_count;
} pdvi_watch;

static _Atomic uint64_t *words_of(pdvi_report *report) {
  return report->pages[atomic_load(&report->page)];
}

static void give_report(pdvi_machine *machine, pdvi_report *report) {
  pthread_mutex_lock(&machine->report_lock);
  report->next = machine->spare_reports;
  machine->spare_reports = report;
  pthread_mutex_unlock(&machine->report_lock);
}

static pdv_error *take_report(pdvi_stream *stream, pdvi_report **out_report) {
  pdvi_gpu *gpu = stream->gpu;
  pdvi_machine *machine = gpu->machine;
  pthread_mutex_lock(&machine->report_lock);
  *out_report = machine->spare_reports;
  if (*out_report) machine->spare_reports = (*out_report)->next;
  pthread_mutex_unlock(&machine->report_lock);
  if (*out_report) return NULL;

  void *memory = NULL;
  atomic_fetch_add(&stream->device->allocations, 1);
  pdv_error *error = pdvi_pinned_allocate(gpu, sizeof(pdvi_report_batch), &memory);
  if (error) return error;
  pdvi_report_batch *batch = memset(memory, 0, sizeof *batch);
  pthread_mutex_lock(&gpu->lock);
  batch->next = gpu->report_batches;
  gpu->report_batches = batch;
  pthread_mutex_unlock(&gpu->lock);
  for (int i = 1; i < REPORTS_PER_BATCH; i++) give_report(machine, &batch->reports[i]);
  *out_report = &batch->reports[0];
  return NULL;
}

void pdvi_reports_free(pdvi_gpu *gpu) {
  for (pdvi_report_batch *batch; (batch = gpu->report_batches); pdvi_pinned_free(batch))
    gpu->report_batches = batch->next;
}

static void release_watch(pdvi_watch *watch) {
  if (!watch || !pdvi_unref(&watch->refs)) return;
  if (watch->report) give_report(watch->machine, watch->report);
  pdvi_free(watch);
}

void pdvi_watch_close(pdvi_stream *stream) {
  if (stream->watch) pdvi_stream_free(stream, stream->watch->pending.raised);
  release_watch(stream->watch);
  stream->watch = NULL;
}

/* No kernel can be about to write the report. */
static pdv_error *clear(pdvi_stream *stream) {
  pdvi_watch *watch = stream->watch;
  pdv_error *error = PDVI_CUDA(stream->gpu, cuMemsetD8Async, pdvi_address(watch->pending.raised), 0,
                               sizeof(uint32_t), stream->handle);
  if (error) return error;
  bool page = !atomic_load(&watch->report->page);
  atomic_store(&watch->report->pages[page][PDVI_REPORT_TICKET], 0);
  atomic_store(&watch->report->page, page);
  watch->pending.report = (volatile uint64_t *)words_of(watch->report);
  return NULL;
}

static pdv_error *open_watch(pdvi_stream *stream) {
  if (stream->watch) return NULL;
  pdvi_machine *machine = stream->gpu->machine;
  pdvi_watch *watch = stream->watch = pdvi_allocate(sizeof *watch);
  if (!watch) return pdvi_out_of_memory();
  *watch = (pdvi_watch){.refs = 1, .machine = machine, .cleared_of = machine->report_count};
  void *raised = NULL;
  pdv_error *error = take_report(stream, &watch->report);
  if (!error) error = pdvi_stream_allocate(stream, sizeof(uint32_t), &raised);
  watch->pending.raised = raised;
  if (!error) error = clear(stream);
  if (error) pdvi_watch_close(stream);
  return error;
}

static uint64_t take_ticket(pdvi_watch *watch) {
  return watch->ticket = atomic_fetch_add(&watch->machine->tickets, 1) + 1;
}

pdv_error *pdvi_alarm_set(pdvi_stream *stream, const char *op, pdv_code code, const char *before,
                          const char *after, pdv_cuda_alarm *out_alarm) {
  pdv_error *error = open_watch(stream);
  if (error) return error;
  pdvi_watch *watch = stream->watch;
  *out_alarm = (pdv_cuda_alarm){.raised = watch->pending.raised, .report = watch->pending.report};
  if (!before) return NULL;
  message told = {.origin = take_ticket(watch), .code = (uint8_t)code};
  pdvi_text text = pdvi_text_in(told.text, sizeof told.text);
  pdvi_text_add(&text, "%s on %s: %s", op, stream->device->name, before);
  told.value_at = after ? (uint8_t)strlen(told.text) : NO_VALUE;
  if (after) pdvi_text_add(&text, "%s", after);
  out_alarm->ticket = told.origin;
  memcpy(out_alarm->message, &told, sizeof told);
  return NULL;
}

/* False unless a launch up to `ticket`, which is over, raised the alarm. */
static bool read_report(const pdvi_watch *watch, uint64_t ticket, message *out_message,
                        int64_t *out_value) {
  const _Atomic uint64_t *report = words_of(watch->report);
  uint64_t raised_by = atomic_load(&report[PDVI_REPORT_TICKET]);
  if (!raised_by || raised_by > ticket) return false;
  uint64_t words[PDV_CUDA_ALARM_WORDS];
  for (int i = 0; i < PDV_CUDA_ALARM_WORDS; i++)
    words[i] = atomic_load(&report[PDVI_REPORT_MESSAGE + i]);
  memcpy(out_message, words, sizeof words);
  out_message->text[sizeof out_message->text - 1] = '\0';
  *out_value = (int64_t)atomic_load(&report[PDVI_REPORT_VALUE]);
  /* Its stream may have cleared it meanwhile, and raised another. */
  return atomic_load(&report[PDVI_REPORT_TICKET]) == raised_by;
}

/* Whether the user has been told of it; `tells` says that they are about to be. One that has
 * dropped out of the list is told again, and then cleared. */
static bool was_reported(pdvi_machine *machine, const message *told, bool tells) {
  bool was = false;
  pthread_mutex_lock(&machine->report_lock);
  for (int i = 0; i < PDVI_REPORTS_KEPT; i++) was |= machine->reported[i] == told->origin;
  if (!was && tells)
    machine->reported[atomic_fetch_add(&machine->report_count, 1) % PDVI_REPORTS_KEPT] =
        told->origin;
  pthread_mutex_unlock(&machine->report_lock);
  return was;
}

pdv_error *pdvi_alarm_take_error(const pdvi_event *fence) {
  pdvi_watch *watch = fence->watch;
  if (!watch) return NULL;
  message told;
  int64_t value = 0;
  bool is_news = read_report(watch, fence->ticket, &told, &value) &&
                 !was_reported(watch->machine, &told, true);
  atomic_store(&watch->harmless_until, fence->ticket);
  if (!is_news) return NULL;
  if (told.value_at > strlen(told.text)) return pdvi_error_located(told.code, -1, "%s", told.text);
  return pdvi_error_located(told.code, -1, "%.*s%" PRId64 "%s", told.value_at, told.text, value,
                            told.text + told.value_at);
}

static bool may_hold_reported(const pdvi_watch *watch) {
  return atomic_load(&watch->cleared_of) != atomic_load(&watch->machine->report_count);
}

static pdv_error *launch_pending(pdvi_stream *stream) {
  pdvi_watch *watch = stream->watch;
  if (!watch->source_count) return NULL;
  watch->pending.ticket = take_ticket(watch);
  pdv_error *error = pdvi_launch(stream, pdvi_alarm_image, "inherit_alarm", 1, watch->source_count,
                                 &watch->pending);
  if (!error) watch->source_count = 0;
  return error;
}

pdv_error *pdvi_alarm_inherit(pdvi_stream *stream, pdvi_event *fence) {
  pdvi_watch *source = fence->watch;
  if (!source || fence->ticket <= atomic_load(&source->harmless_until)) return NULL;
  pdv_error *error = open_watch(stream);
  if (error) return error;
  /* An alarm that has been reported must not spread again: nothing would clear it. */
  if (may_hold_reported(source)) {
    atomic_fetch_add(&stream->device->host_waits, 1);
    pdvi_event_await(fence, PDVI_NEVER);
    message told;
    if (!read_report(source, fence->ticket, &told, &(int64_t){0}) ||
        was_reported(source->machine, &told, false)) {
      atomic_store(&source->harmless_until, fence->ticket);
      return NULL;
    }
  }
  pdvi_watch *watch = stream->watch;
  if (watch->source_count == PDVI_ALARM_SOURCES && (error = launch_pending(stream))) return error;
  watch->pending.sources[watch->source_count++] =
      (struct pdvi_alarm_source){(volatile uint64_t *)words_of(source->report), fence->ticket};
  return NULL;
}

pdv_error *pdvi_alarm_settle(pdvi_stream *stream) {
  pdvi_watch *watch = stream->watch;
  if (!watch) return NULL;
  pdv_error *error = launch_pending(stream);
  if (error || !may_hold_reported(watch)) return error;
  /* Only the GPU knows yet whether this stream inherits it. */
  uint64_t report_count = atomic_load(&watch->machine->report_count);
  atomic_fetch_add(&stream->device->host_waits, 1);
  error = pdvi_gpu_await_stream(stream->gpu, stream->handle);
  message told;
  if (!error && read_report(watch, watch->ticket, &told, &(int64_t){0}) &&
      was_reported(watch->machine, &told, false))
    error = clear(stream);
  if (!error) atomic_store(&watch->cleared_of, report_count);
  return error;
}

void pdvi_alarm_attach(const pdvi_stream *stream, pdvi_event *event) {
  pdvi_watch *watch = stream->watch;
  if (!watch || !watch->ticket) return;
  pdvi_ref(&watch->refs);
  event->watch = watch;
  event->ticket = watch->ticket;
}

void pdvi_alarm_detach(pdvi_event *fence) { release_watch(fence->watch); }
