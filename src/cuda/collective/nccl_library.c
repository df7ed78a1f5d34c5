#include "cuda/collective/nccl_library.h"

#include "base/error.h"

/* Earlier ones leave a non-blocking communicator pointing into the thread that last launched on it,
 * which may have ended when the next call or the abort follows the pointer. */
enum { OLDEST_VERSION = NCCL_VERSION(2, 27, 0) };

pdv_error *pdvi_nccl_load(pdvi_nccl_library *out_library) {
  int version = 0;
  pdv_error *error = pdvi_library_load("NCCL, which any_order needs,", "libnccl.so.2",
                                       PDVI_NCCL_FUNCTIONS(PDVI_FUNCTION_NAME), out_library);
  if (!error) error = PDVI_NCCL(out_library, ncclGetVersion, &version);
  if (error || version >= OLDEST_VERSION) return error;
  return pdv_error_new(PDV_UNAVAILABLE, "NCCL is too old: its version code is %d, and %d is needed",
                       version, OLDEST_VERSION);
}

pdv_error *pdvi_nccl_check(const pdvi_nccl_library *library, const char *what,
                           ncclResult_t result) {
  if (result == ncclSuccess || result == ncclInProgress) return NULL;
  return pdv_error_new(PDV_INTERNAL, "%s failed: %s", what, library->ncclGetErrorString(result));
}
