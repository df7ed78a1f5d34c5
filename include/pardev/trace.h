/* Where the time goes, and what is planned. docs/tracing.md explains what a trace shows.
 *
 *     error = pdv_trace_start(context, NULL, &trace);
 *     train();
 *     pdv_trace_stop(trace);
 *     error = pdv_trace_write(trace, "train.json");
 *     pdv_trace_free(trace);
 */
#ifndef PARDEV_TRACE_H
#define PARDEV_TRACE_H

#include <pardev/types.h>

PDV_BEGIN_DECLS

/* The library makes the next two structs, and may add fields to their ends. */

/* One tensor of a program. Its size and device are known only when the program runs. */
typedef struct pdv_planned_buffer {
  const char *op;   /* that makes it; "input" for one that is fed or captured */
  const char *node; /* "" if it has no name */
  int slot;         /* buffers whose lives do not overlap share one; -1 if nothing uses it */
  int first_step;   /* -1 for an input */
  int last_step;    /* the program's step_count if it lasts to the end */
  int partition;
  int reuses;    /* the buffer that it overwrites if their sizes and dtypes agree, or -1 */
  bool is_fused; /* it needs no memory where its chain of ops runs as one kernel */
} pdv_planned_buffer;

/* One plan of a function or session. It never changes, and holds no tensor. */
typedef struct pdv_program {
  int64_t id;       /* never used twice in a context */
  const char *kind; /* "function" or "session" */
  const char *name; /* several may share it */
  int step_count;
  int slot_count;
  int partition_count;
  int buffer_count;
  const pdv_planned_buffer *const *buffers;
} pdv_program;

typedef struct pdv_program_list {
  int count;
  const pdv_program *const *programs; /* oldest first */
} pdv_program_list;

/* The programs that are alive now. The list may outlive them, and the context. */
PDV_API PDV_MUST_USE pdv_error *pdv_programs_list(pdv_context *context,
                                                  pdv_program_list **out_list);
PDV_API void pdv_programs_free(pdv_program_list *list);

typedef struct pdv_trace pdv_trace;

typedef struct pdv_trace_options {
  size_t size;
  /* What the trace may allocate; default 64 MiB. Past that it counts what it drops. */
  size_t memory_bytes;
} pdv_trace_options;

/* A trace can start at any moment, beside any others, and may outlive the context. */
PDV_API PDV_MUST_USE pdv_error *
pdv_trace_start(pdv_context *context, const pdv_trace_options *options, pdv_trace **out_trace);

/* Work that has not ended is left out, so wait for async ops first. A second stop does nothing. */
PDV_API void pdv_trace_stop(pdv_trace *trace);

/* Stops it if need be. */
PDV_API void pdv_trace_free(pdv_trace *trace);

/* The rest are FAILED_PRECONDITION until the trace has stopped, and never change it. */

typedef struct pdv_trace_info {
  size_t size;
  int64_t event_count;
  int64_t dropped_events;
  int64_t dropped_programs;
  size_t memory_bytes;
  pdv_program_list programs; /* all that were alive at any moment of it; lent until it is freed */
} pdv_trace_info;

/* Set `size` first. */
PDV_API PDV_MUST_USE pdv_error *pdv_trace_describe(const pdv_trace *trace,
                                                   pdv_trace_info *out_info);

/* Writes Chrome trace JSON, and blocks meanwhile. A file is replaced only once all is written. */
PDV_API PDV_MUST_USE pdv_error *pdv_trace_write(const pdv_trace *trace, const char *path);

/* The slowest ops, and the replica that the others wait for. Free it with pdv_text_free. */
PDV_API PDV_MUST_USE pdv_error *pdv_trace_summary(const pdv_trace *trace, char **out_text);

PDV_END_DECLS

#endif
