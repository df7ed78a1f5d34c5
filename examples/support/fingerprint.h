/* Evidence that replicas agree with each other, and one run with another. */
#ifndef SUPPORT_FINGERPRINT_H
#define SUPPORT_FINGERPRINT_H

#include <pardev/pardev.h>

typedef struct fingerprint {
  uint64_t hash;           /* 64-bit FNV-1a of the first replica's bytes, tensor after tensor */
  bool replicas_identical; /* byte for byte within a process, and by hash between them */
} fingerprint;

/* `tensors` are on `parallel`, and each has one shape on all replicas. Every process of the job
 * calls it. Exits on failure. */
fingerprint fingerprint_of(pdv_device *parallel, pdv_tensor *const *tensors, int count);

#endif
