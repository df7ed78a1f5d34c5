/* An import borrows the memory where it lies, copies it there if it must, and is then placed like a
 * constant. */
#include "base/error.h"
#include "cuda/foreign.h"
#include "io/dlpack.h"
#include "io/dlpack_gather.h"
#include "runtime/context.h"
#include "runtime/executor.h"
#include "runtime/fence.h"
#include "runtime/host_data.h"
#include "runtime/scope.h"

/* The scope's device if it is on that GPU, and otherwise the context's first that is. Lent. */
static pdv_device *find_gpu(pdv_scope *scope, int ordinal) {
  pdv_device *device = scope->device;
  for (int i = 0; ordinal < 0 || pdv_cuda_ordinal(device) != ordinal; i++) {
    if (i >= pdv_context_device_count(scope->context)) return NULL;
    device = pdv_context_device(scope->context, i);
  }
  return device;
}

static pdv_error *no_such_gpu(int ordinal) {
  return pdv_error_new(PDV_NOT_FOUND, "the context has no GPU that is CUDA device %d", ordinal);
}

/* A new reference to a device that can use the memory, which is the scope's if that can. */
static pdv_error *find_home(pdv_scope *scope, const pdvi_foreign *foreign, pdv_device **out_home) {
  pdv_device *home = scope->device;
  if (pdvi_foreign_is_on_host(foreign)) {
    bool can_use = home && !pdvi_device_is_custom(home) && pdvi_device_has_host_memory(home);
    *out_home = can_use ? pdv_device_retain(home) : pdvi_context_retain_host(scope->context);
    return *out_home ? NULL : pdvi_context_closed_error();
  }
  bool can_use = foreign->device.type == PDVI_DL_CUDA_MANAGED && pdv_cuda_ordinal(home) >= 0;
  *out_home = pdv_device_retain(can_use ? home : find_gpu(scope, foreign->device.id));
  return *out_home ? NULL : no_such_gpu(foreign->device.id);
}

/* Why the memory cannot be a tensor as it is; or NULL. */
static const char *layout_flaw(const pdvi_foreign *foreign) {
  if (!foreign->is_row_major) return "the tensor is not row-major";
  return pdvi_foreign_is_aligned(foreign) ? NULL : "the data is not aligned to an element";
}

static void delete_versioned(void *managed) {
  pdv_dlpack_delete((pdv_dlpack){.versioned = managed});
}

static void delete_legacy(void *managed) { pdv_dlpack_delete((pdv_dlpack){.legacy = managed}); }

/* A tensor of the foreign one's shape if its layout allows, and otherwise of its span's bytes. It
 * takes `*managed`, and clears that, unless it fails first. `out_loan` may be set after an error.
 */
static pdv_error *borrow(pdv_scope *scope, pdv_device *home, const pdvi_foreign *foreign,
                         pdv_dlpack *managed, pdv_tensor **out_loan) {
  const pdvi_strided *layout = &foreign->layout;
  bool is_shaped = !layout_flaw(foreign);
  int64_t bytes = foreign->span_count * (int64_t)layout->element_bytes;
  pdv_tensor *loan = *out_loan =
      pdvi_tensor_new(scope->runner->records, home, is_shaped ? foreign->dtype : PDV_UINT8, 0);
  if (!loan) return pdvi_out_of_memory();
  pdvi_lender lender = managed->versioned
                           ? (pdvi_lender){.release = delete_versioned, .arg = managed->versioned}
                           : (pdvi_lender){.release = delete_legacy, .arg = managed->legacy};
  pdv_error *error = is_shaped ? pdvi_tensor_set_shape(loan, layout->rank, layout->dims)
                               : pdvi_tensor_set_shape(loan, 1, &bytes);
  if (!error) error = pdvi_tensor_adopt(scope->runner, loan, foreign->span, lender);
  if (error) return error;
  *managed = (pdv_dlpack){0};
  pdvi_tensor_settle(loan, NULL);
  return NULL;
}

