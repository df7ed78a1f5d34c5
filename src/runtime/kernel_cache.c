#include "runtime/kernel_cache.h"

#include <string.h>

#include "base/error.h"
#include "runtime/attrs.h"
#include "runtime/context.h"
#include "runtime/fence.h"
#include "runtime/job.h"
#include "runtime/queue.h"

void pdvi_kernel_state_release(pdvi_kernel_state *entry) {
  if (!entry || !pdvi_unref(&entry->refs)) return;
  if (entry->kernel->def.destroy_state) entry->kernel->def.destroy_state(entry->state);
  pdvi_free(entry);
}

static void keep_newest(pdvi_kernel_cache *cache, int count) {
  pdvi_kernel_state **link = &cache->newest;
  for (int i = 0; i < count && *link; i++) link = &(*link)->next;
  for (pdvi_kernel_state *entry; (entry = *link); cache->count--) {
    *link = entry->next;
    pdvi_kernel_state_release(entry);
  }
}

void pdvi_kernel_cache_clear(pdvi_kernel_cache *cache) { keep_newest(cache, 0); }

static pdvi_kernel_state *take_match(pdvi_kernel_cache *cache, const pdv_call *call) {
  const pdvi_job *job = call->job;
  for (pdvi_kernel_state **link = &cache->newest, *entry; (entry = *link); link = &entry->next) {
    if (entry->kernel == call->kernel && entry->dtype == pdvi_call_dtype(call) &&
        entry->attr_count == job->attr_count &&
        pdvi_attrs_equal(entry->attrs, job->attrs, job->attr_count)) {
      *link = entry->next;
      cache->count--;
      return entry;
    }
  }
  return NULL;
}

static pdv_error *create_state(pdv_call *call) {
  return call->kernel->def.create_state(call, &call->kernel_state->state);
}

static pdv_error *make_state(pdv_call *call, pdvi_kernel_state **out_entry) {
  const pdvi_job *job = call->job;
  size_t attr_bytes = (size_t)job->attr_count * sizeof(pdv_attr);
  pdvi_kernel_state *entry = pdvi_allocate(sizeof *entry + attr_bytes);
  if (!entry) return pdvi_out_of_memory();
  *entry = (pdvi_kernel_state){.refs = 1,
                               .kernel = call->kernel,
                               .dtype = pdvi_call_dtype(call),
                               .attr_count = job->attr_count};
  memcpy(entry->attrs, job->attrs, attr_bytes);
  call->kernel_state = entry;
  pdv_error *error = pdvi_kernel_invoke(call, create_state);
  call->kernel_state = NULL;
  if (error) {
    pdvi_free(entry);
    return error;
  }
  pdvi_device_count(call->device, PDV_COUNT_KERNEL_STATES, 1);
  *out_entry = entry;
  return NULL;
}

pdv_error *pdvi_kernel_cache_attach(pdv_call *call) {
  pdv_error *error = pdvi_call_open_queue(call);
  if (error) return error;
  pdvi_kernel_cache *cache = &call->queue->states;
  pdvi_kernel_state *entry = take_match(cache, call);
  if (!entry && (error = make_state(call, &entry))) return error;
  entry->next = cache->newest;
  cache->newest = entry;
  cache->count++;
  pdvi_ref(&entry->refs);
  call->kernel_state = entry;

  int limit = call->device->context->options.kernel_cache_entries;
  if (cache->count <= limit) return NULL;
  error = pdvi_fence_drain(call->queue); /* queued work may still use the state that goes */
  keep_newest(cache, limit);
  return error;
}
