/* The registry of programs. Each is a copy in one allocation, so it keeps nothing else alive. */
#ifndef PDVI_TRACE_PROGRAM_H
#define PDVI_TRACE_PROGRAM_H

#include "trace/tracer.h"

typedef struct pdvi_program {
  pdv_program view;
  pdvi_refs refs;
  size_t bytes;
  char *spare_text;
  /* While it is alive. */
  pdvi_tracer *tracer;
  struct pdvi_program *next, **link;
  pdv_planned_buffer buffers[];
} pdvi_program;

/* `kind` is static. `text_bytes` is room for what will be kept, NULs included. NULL without memory.
 */
pdvi_program *pdvi_program_new(const char *kind, const char *name, int buffer_count,
                               size_t text_bytes);
const char *pdvi_program_keep_text(pdvi_program *program, const char *text);

/* Gives it its id. It must not change again. */
void pdvi_program_enter(pdvi_program *program, pdvi_tracer *tracer);

/* Ends its life, if it has entered, and drops the caller's reference. It may be NULL. */
void pdvi_program_retire(pdvi_program *program);

/* References to programs. It starts as all zeros. */
typedef struct pdvi_programs {
  pdv_program_list view;
  int capacity;
} pdvi_programs;

/* Adds the live programs and sorts the list. Returns how many it had no memory for. The caller
 * holds the tracer's lock. */
int pdvi_programs_add_live(pdvi_programs *list, const pdvi_tracer *tracer);
/* The same for those of another list, with no lock. */
int pdvi_programs_add_all(pdvi_programs *list, const pdvi_programs *other);
void pdvi_programs_clear(pdvi_programs *list);

pdv_error *pdvi_programs_list(pdvi_tracer *tracer, pdv_program_list **out_list);

#endif
