#include <pardev/function.h>

#include "base/error.h"
#include "cluster/remote/watches.h"

void pdvi_reply_open(pdvi_writer *reply, pdvi_message_kind kind, pdvi_envelope about) {
  about.kind = kind;
  reply->size = 0;
  pdvi_put_envelope(reply, &about);
}

void pdvi_tenant_send(const pdvi_tenant *tenant, const pdvi_writer *message) {
  pdvi_post_lock(tenant->cluster);
  pdvi_post_send(tenant->cluster, tenant->client, PDVI_TOPIC_REMOTE, message);
  pdvi_post_unlock(tenant->cluster);
}

void pdvi_tenant_protest(const pdvi_tenant *tenant) {
  pdvi_post_lock(tenant->cluster);
  pdvi_post_refuse(tenant->cluster, tenant->client);
  pdvi_post_unlock(tenant->cluster);
}

static bool is_offered(const pdv_device *device) {
  return !pdvi_device_is_custom(device) && pdvi_name_same_task(&device->name, &pdvi_local_task);
}

static pdv_error *start_clerks(pdvi_tenant *tenant) {
  int count = pdv_context_device_count(tenant->context);
  tenant->clerks = pdvi_allocate((size_t)count * sizeof *tenant->clerks);
  pdv_error *error = tenant->clerks ? NULL : pdvi_out_of_memory();
  for (int i = 0; !error && i < count && tenant->clerks_started < PDVI_MOST_WORKER_DEVICES; i++) {
    pdv_device *device = pdv_context_device(tenant->context, i);
    if (!is_offered(device)) continue;
    error = pdvi_clerk_start(&tenant->clerks[tenant->clerks_started], tenant, device);
    tenant->clerks_started += !error;
  }
  return error;
}

pdv_error *pdvi_tenant_open(pdvi_tenant *tenant, const pdv_worker_options *options,
                            pdvi_writer *answer) {
  pdv_error *error = pdv_context_create(options->context, &tenant->context);
  if (!error && options->prepare) error = options->prepare(tenant->context, options->arg);
  if (!error) error = start_clerks(tenant);
  if (error) return error;
  pdvi_post_lock(tenant->cluster);
  tenant->clerk_count = tenant->clerks_started;
  pdvi_post_unlock(tenant->cluster);
  pdvi_put_i32(answer, tenant->clerks_started);
  for (int i = 0; i < tenant->clerks_started; i++) {
    const pdv_device *device = tenant->clerks[i].device;
    pdvi_put_text(answer, device->name.type);
    pdvi_put_i32(answer, device->name.id);
    pdvi_put_text(answer, device->description);
  }
  return NULL;
}

void pdvi_tenant_describe(pdvi_tenant *tenant, int64_t view_id, pdvi_writer *answer) {
  int64_t tensors = 0;
  int64_t bytes = 0;
  int64_t batches = 0;
  for (const pdvi_clerk *clerk = tenant->clerks; clerk < tenant->clerks + tenant->clerks_started;
       clerk++) {
    tensors += atomic_load(&clerk->bench.store.count);
    bytes += atomic_load(&clerk->bench.store.bytes);
    batches += atomic_load(&clerk->batches);
  }
  pdvi_put_u64(answer, tenant->context_id);
  pdvi_put_i64(answer, view_id);
  pdvi_put_i32(answer, pdv_function_list(tenant->context, NULL, 0));
  pdvi_put_i64(answer, tensors);
  pdvi_put_i64(answer, bytes);
  pdvi_put_i64(answer, batches);
}

void pdvi_tenant_close(pdvi_tenant *tenant) {
  for (int i = 0; i < tenant->clerks_started; i++) pdvi_clerk_interrupt(&tenant->clerks[i]);
  for (int i = 0; i < tenant->clerks_started; i++) pdvi_clerk_join(&tenant->clerks[i]);
  pdvi_watches_stop(tenant);
  for (int i = 0; i < tenant->clerks_started; i++) pdvi_clerk_empty_inbox(&tenant->clerks[i]);
  pdvi_watches_destroy(tenant);
  for (int i = 0; i < tenant->clerks_started; i++) pdvi_clerk_destroy(&tenant->clerks[i]);
  pdv_error_release(pdv_context_close(tenant->context));
  pdvi_free(tenant->clerks);
  pdvi_free(tenant);
}
