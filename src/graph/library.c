#include "graph/library.h"

#include <string.h>

#include "base/hash.h"
#include "graph/workers.h"

static void end_idle_workers(pdvi_extension *base) {
  pdvi_library *library = (pdvi_library *)base;
  pthread_mutex_lock(&library->lock);
  pdvi_worker *workers = library->idle_workers;
  library->idle_workers = NULL;
  pthread_mutex_unlock(&library->lock);
  pdvi_workers_end(workers);
}

/* Functions hold tensors, and those their context. */
static void close_library(pdvi_extension *base) {
  pdvi_library *library = (pdvi_library *)base;
  pthread_mutex_lock(&library->lock);
  pdvi_function *function = library->oldest;
  memset(library->buckets, 0, sizeof library->buckets);
  library->oldest = library->newest = NULL;
  library->is_closed = true;
  pthread_mutex_unlock(&library->lock);
  for (pdvi_function *newer; function; function = newer) {
    newer = function->newer;
    pdvi_function_release(function);
  }
  end_idle_workers(base);
}

static void destroy_library(pdvi_extension *base) {
  pthread_mutex_destroy(&((pdvi_library *)base)->lock);
  pdvi_free(base);
}

pdv_error *pdvi_library_create(pdv_context *context) {
  pdvi_library *library = pdvi_allocate_zeroed(sizeof *library);
  if (!library) return pdvi_out_of_memory();
  library->base = (pdvi_extension){destroy_library, close_library, end_idle_workers};
  pthread_mutex_init(&library->lock, NULL);
  context->library = &library->base;
  return NULL;
}

/* Where it is or belongs. The caller holds the lock. */
static pdvi_function **link_to(pdvi_library *library, const char *name) {
  pdvi_function **link = &library->buckets[pdvi_hash_text(name) % PDVI_LIBRARY_BUCKETS];
  while (*link && strcmp((*link)->name, name) != 0) link = &(*link)->next;
  return link;
}

static bool same_body(const pdvi_function *a, const pdvi_function *b) {
  size_t feed_bytes = (size_t)(a->parameter_count + a->capture_count) * sizeof(int);
  return a->parameter_count == b->parameter_count && a->capture_count == b->capture_count &&
         a->result_count == b->result_count && memcmp(a->feeds, b->feeds, feed_bytes) == 0 &&
         memcmp(a->results, b->results, (size_t)a->result_count * sizeof(int)) == 0 &&
         pdvi_graphs_equal(a->graph, b->graph);
}

static pdv_error *add(pdvi_library *library, pdvi_function *function) {
  if (library->is_closed) return pdvi_context_closed_error();
  pdvi_function **link = link_to(library, function->name);
  if (*link && !same_body(*link, function))
    return pdv_error_new(PDV_INVALID_ARGUMENT, "a function named \"%s\" has another body",
                         function->name);
  if (!*link) {
    pdvi_ref(&function->refs);
    function->older = library->newest;
    *(library->newest ? &library->newest->newer : &library->oldest) = function;
    library->newest = *link = function;
  }
  (*link)->references++;
  return NULL;
}

pdv_error *pdvi_library_add(pdv_context *context, pdvi_function *function) {
  pdvi_library *library = pdvi_library_of(context);
  pthread_mutex_lock(&library->lock);
  pdv_error *error = add(library, function);
  pthread_mutex_unlock(&library->lock);
  return error;
}

pdvi_function *pdvi_library_find(pdv_context *context, const char *name) {
  pdvi_library *library = pdvi_library_of(context);
  pthread_mutex_lock(&library->lock);
  pdvi_function *function = *link_to(library, name);
  if (function) pdvi_ref(&function->refs);
  pthread_mutex_unlock(&library->lock);
  return function;
}

pdv_error *pdvi_no_such_function(const char *name) {
  return pdv_error_new(PDV_NOT_FOUND, "no function is named \"%.200s\"", name);
}

static pdv_error *lock(const char *caller, pdv_context *context, const char *name) {
  if (!context || !name) return pdvi_null_argument(caller, "context or name");
  pdv_error *error = pdvi_context_check_process(context);
  if (!error) pthread_mutex_lock(&pdvi_library_of(context)->lock);
  return error;
}

pdv_error *pdv_function_remove(pdv_context *context, const char *name) {
  pdv_error *error = lock(__func__, context, name);
  if (error) return error;
  pdvi_library *library = pdvi_library_of(context);
  pdvi_function **link = link_to(library, name);
  pdvi_function *function = *link;
  bool is_last = function && --function->references == 0;
  if (is_last) {
    *link = function->next;
    *(function->older ? &function->older->newer : &library->oldest) = function->newer;
    *(function->newer ? &function->newer->older : &library->newest) = function->older;
  }
  pthread_mutex_unlock(&library->lock);
  if (is_last) {
    pdvi_extension_clear_caches(context->workers);
    pdvi_function_release(function);
  }
  if (function) return NULL;
  return pdv_error_new(PDV_INVALID_ARGUMENT, "%s: no function is named \"%.200s\"", __func__, name);
}

pdv_error *pdv_function_describe(pdv_context *context, const char *name,
                                 pdv_function_info *out_info) {
  pdv_function_info info;
  pdv_error *error = pdvi_read_sized(__func__, out_info, &info, sizeof info);
  if (!error) error = lock(__func__, context, name);
  if (error) return error;
  pdvi_library *library = pdvi_library_of(context);
  const pdvi_function *function = *link_to(library, name);
  if (function && out_info) {
    info = (pdv_function_info){out_info->size, function->parameter_count, function->result_count,
                               function->references};
    memcpy(out_info, &info, info.size < sizeof info ? info.size : sizeof info);
  }
  pthread_mutex_unlock(&library->lock);
  return function ? NULL : pdvi_no_such_function(name);
}

int pdv_function_list(pdv_context *context, char (*out_names)[PDV_FUNCTION_NAME_BYTES],
                      int capacity) {
  pdv_error *error = lock(__func__, context, "");
  pdv_error_release(error);
  if (error) return 0;
  pdvi_library *library = pdvi_library_of(context);
  int count = 0;
  for (const pdvi_function *at = library->oldest; at; at = at->newer, count++)
    if (out_names && count < capacity) memcpy(out_names[count], at->name, sizeof at->name);
  pthread_mutex_unlock(&library->lock);
  return count;
}
