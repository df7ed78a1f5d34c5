typedef double real;
#define REAL_DTYPE PDV_FLOAT64
#include "collective/real_lanes.h"

const pdvi_lanes pdvi_float64_lanes = REAL_LANES;
