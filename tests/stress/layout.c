#include "stress/layout.h"

#include <pardev/test_devices.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "stress/program.h"
#include "support/logging_device.h"

enum { DEEPEST = 3, WIDEST = 3 };

static void log_nothing(void *arg, const char *device, const char *op) {
  (void)arg, (void)device, (void)op;
}

pdv_error *make_shared_devices(pdv_context *context, layout *out_shared) {
  *out_shared = (layout){.made_count = SHARED_DEVICES};
  pdv_device **made = out_shared->made;
  pdv_error *error = pdv_parallel_create(context, "cpu:0-1", NULL, &made[0]);
  if (!error) error = pdv_parallel_create(context, "cpu:1-3", NULL, &made[1]);
  if (!error) error = pdv_parallel_create(context, "PARALLEL:0,PARALLEL:0", NULL, &made[2]);
  if (!error) error = logging_device_create(context, made[1], log_nothing, NULL, &made[3]);
  if (!error) error = pdv_parallel_create(context, "PARALLEL:0,LOG:0,cpu:0", NULL, &made[4]);
  return error;
}

typedef struct builder {
  pdv_context *context;
  const layout *shared;
  uint64_t *random;
  layout *layout;
  pdv_error *error;
} builder;

/* Each of these replaces the top. */

static void note_made(builder *self, pdv_error *error) {
  self->error = pdvi_error_first(self->error, error);
  if (!error) self->layout->made[self->layout->made_count++] = self->layout->top;
}

static void wrap_sometimes(builder *self) {
  pdv_device **top = &self->layout->top;
  pdv_recording_options little = {.size = sizeof little, .memory_bytes = 1 << 16};
  switch (draw(self->random, 12)) {
  case 0:
  case 1:
    note_made(self, logging_device_create(self->context, *top, log_nothing, NULL, top));
    break;
  case 2: note_made(self, pdv_recording_device_create(*top, &little, top)); break;
  default: break;
  }
}

static void grow_parallel(builder *self, int most_replicas, int depth);

static void grow(builder *self, int most_replicas, int depth) {
  pdv_device *shared = self->shared->made[draw(self->random, SHARED_DEVICES)];
  int choice = draw(self->random, 6);
  if (choice == 0 && depth < DEEPEST)
    grow_parallel(self, most_replicas, depth);
  else if (choice == 1 && pdv_device_replica_count(shared) <= most_replicas)
    self->layout->top = shared;
  else
    self->layout->top = pdv_context_device(self->context, draw(self->random, CPUS));
  wrap_sometimes(self);
}

static void grow_parallel(builder *self, int most_replicas, int depth) {
  char spec[WIDEST * 128] = "";
  for (int left = 1 + draw(self->random, WIDEST); left && most_replicas; left--) {
    grow(self, most_replicas, depth + 1);
    most_replicas -= pdv_device_replica_count(self->layout->top);
    size_t used = strlen(spec);
    snprintf(spec + used, sizeof spec - used, "%s%s", used ? "," : "",
             pdv_device_name(self->layout->top));
  }
  note_made(self, pdv_parallel_create(self->context, spec, NULL, &self->layout->top));
}

pdv_error *draw_layout(const layout *shared, uint64_t *random, layout *out_layout) {
  *out_layout = (layout){.top = shared->made[draw(random, SHARED_DEVICES)]};
  builder self = {pdv_device_context(out_layout->top), shared, random, out_layout, NULL};
  out_layout->has_own_groups = draw(random, 2);
  if (out_layout->has_own_groups) grow_parallel(&self, MOST_REPLICAS, 0);
  wrap_sometimes(&self);
  if (!draw(random, 3)) {
    note_made(&self, pdv_fault_device_create(out_layout->top, &out_layout->top));
    out_layout->faults = out_layout->top;
  }
  return self.error;
}

pdv_error *remove_layout(layout *self, bool is_top_removed) {
  pdv_error *error = NULL;
  self->made_count -= is_top_removed;
  while (!error && self->made_count) error = pdv_device_remove(self->made[--self->made_count]);
  return error;
}

void print_device(const pdv_device *device) {
  fputs(strstr(pdv_device_name(device), "device:") + strlen("device:"), stderr);
  int count = pdv_device_component_count(device);
  for (int i = 0; i < count; i++) {
    fputs(i ? ", " : "(", stderr);
    print_device(pdv_device_component(device, i));
  }
  if (count) fputc(')', stderr);
}
