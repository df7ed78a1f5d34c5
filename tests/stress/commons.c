#include "stress/commons.h"

#include "base/error.h"
#include "stress/perform.h"
#include "support/probe_ops.h"

pdv_error *commons_open(commons *out_commons) {
  *out_commons = (commons){.lock = PTHREAD_MUTEX_INITIALIZER};
  pdv_context_options options = {sizeof options, .cpu_count = CPUS, .gpu_count = PDV_NO_GPUS};
  pdv_error *error = pdv_context_create(&options, &out_commons->context);
  if (!error) error = probes_register(out_commons->context);
  if (!error) error = make_shared_devices(out_commons->context, &out_commons->devices);
  if (error) return error;
  pdv_scope *s = pdv_scope_open(out_commons->devices.made[0]);
  out_commons->counter = pdv_tensor_retain(pdv_variable(s, pdv_scalar(s, PDV_INT64, 0)));
  return pdv_scope_close(s);
}

pdv_error *commons_close(commons *self) {
  pdv_tensor_release(self->counter);
  pdv_error *error = pdv_context_close(self->context);
  *self = (commons){0};
  return error;
}

static pdv_error *add_to_counter(commons *self) {
  pdv_scope *s = pdv_scope_open(self->devices.made[0]);
  pdv_assign_add(s, self->counter, pdv_scalar(s, PDV_INT64, 1));
  pdv_error *error = pdv_scope_close(s);
  if (!error) atomic_fetch_add_explicit(&self->additions, 1, memory_order_relaxed);
  if (pdv_error_code(error) != PDV_UNAVAILABLE) return error;
  pdv_error_release(error);
  return NULL;
}

static pdv_error *trace_a_moment(pdv_context *context) {
  pdv_trace *trace = NULL;
  pdv_program_list *programs = NULL;
  char *summary = NULL;
  pdv_error *error = pdv_trace_start(context, NULL, &trace);
  if (error) return error;
  error = pdv_programs_list(context, &programs);
  nap(1e-3);
  pdv_trace_stop(trace);
  if (!error) error = pdv_trace_summary(trace, &summary);
  pdv_text_free(summary);
  pdv_programs_free(programs);
  pdv_trace_free(trace);
  return error;
}

pdv_error *do_a_chore(commons *self, uint64_t *random) {
  int choice = draw(random, 100);
  if (choice == 0) return trace_a_moment(self->context);
  if (choice < 3) pdv_context_clear_caches(self->context);
  return choice < 50 ? add_to_counter(self) : NULL;
}

static pdv_error *swap_parcel(commons *self, parcel given) {
  pthread_mutex_lock(&self->lock);
  parcel taken = self->parcel;
  self->parcel = given;
  pthread_mutex_unlock(&self->lock);
  if (!taken.tensor) return NULL;

  value contents;
  pdv_scope *s = pdv_scope_open(pdv_context_device(self->context, 0));
  pdv_scope_fail(s, read_value(s, taken.tensor, taken.length, 0, &contents));
  int replicas = pdv_device_replica_count(pdv_tensor_device(taken.tensor));
  if (!pdv_scope_error(s) && hash_value(&contents, replicas, taken.length) != taken.hash)
    pdv_scope_fail(s, pdv_error_new(PDV_INTERNAL, "a tensor has changed since it was read"));
  pdv_tensor_release(taken.tensor);
  return pdv_scope_close(s);
}

pdv_error *swap_tensor(commons *self, pdv_tensor *x, int length, const value *contents) {
  int replicas = pdv_device_replica_count(pdv_tensor_device(x));
  return swap_parcel(
      self, (parcel){pdv_tensor_retain(x), length, hash_value(contents, replicas, length)});
}

pdv_error *commons_settle(commons *self) {
  pdv_device *device = self->devices.made[0];
  pdv_scope *s = pdv_scope_open(device);
  pdv_scope_fail(s, swap_parcel(self, (parcel){0}));
  for (int r = 0; r < pdv_device_replica_count(device); r++) {
    int64_t count = 0;
    pdv_scope_fail(s, pdv_tensor_read(pdv_unpack(s, self->counter, r), &count, sizeof count));
    if (count != self->additions)
      pdv_scope_fail(s, pdv_error_new(PDV_INTERNAL, "replica %d counts %ld of %ld additions", r,
                                      (long)count, (long)self->additions));
  }
  pdv_error *error = pdvi_error_first(pdv_scope_close(s), pdv_context_wait(self->context, NULL));
  pdv_context_clear_caches(self->context);
  return error;
}