/* The producer's work becomes the loan's last write, which every queue that reads it waits for. */
static pdv_error *admit_to_gpu(pdv_scope *scope, pdv_tensor *loan,
                               const pdv_dlpack_options *options) {
  pdvi_queue *queue = NULL;
  pdv_error *error = pdvi_queue_for(scope->runner, loan->device, &queue);
  if (!error) error = pdvi_cuda_check_memory(queue->handle, &loan->array);
  if (error || options->no_stream) return error;
  error = pdvi_cuda_follow(queue->handle, options->stream);
  return error ? error : pdvi_fence_mark(queue, loan, NULL);
}

/* A ready tensor on `home`. */
static pdv_error *receive(pdv_scope *scope, pdv_device *home, const pdvi_foreign *foreign,
                          const pdv_dlpack_options *options, pdv_dlpack *managed,
                          pdv_tensor **out_value) {
  bool wants_copy =
      options->copy == PDV_DLPACK_COPY_ALWAYS && !(foreign->flags & PDVI_DL_IS_COPIED);
  pdv_tensor *loan = NULL;
  pdv_error *error = borrow(scope, home, foreign, managed, &loan);
  if (!error && foreign->count && !pdvi_foreign_is_on_host(foreign))
    error = admit_to_gpu(scope, loan, options);
  if (!error && (wants_copy || layout_flaw(foreign)))
    error = pdvi_foreign_gather(scope, foreign, loan, out_value);
  else if (!error)
    *out_value = pdv_tensor_retain(loan);
  pdv_tensor_release(loan);
  return error;
}

static pdv_error *import(pdv_scope *scope, pdv_dlpack *managed, const pdv_dlpack_options *given,
                         pdv_tensor **out_tensor) {
  pdv_dlpack_options options;
  pdvi_foreign foreign;
  pdv_device *home = NULL;
  pdv_tensor *value = NULL;
  pdv_error *error = pdvi_dlpack_read_options(given, &options);
  if (!error) error = pdvi_foreign_read(*managed, &foreign);
  if (!error) error = pdvi_dlpack_check_copy(&options, layout_flaw(&foreign));
  if (!error) error = find_home(scope, &foreign, &home);
  if (!error) error = pdvi_device_check_present(home);
  if (!error && scope->device && scope->device != home)
    error = pdvi_dlpack_check_copy(&options, "the memory is not on the scope's device");
  if (!error) error = receive(scope, home, &foreign, &options, managed, &value);
  if (!error) error = pdvi_execute_constant(scope, value, out_tensor);
  pdv_tensor_release(value);
  pdv_device_release(home);
  return error;
}

pdv_tensor *pdv_from_dlpack(pdv_scope *scope, pdv_dlpack managed,
                            const pdv_dlpack_options *options) {
  pdv_tensor *tensor = NULL;
  pdv_error *error = pdvi_scope_check(scope);
  if (!error && (error = import(scope, &managed, options, &tensor)))
    error = pdvi_error_locate(error, __func__, NULL, -1);
  pdv_dlpack_delete(managed); /* unless a tensor has taken it */
  return pdvi_scope_result(scope, error, tensor);
}

pdv_error *pdv_dlpack_stream(pdv_scope *scope, int ordinal, struct CUstream_st **out_stream) {
  if (!out_stream) return pdvi_null_argument(__func__, "out_stream");
  *out_stream = NULL;
  pdvi_queue *queue = NULL;
  pdv_error *error = pdvi_scope_check(scope);
  if (error) return error;
  pdv_device *device = find_gpu(scope, ordinal);
  if (!device) return pdvi_error_locate(no_such_gpu(ordinal), __func__, NULL, -1);
  error = pdvi_device_check_present(device);
  if (!error) error = pdvi_queue_for(scope->runner, device, &queue);
  if (error) return pdvi_error_locate(error, __func__, NULL, -1);
  *out_stream = pdvi_cuda_queue_stream(queue->handle);
  return NULL;
}
