#include "trace/program.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "trace/trace.h"

pdvi_program *pdvi_program_new(const char *kind, const char *name, int buffer_count,
                               size_t text_bytes) {
  size_t each = sizeof(pdv_planned_buffer) + sizeof(pdv_planned_buffer *);
  size_t bytes = sizeof(pdvi_program) + (size_t)buffer_count * each + text_bytes + strlen(name) + 1;
  pdvi_program *program = pdvi_allocate(bytes);
  if (!program) return NULL;
  const pdv_planned_buffer **list = (void *)(program->buffers + buffer_count);
  for (int i = 0; i < buffer_count; i++) list[i] = &program->buffers[i];
  *program = (pdvi_program){.view = {.kind = kind, .buffer_count = buffer_count, .buffers = list},
                            .refs = 1,
                            .bytes = bytes,
                            .spare_text = (char *)(list + buffer_count)};
  program->view.name = pdvi_program_keep_text(program, name);
  return program;
}

const char *pdvi_program_keep_text(pdvi_program *program, const char *text) {
  char *copy = program->spare_text;
  program->spare_text = stpcpy(copy, text) + 1;
  return copy;
}

static void release(pdvi_program *program) {
  if (pdvi_unref(&program->refs)) pdvi_free(program);
}

static const pdv_program **array_of(const pdvi_programs *list) {
  return (const pdv_program **)list->view.programs;
}

static bool add(pdvi_programs *list, pdvi_program *program) {
  size_t count = (size_t)list->view.count;
  if (list->view.count == list->capacity) {
    const pdv_program **grown = pdvi_allocate((2 * count + 1) * sizeof(pdv_program *));
    if (!grown) return false;
    if (count) memcpy(grown, array_of(list), count * sizeof(pdv_program *));
    pdvi_free(array_of(list));
    list->view.programs = grown;
    list->capacity = 2 * list->capacity + 1;
  }
  pdvi_ref(&program->refs);
  array_of(list)[list->view.count++] = &program->view;
  return true;
}

void pdvi_program_enter(pdvi_program *program, pdvi_tracer *tracer) {
  program->tracer = pdvi_tracer_retain(tracer);
  pthread_mutex_lock(&tracer->lock);
  program->view.id = ++tracer->programs_entered;
  program->next = tracer->live;
  program->link = &tracer->live;
  if (program->next) program->next->link = &program->next;
  tracer->live = program;
  pthread_mutex_unlock(&tracer->lock);
}

/* A trace gets each program once: here if it dies first, or else when the trace stops. */
static void leave(pdvi_program *program, pdvi_tracer *tracer) {
  pthread_mutex_lock(&tracer->lock);
  *program->link = program->next;
  if (program->next) program->next->link = program->link;
  size_t bytes = program->bytes + 2 * sizeof(pdv_program *);
  for (pdv_trace *trace = tracer->open; trace; trace = trace->next)
    if (!pdvi_trace_charge(trace, bytes, trace->memory_limit) || !add(&trace->programs, program))
      trace->dropped_programs++;
  pthread_mutex_unlock(&tracer->lock);
  pdvi_tracer_release(tracer);
}

void pdvi_program_retire(pdvi_program *program) {
  if (!program) return;
  if (program->tracer) leave(program, program->tracer);
  release(program);
}

static int by_id(const void *a, const void *b) {
  int64_t left = (*(const pdv_program *const *)a)->id;
  int64_t right = (*(const pdv_program *const *)b)->id;
  return (left > right) - (left < right);
}

int pdvi_programs_add_live(pdvi_programs *list, const pdvi_tracer *tracer) {
  int missed = 0;
  for (pdvi_program *program = tracer->live; program; program = program->next)
    missed += !add(list, program);
  if (list->view.count)
    qsort(array_of(list), (size_t)list->view.count, sizeof(pdv_program *), by_id);
  return missed;
}

int pdvi_programs_add_all(pdvi_programs *list, const pdvi_programs *other) {
  int missed = 0;
  for (int i = 0; i < other->view.count; i++)
    missed += !add(list, (pdvi_program *)other->view.programs[i]);
  return missed;
}

void pdvi_programs_clear(pdvi_programs *list) {
  for (int i = 0; i < list->view.count; i++) release((pdvi_program *)list->view.programs[i]);
  pdvi_free(array_of(list));
}

pdv_error *pdvi_programs_list(pdvi_tracer *tracer, pdv_program_list **out_list) {
  pdvi_programs *list = pdvi_allocate_zeroed(sizeof *list);
  if (!list) return pdvi_out_of_memory();
  pthread_mutex_lock(&tracer->lock);
  int missed = pdvi_programs_add_live(list, tracer);
  pthread_mutex_unlock(&tracer->lock);
  if (missed) {
    pdv_programs_free(&list->view);
    return pdvi_out_of_memory();
  }
  *out_list = &list->view;
  return NULL;
}

void pdv_programs_free(pdv_program_list *list) {
  if (list) pdvi_programs_clear((pdvi_programs *)list);
  pdvi_free(list);
}
