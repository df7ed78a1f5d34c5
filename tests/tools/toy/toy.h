/* A toy back end with the mandatory core of ops, as a plugin. Queued work runs only when a fence
 * behind it is awaited, and memory that is new or freed holds NaN, so a mistake shows every time.
 * The plugin has one type of device for each mistake, and the type SOUND, which makes none. */
#ifndef TESTS_TOOLS_TOY_H
#define TESTS_TOOLS_TOY_H

#include <pardev/pardev.h>

/* X(type). Each is also the name of its flaw. */
#define TOY_TYPES(X)                                                           \
  X(SOUND)                                                                     \
  X(NO_WAIT)       /* `wait_fence` does nothing */                             \
  X(NO_WRITE_WAIT) /* ... unless `reads` is true */                            \
  X(EARLY_FREE)    /* `free_after` ignores its fences */                       \
  X(EAGER_UPLOAD)  /* `copy` from the host does not wait its turn */           \
  X(NO_OFFSET)     /* `copy` ignores `from_offset` */                          \
  X(WRONG_STRIDE)  /* `transpose` takes its strides from the result's shape */ \
  X(WRONG_ZERO)    /* `neg` is 0 - x */                                        \
  X(NOTHING)       /* has no kernel */                                         \
  X(STUCK)         /* no fence passes */                                       \
  X(KILLED)        /* `matmul` ends the process */

#define TOY_FLAW(type) type,
typedef enum flaw { TOY_TYPES(TOY_FLAW) FLAW_COUNT } flaw;

enum { TOY_RANK = PDV_MAX_RANK + 1, TOY_KERNEL_COUNT = 10 };

typedef struct view {
  float *data;
  int64_t strides[TOY_RANK];
} view;

typedef float formula_fn(float out, float x, float y);

/* At each position, out = formula(out, x, y). Without a formula, out = value. */
typedef struct loop {
  int rank;
  int64_t dims[TOY_RANK];
  view out, x, y;
  formula_fn *formula;
  float value;
} loop;

/* A device's state is its flaw. */
extern const pdv_device_table toy_table;
extern const pdv_kernel_def toy_kernels[TOY_KERNEL_COUNT];

flaw toy_flaw(const pdv_call *call);
pdv_error *toy_queue_loop(pdv_call *call, const loop *queued);
void toy_run_loop(const loop *l);

#endif
