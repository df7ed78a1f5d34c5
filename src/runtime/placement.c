#include "runtime/placement.h"

#include <string.h>

#include "base/error.h"
#include "runtime/context.h"
#include "runtime/job.h"
#include "runtime/scope.h"

enum { MOST_PINNED_ELEMENTS = 64 };

pdv_error *pdvi_no_kernel_error(const pdv_call *call, const pdv_device *device) {
  if (call->job->op->role == PDVI_UNKNOWN_OP)
    return pdv_error_new(PDV_NOT_FOUND, "no op of that name is registered");
  return pdv_error_new(PDV_NOT_FOUND, "there is no %s kernel on %s devices",
                       pdv_dtype_name(pdvi_call_dtype(call)), device ? device->name.type : "any");
}

static const pdv_tensor *drawing_variable(const pdvi_job *job) {
  if (job->op->def.flags & (PDV_OP_MAY_COPY | PDV_OP_IMPORTS)) return NULL;
  for (int i = 0; i < job->input_count; i++)
    if (job->inputs[i]->is_variable) return job->inputs[i];
  return NULL;
}

static pdv_device *host_if_small_integers(const pdvi_job *job) {
  const uint32_t exempt =
      PDV_OP_NO_HOST_PINNING | PDV_OP_STATEFUL | PDV_OP_MAY_COPY | PDV_OP_IMPORTS;
  if (!job->input_count || job->op->def.flags & exempt) return NULL;
  for (int i = 0; i < job->input_count; i++) {
    const pdv_tensor *input = job->inputs[i];
    if (!input->device->is_host ||
        (input->array.dtype != PDV_INT32 && input->array.dtype != PDV_INT64))
      return NULL;
  }
  for (int i = 0; i < job->input_count; i++) {
    /* Waiting for its size keeps the placement from depending on timing. The op meets any error. */
    pdv_error *error = pdv_tensor_wait(job->inputs[i], job->scope);
    pdv_error_release(error);
    if (error || job->inputs[i]->array.count > MOST_PINNED_ELEMENTS) return NULL;
  }
  pdv_device *host = job->inputs[0]->device;
  return pdvi_op_kernel(job->op, host->type_id, job->inputs[0]->array.dtype) ? host : NULL;
}

/* The first device with the best kernel, among those that match. */
static pdv_device *best_match(const pdv_context *context, const pdv_call *call,
                              const pdvi_name *pattern) {
  pdv_device *best = NULL;
  int best_priority = 0;
  for (int i = 0; i < context->device_count; i++) {
    pdv_device *device = context->devices[i];
    if (pdvi_device_is_custom(device) || !pdvi_name_matches(pattern, &device->name)) continue;
    if (device->proxy && !pattern->job[0]) continue; /* work leaves this process only if asked to */
    const pdvi_kernel *kernel = pdvi_call_kernel_on(call, device);
    if (kernel && (!best || kernel->def.priority > best_priority)) {
      best = device;
      best_priority = kernel->def.priority;
    }
  }
  return best;
}

static pdv_error *search(const pdv_context *context, const pdv_call *call, const pdvi_name *pattern,
                         pdv_device **out_device) {
  *out_device = best_match(context, call, pattern);
  /* Soft placement gives up the id first, then the type, and never the task. */
  pdvi_name softer = *pattern;
  softer.id = PDVI_UNSET;
  if (!*out_device && context->options.soft_placement)
    *out_device = best_match(context, call, &softer);
  softer.type[0] = '\0';
  if (!*out_device && context->options.soft_placement)
    *out_device = best_match(context, call, &softer);
  if (*out_device) return NULL;
  const pdv_error *absence = pdvi_discovery_error(context, pattern->type);
  if (absence)
    return pdv_error_new(pdvi_discovery_was_cut_short(context, pattern->type)
                             ? PDV_RESOURCE_EXHAUSTED
                             : PDV_INVALID_ARGUMENT,
                         "no device matches %s: %s", pdvi_name_format_short(pattern).text,
                         pdv_error_message(absence));
  const pdv_device *able = best_match(context, call, &pdvi_any_name);
  if (!able) return pdvi_no_kernel_error(call, NULL);
  return pdv_error_new(PDV_INVALID_ARGUMENT,
                       "no device that matches %s has a %s kernel for it, though %s has",
                       pdvi_name_format_short(pattern).text, pdv_dtype_name(pdvi_call_dtype(call)),
                       able->short_name.text);
}

static pdv_error *search_cached(pdv_context *context, const pdv_call *call,
                                const pdvi_name *pattern, pdv_device **out_device) {
  pdvi_placement_cache *cache = &context->placements;
  const pdvi_op *op = call->job->op;
  pdv_dtype dtype = pdvi_call_dtype(call);
  for (int i = 0; i < cache->count; i++) {
    const struct pdvi_placement *entry = &cache->entries[i];
    if (entry->op == op && entry->dtype == dtype &&
        memcmp(&entry->pattern, pattern, sizeof *pattern) == 0) {
      *out_device = entry->device;
      return NULL;
    }
  }
  pdv_error *error = search(context, call, pattern, out_device);
  if (error) return error;
  pdvi_device_count(*out_device, PDV_COUNT_PLACEMENTS, 1);
  cache->entries[cache->oldest] = (struct pdvi_placement){op, *out_device, dtype, *pattern};
  cache->oldest = (cache->oldest + 1) % PDVI_PLACEMENTS_CACHED;
  if (cache->count < PDVI_PLACEMENTS_CACHED) cache->count++;
  return NULL;
}

pdv_error *pdvi_place(pdvi_job *job) {
  pdv_call *call = pdvi_job_call(job);
  const pdv_scope *scope = job->scope;
  pdv_context *context = scope->context;
  const pdv_tensor *variable = drawing_variable(job);
  call->device = variable ? variable->device : NULL;
  if (!variable && context->options.pin_small_integers) call->device = host_if_small_integers(job);
  if (call->device) return NULL;

  pdv_device *device = scope->device;
  if (device) call->kernel = pdvi_call_kernel_on(call, device);
  if (call->kernel || job->op->role == PDVI_RUNS_CALLBACK) {
    call->device = device;
    return NULL;
  }
  pthread_mutex_lock(&context->lock);
  pdv_error *error =
      search_cached(context, call, device ? &device->name : &scope->pattern, &device);
  if (!error) call->device = pdv_device_retain(device);
  pthread_mutex_unlock(&context->lock);
  job->holds_device = !error;
  return error;
}
