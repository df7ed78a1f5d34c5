#include <stdint.h>

typedef double scalar;
typedef double real __attribute__((vector_size(16)));
typedef int64_t real_bits __attribute__((vector_size(16)));

#include "cpu/portable_real.h"
#include "cpu/real_loops.h"

const pdvi_loops pdvi_float64_loops = {.dtype = PDV_FLOAT64, REAL_LOOPS};
