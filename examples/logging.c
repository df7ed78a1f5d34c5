/* Logs one small computation twice: above a parallel device, and beneath it on each replica. The
 * device itself is in support/logging_device.c. */
#include <stdio.h>
#include <string.h>

#include "support/logging_device.h"

static void print_op(void *arg, const char *device, const char *op) {
  printf("%s: %s on %s\n", (const char *)arg, op, strstr(device, "LOG"));
}

/* LOG:2 wraps a parallel device, which wraps LOG:0 and LOG:1, which wrap the host. */
static pdv_error *stack_devices(pdv_context *context, pdv_device **out_top) {
  static char replica[] = "  replica";
  static char whole[] = "whole";
  pdv_device *host = pdv_context_device(context, 0);
  pdv_device *parallel = NULL;
  pdv_error *error = logging_device_create(context, host, print_op, replica, NULL);
  if (!error) error = logging_device_create(context, host, print_op, replica, NULL);
  if (!error) error = pdv_parallel_create(context, "LOG:*", NULL, &parallel);
  if (!error) error = logging_device_create(context, parallel, print_op, whole, out_top);
  return error;
}

static pdv_error *sum_squares(pdv_device *device) {
  static const float values[] = {1, 2, 3, 4, 5};
  pdv_scope *s = pdv_scope_open(device);
  pdv_tensor *x = pdv_shard(s, pdv_borrow(s, PDV_FLOAT32, 1, (int64_t[]){5}, values, NULL, NULL));
  pdv_tensor *total = pdv_allreduce(s, pdv_sum_all(s, pdv_mul(s, x, x)), PDV_SUM);
  char text[200];
  if (!pdv_scope_error(s)) puts(pdv_tensor_summary(total, text, sizeof text));
  return pdv_scope_close(s);
}

int main(void) {
  pdv_context *context = NULL;
  pdv_device *top = NULL;
  pdv_error *error = pdv_context_create(NULL, &context);
  if (!error) error = stack_devices(context, &top);
  if (!error) error = sum_squares(top);
  pdv_error_release(pdv_context_close(context));
  if (!error) return 0;
  (void)fprintf(stderr, "logging: %s\n", pdv_error_message(error));
  pdv_error_release(error);
  return 1;
}
