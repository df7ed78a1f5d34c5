/* Seeded inputs, from a notation such as "[3,1] positive[4]": for each, a kind and a shape.
 *
 *   (none)    floats in (-2, 2), or integers up to 9 in magnitude, of the case's dtype
 *   positive  the same, but at least 1/4 or 1
 *   edge      NaN, the infinities, both zeros and the like, or large integers; all pairs meet in
 *             "edge[8,1] edge[8]"
 *   wide      floats in (-200, 200), whose exponentials overflow
 *   flags     bools; `true` is all true
 *   rate      a positive float32
 *   indexN    int64 from -N to N - 1
 *   labelN    int32 from 0 to N - 1
 *   numberN   int64 that are all N */
#ifndef SUITE_OPERANDS_H
#define SUITE_OPERANDS_H

#include "reference.h"

/* Returns their count. Every value is exactly one of its dtype, and the caller frees them. */
int make_operands(const char *notation, pdv_dtype dtype, uint64_t seed,
                  array out_operands[MOST_OPERANDS]);

#endif
