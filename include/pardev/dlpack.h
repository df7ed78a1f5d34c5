/* Tensors from and to other libraries, by DLPack. This header neither needs dlpack.h nor clashes
 * with any version of it. */
#ifndef PARDEV_DLPACK_H
#define PARDEV_DLPACK_H

#include <pardev/direct.h>

PDV_BEGIN_DECLS

struct CUstream_st;
struct DLManagedTensor;
struct DLManagedTensorVersioned;

/* A managed tensor in either form: exactly one is not NULL. */
typedef struct pdv_dlpack {
  struct DLManagedTensorVersioned *versioned;
  struct DLManagedTensor *legacy;
} pdv_dlpack;

typedef enum pdv_dlpack_copy {
  PDV_DLPACK_COPY_IF_NEEDED = 0,
  PDV_DLPACK_COPY_ALWAYS = 1,
  PDV_DLPACK_COPY_NEVER = 2 /* where one is needed, FAILED_PRECONDITION with the reason */
} pdv_dlpack_copy;

typedef struct pdv_dlpack_options {
  size_t size;
  pdv_dlpack_copy copy;
  bool legacy; /* export that form. It cannot say read-only, so it needs a copy */

  /* The rest is for CUDA memory. An import is read after the work that `stream` has now, and an
   * export is written before the work that it gets later. NULL is CUDA's legacy default stream. */
  struct CUstream_st *stream;
  bool no_stream; /* order nothing; Python's stream=-1 */
  /* `stream` will outlive the export, as the legacy default stream always does. The deleter may
   * then be called while reads are still queued there; otherwise they must have ended. */
  bool stream_lasts;
} pdv_dlpack_options;

/* Puts `managed` on the scope's device, as pdv_constant would. Memory that is there already,
 * row-major and aligned is used in place, and must not change until the deleter has run.
 *
 * It takes `managed`, on failure too. The deleter runs exactly once, on the thread that drops the
 * last use, which first waits for any GPU work that reads the memory. */
PDV_API pdv_tensor *pdv_from_dlpack(pdv_scope *scope, pdv_dlpack managed,
                                    const pdv_dlpack_options *options);

/* Blocks until `x` is done, and exports it where pdv_dlpack_device says. Shared memory is flagged
 * read-only; a copy is flagged as one, and is the consumer's to change. A variable gives its value
 * now. A tensor of several parts must be unpacked, except by a replica, which gets its own.
 *
 * Any thread may call the deleter, after the context has closed too. An error leaves two NULLs,
 * and does not fail the scope. */
PDV_API PDV_MUST_USE pdv_error *pdv_to_dlpack(pdv_scope *scope, pdv_tensor *x,
                                              const pdv_dlpack_options *options,
                                              pdv_dlpack *out_managed);

/* Calls the deleter, if there is one: for a managed tensor that nobody has taken. */
PDV_API void pdv_dlpack_delete(pdv_dlpack managed);

/* Where the device's tensors are exported: type 2 (kDLCUDA) with the CUDA ordinal, or else type 1
 * (kDLCPU) with 0. A device of several replicas is UNIMPLEMENTED. */
PDV_API PDV_MUST_USE pdv_error *pdv_dlpack_device(const pdv_device *device, int32_t *out_type,
                                                  int32_t *out_id);

/* A stream of the CUDA device with that ordinal, lent while the scope is open, for a producer to
 * order its work against. Name it again in the import's options. */
PDV_API PDV_MUST_USE pdv_error *pdv_dlpack_stream(pdv_scope *scope, int ordinal,
                                                  struct CUstream_st **out_stream);

/* The producer's own memory, for pdv_collect_buffers to change in place. It must be on the host,
 * row-major, and flagged neither read-only nor copied. `managed` stays the caller's, to keep for as
 * long as the buffer is used. */
PDV_API PDV_MUST_USE pdv_error *pdv_dlpack_buffer(pdv_dlpack managed, pdv_buffer *out_buffer);

PDV_END_DECLS

#endif
