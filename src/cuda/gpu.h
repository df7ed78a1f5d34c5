/* A physical GPU, which any number of a context's devices share. */
#ifndef PDVI_CUDA_GPU_H
#define PDVI_CUDA_GPU_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/refs.h"
#include "cuda/driver.h"

enum { PDVI_MOST_GPUS = 64, PDVI_FUNCTION_BUCKETS = 256, PDVI_REPORTS_KEPT = 64 };

typedef struct pdvi_gpu {
  struct pdvi_machine *machine;
  int ordinal;
  CUdevice device;
  int multiprocessors;
  int major, minor; /* its compute capability */
  size_t memory_bytes;
  bool has_pools;
  _Atomic(pdv_error *) failure; /* once set, it is every later call's error */
  atomic_uint_fast64_t reaches; /* bit i: its kernels and copies can use GPU i's memory */

  /* Set when its first queue opens. */
  atomic_bool is_started;
  CUcontext context;
  CUmemoryPool pool; /* NULL without pools */
  CUstream releases; /* where memory is given up, after its last uses */
  CUstream relay;    /* its half of copies that pass through the host */

  pthread_mutex_t lock; /* guards the next two; no call that can block is made under it */
  struct pdvi_event *spare_events;
  struct pdvi_report_batch *report_batches;

  /* Written under the machine's start_lock. */
  struct pdvi_module *modules;
  _Atomic(struct pdvi_function *) functions[PDVI_FUNCTION_BUCKETS];
} pdvi_gpu;

/* A context's GPUs. */
typedef struct pdvi_machine {
  pdvi_refs refs; /* one a device */
  bool uses_tf32;
  double collective_seconds;
  pthread_mutex_t start_lock;
  _Atomic(struct pdvi_nccl *) nccl; /* NULL until it is first asked for */
  atomic_bool has_false_peers;      /* the driver claims a link that could not be used */
  /* Bit i: GPU i has borrowed memory that peers can copy, but that their kernels cannot use. */
  atomic_uint_fast64_t guarded;

  /* See alarm.h. */
  atomic_uint_fast64_t tickets;
  atomic_uint_fast64_t report_count;
  pthread_mutex_t report_lock;
  uint64_t reported[PDVI_REPORTS_KEPT];
  struct pdvi_report *spare_reports;

  int gpu_count;
  pdvi_gpu gpus[];
} pdvi_machine;

/* The state of a device. */
typedef struct pdvi_gpu_device {
  pdvi_gpu *gpu;
  char name[16];                   /* "GPU:2" */
  atomic_int_fast64_t allocations; /* those that the runtime did not ask for, and so on */
  atomic_int_fast64_t host_waits;
  struct hwloc_bitmap_s *near_cpus;
} pdvi_gpu_device;

static inline uint64_t pdvi_gpu_bit(const pdvi_gpu *gpu) { return UINT64_C(1) << gpu->ordinal; }

/* Calls a driver function, and returns NULL or its error. A fatal one becomes the GPU's failure. */
#define PDVI_CUDA(gpu, function, ...) \
  pdvi_gpu_check(gpu, #function, pdvi_driver.function(__VA_ARGS__))

pdv_error *pdvi_gpu_error(pdvi_gpu *gpu, const char *function, CUresult result)
    __attribute__((cold));

static inline pdv_error *pdvi_gpu_check(pdvi_gpu *gpu, const char *function, CUresult result) {
  return result == CUDA_SUCCESS ? NULL : pdvi_gpu_error(gpu, function, result);
}

/* cuBLAS and NCCL have only vague words for a GPU that is lost, so when `what` has failed in one of
 * them this asks the driver. Returns the GPU's failure if it is lost, and otherwise NULL. */
pdv_error *pdvi_gpu_find_loss(pdvi_gpu *gpu, const char *what);

/* A new reference to why the GPU cannot be used; or NULL. */
pdv_error *pdvi_gpu_failure(pdvi_gpu *gpu);

/* Takes `error`, which may be NULL, as the GPU's failure: for one that nobody can be told of now.
 */
void pdvi_gpu_fail(pdvi_gpu *gpu, pdv_error *error);

/* Makes a started GPU's context current until the leave, which is not called after an error. The
 * thread may be the user's, so it gets its own context back. They nest. */
pdv_error *pdvi_gpu_enter(pdvi_gpu *gpu);
void pdvi_gpu_leave(pdvi_gpu *gpu);

/* The same for giving things back, which is done on a failed GPU too. False if it cannot be. */
bool pdvi_gpu_enter_to_release(pdvi_gpu *gpu);

/* These block until the work is done or never will be; the first gives up at `deadline`, and
 * returns false. Any context may be current. */
bool pdvi_gpu_await_event(pdvi_gpu *gpu, CUevent event, int64_t deadline);
pdv_error *pdvi_gpu_await_stream(pdvi_gpu *gpu, CUstream stream);

/* Some driver calls wait for running kernels while they hold a lock that launches need: freeing,
 * pinning, loading a kernel, destroying a handle. If one came between two ranks' launches of an
 * NCCL call, the first rank's kernel would wait for ever. So they take this lock, which is the
 * process's, shared; and NCCL's launches take it exclusively. Neither nests. */
void pdvi_shared_lock(void);
void pdvi_exclusive_lock(void);
void pdvi_unlock(void);

static inline CUresult pdvi_unlock_after(CUresult result) {
  pdvi_unlock();
  return result;
}

/* PDVI_CUDA under the shared lock. */
#define PDVI_CUDA_BLOCKING(gpu, function, ...) \
  (pdvi_shared_lock(),                         \
   pdvi_gpu_check(gpu, #function, pdvi_unlock_after(pdvi_driver.function(__VA_ARGS__))))

#endif
