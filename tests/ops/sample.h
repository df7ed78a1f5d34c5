/* Tensors on the host, in a form that makes references easy to write and shares no code with the
 * library. A long double holds every value of every dtype exactly. */
#ifndef TESTS_OPS_SAMPLE_H
#define TESTS_OPS_SAMPLE_H

#include <pardev/pardev.h>

typedef long double number;

typedef struct shape {
  int rank;
  int64_t dims[PDV_MAX_RANK];
} shape;

#define LIST(...) ((const int64_t[]){__VA_ARGS__})
#define SHAPE(...) ((shape){sizeof LIST(__VA_ARGS__) / sizeof(int64_t), {__VA_ARGS__}})
#define SCALAR ((shape){0})

typedef struct sample {
  struct sample *older;
  pdv_dtype dtype;
  shape shape;
  int64_t count;
  number values[];
} sample;

#define ALL_DTYPES (PDV_NUMBER_DTYPES | PDV_DTYPE_BIT(PDV_BOOL))

/* The first of the set after `dtype`; PDV_NO_DTYPE at the end. */
pdv_dtype next_dtype(uint32_t dtypes, pdv_dtype dtype);
#define EACH_DTYPE(dtype, dtypes)                                 \
  for (pdv_dtype dtype = next_dtype(dtypes, PDV_NO_DTYPE); dtype; \
       (dtype) = next_dtype(dtypes, dtype))

bool is_float(pdv_dtype dtype);
number greatest(pdv_dtype dtype);
number least(pdv_dtype dtype);

/* The gap between 1 and the next float, and the least positive one; 0 for an integer dtype. */
number epsilon_of(pdv_dtype dtype);
number tiniest(pdv_dtype dtype);

/* A float dtype's nearest value. An integer dtype takes an integer, and wraps it. */
number rounded(pdv_dtype dtype, number value);

/* The two's complement of an integer, for references that wrap. */
uint64_t bits_of(number integer);

void encode(pdv_dtype dtype, number value, void *element);
number decode(pdv_dtype dtype, const void *element);

/* Draws repeat from one call of forget_samples to the next. Both ends are included. */
int64_t draw_between(int64_t low, int64_t high);
shape draw_shape(int least_rank, int most_rank, int64_t least_length, int64_t most_length);

/* A shape that broadcasts to `whole`. */
shape draw_part_of(shape whole);

/* Samples live until forget_samples. */
sample *zeros(pdv_dtype dtype, shape dims);
sample *listed(pdv_dtype dtype, shape dims, const number *values);
#define VALUES(dtype, dims, ...) listed(dtype, dims, (const number[]){__VA_ARGS__})

/* Values between -4 and 4, as far as the dtype has them. */
sample *tame(pdv_dtype dtype, shape dims);

/* Also the ends of the dtype's range, arbitrary bits, NaN, infinities, -0 and denormals. */
sample *wild(pdv_dtype dtype, shape dims);

/* Integers from `low` to `high`. */
sample *between(pdv_dtype dtype, shape dims, int64_t low, int64_t high);

void forget_samples(void);

/* Where a flat position lies on each axis, and back. An axis of length 1 takes any coordinate. */
void coordinates_of(shape dims, int64_t position, int64_t *out_coordinates);
int64_t position_of(shape dims, const int64_t *coordinates);

/* The position in `part` that broadcasting reads for that position of `whole`. */
int64_t broadcast_position(shape part, shape whole, int64_t position);

#endif
