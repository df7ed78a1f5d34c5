#include "cluster/remote/filter.h"

#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"

pdv_error *pdvi_filter_parse(const char *text, pdvi_filter *out_filter) {
  *out_filter = (pdvi_filter){0};
  if (!text) return NULL;
  size_t most = 1;
  for (const char *at = text; *at; at++) most += *at == ',';
  char *list = pdvi_copy_string(text);
  out_filter->patterns = pdvi_allocate(most * sizeof(pdvi_name));
  pdv_error *error = list && out_filter->patterns ? NULL : pdvi_out_of_memory();
  for (char *rest = list, *item; !error && (item = strsep(&rest, ","));) {
    item = pdvi_trim(item);
    error = *item ? pdvi_name_parse(item, &out_filter->patterns[out_filter->count++])
                  : pdv_error_new(PDV_INVALID_ARGUMENT, "the filter \"%.200s\" has an empty entry",
                                  text);
  }
  pdvi_free(list);
  return error;
}

bool pdvi_filter_admits(const pdvi_filter *filter, const pdvi_name *name) {
  for (int i = 0; i < filter->count; i++)
    if (pdvi_name_matches(&filter->patterns[i], name)) return true;
  return !filter->count;
}
