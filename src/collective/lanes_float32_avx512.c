typedef float real;
#define REAL_DTYPE PDV_FLOAT32
#include "collective/real_lanes.h"

const pdvi_lanes pdvi_float32_avx512_lanes = REAL_LANES;
