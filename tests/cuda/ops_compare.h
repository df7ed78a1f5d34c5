/* Runs one expression on a CPU, on a GPU, and on that GPU with misaligned inputs:
 *
 *     pdv_tensor *x = any(PDV_FLOAT32, 0, NULL);
 *     EXPECT_AS_CPU(pdv_relu(s, in(x)));
 */
#ifndef TESTS_CUDA_OPS_COMPARE_H
#define TESTS_CUDA_OPS_COMPARE_H

#include "cuda/gpus.h"

typedef enum place { ON_CPU, ALIGNED, MISALIGNED, PLACES } place;

extern pdv_scope *host, *device;

/* Where the expression is running. */
extern pdv_scope *s;
extern place current;

void open_both(void);

/* Seeded inputs, on the host. Those of `whole` are small integers, which add exactly in any order.
 */
pdv_tensor *between(double low, double high, pdv_dtype dtype, int rank, const int64_t *dims);
pdv_tensor *any(pdv_dtype dtype, int rank, const int64_t *dims);
pdv_tensor *whole(pdv_dtype dtype, int rank, const int64_t *dims);

/* Such an input, in the current place. */
pdv_tensor *in(pdv_tensor *x);

bool have_same_bits(pdv_tensor *x, pdv_tensor *y);

/* The GPU's two results must have the same bits, and with no epsilons the CPU's too. */
void expect_alike(int line, pdv_tensor *const results[PLACES], double epsilons);

#define EXPECT_NEAR_CPU(expression, epsilons)             \
  do {                                                    \
    pdv_tensor *results_[PLACES];                         \
    for (current = ON_CPU; current < PLACES; current++) { \
      s = current == ON_CPU ? host : device;              \
      results_[current] = (expression);                   \
    }                                                     \
    expect_alike(__LINE__, results_, epsilons);           \
  } while (0)
#define EXPECT_AS_CPU(expression) EXPECT_NEAR_CPU(expression, 0)

#endif
