/* Device names and patterns: /job:J/replica:R/task:T/device:TYPE:ID, with any field left out. */
#ifndef PDVI_RUNTIME_NAME_H
#define PDVI_RUNTIME_NAME_H

#include <pardev/error.h>

enum { PDVI_UNSET = -1, PDVI_WORD_BYTES = 64 };

/* An unset word is empty. Unused bytes are zero, so names compare with memcmp. */
typedef struct pdvi_name {
  char job[PDVI_WORD_BYTES];
  char type[PDVI_WORD_BYTES];
  int replica;
  int task;
  int id;
} pdvi_name;

typedef struct pdvi_name_text {
  char text[2 * PDVI_WORD_BYTES + 64];
} pdvi_name_text;

extern const pdvi_name pdvi_any_name;
extern const pdvi_name pdvi_local_task;

/* Also takes a local name, "GPU:1" or "cpu:*". A field given twice is an error. */
pdv_error *pdvi_name_parse(const char *text, pdvi_name *out_name);

/* Whether `text` can be a job or a type. */
bool pdvi_name_is_word(const char *text);

pdvi_name_text pdvi_name_format(const pdvi_name *name);

/* "TYPE:ID" for a complete name on this task, and otherwise all of it. */
pdvi_name_text pdvi_name_format_short(const pdvi_name *name);

bool pdvi_name_is_complete(const pdvi_name *name);
bool pdvi_name_same_task(const pdvi_name *a, const pdvi_name *b);

/* Every field that the pattern sets is set, and equal, in the name. */
bool pdvi_name_matches(const pdvi_name *pattern, const pdvi_name *name);

#endif
