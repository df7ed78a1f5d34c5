#include "cuda/ops_compare.h"

#include "ops/offset.h"

pdv_scope *host, *device, *s;
place current;
static int64_t draws;

void open_both(void) {
  device = open_gpus(1);
  host = sync_scope_on(cpu(0));
  draws = 0;
}

static pdv_tensor *real(double value) { return pdv_scalar(host, PDV_FLOAT64, value); }

pdv_tensor *between(double low, double high, pdv_dtype dtype, int rank, const int64_t *dims) {
  pdv_tensor *counter = pdv_scalar(host, PDV_INT64, (double)draws++);
  pdv_tensor *unit = pdv_random_uniform(host, PDV_FLOAT64, rank, dims, 1, counter, false);
  return pdv_cast(host, pdv_add(host, pdv_mul(host, unit, real(high - low)), real(low)), dtype);
}

pdv_tensor *any(pdv_dtype dtype, int rank, const int64_t *dims) {
  return between(-100, 100, dtype, rank, dims);
}

pdv_tensor *whole(pdv_dtype dtype, int rank, const int64_t *dims) {
  return pdv_cast(host, between(-4, 5, PDV_INT8, rank, dims), dtype);
}

typedef struct contents {
  pdv_dtype dtype;
  int rank;
  int64_t dims[PDV_MAX_RANK];
  int64_t count;
  size_t bytes;
  char *buffer; /* has one spare element in front */
  char *data;
} contents;

static contents read_contents(pdv_tensor *x) {
  contents read = {.dtype = pdv_tensor_dtype(x), .count = 1};
  EXPECT_OK(pdv_tensor_shape(x, &read.rank, read.dims));
  for (int axis = 0; axis < read.rank; axis++) read.count *= read.dims[axis];
  size_t size = pdv_dtype_size(read.dtype);
  read.bytes = read.count * size;
  read.buffer = calloc(read.count + 1, size);
  assert_non_null(read.buffer);
  read.data = read.buffer + size;
  EXPECT_OK(pdv_tensor_read(x, read.data, read.bytes));
  return read;
}

pdv_tensor *in(pdv_tensor *x) {
  if (current == ON_CPU) return x;
  if (current == ALIGNED) return pdv_copy(s, x, gpu(0));
  contents read = read_contents(x);
  pdv_tensor *placed =
      borrow_at_offset(s, read.dtype, read.rank, read.dims, read.buffer, 1, read.count);
  free(read.buffer);
  return placed;
}

bool have_same_bits(pdv_tensor *x, pdv_tensor *y) {
  contents first = read_contents(x);
  contents second = read_contents(y);
  bool are_same = first.dtype == second.dtype && first.bytes == second.bytes &&
                  memcmp(first.dims, second.dims, sizeof first.dims) == 0 &&
                  memcmp(first.data, second.data, first.bytes) == 0;
  free(first.buffer);
  free(second.buffer);
  return are_same;
}

/* Relative to the wanted value, plus 1. It is NaN if any element is. */
static double greatest_error(pdv_tensor *got, pdv_tensor *wanted) {
  got = pdv_cast(host, pdv_copy(host, got, cpu(0)), PDV_FLOAT64);
  wanted = pdv_cast(host, wanted, PDV_FLOAT64);
  pdv_tensor *errors = pdv_div(host, pdv_abs(host, pdv_sub(host, got, wanted)),
                               pdv_add(host, pdv_abs(host, wanted), real(1)));
  double greatest = NAN;
  EXPECT_OK(pdv_tensor_read(pdv_max(host, errors, 0, NULL, false), &greatest, sizeof greatest));
  return greatest;
}

void expect_alike(int line, pdv_tensor *const results[PLACES], double epsilons) {
  pdv_dtype dtype = pdv_tensor_dtype(results[ON_CPU]);
  const char *name = pdv_dtype_name(dtype);
  if (!have_same_bits(results[ALIGNED], results[MISALIGNED]))
    fail_msg("line %d: a %s result depends on alignment", line, name);
  if (have_same_bits(results[ALIGNED], results[ON_CPU])) return;
  if (epsilons == 0) fail_msg("line %d: a %s result is not the CPU's", line, name);
  /* A 16-bit result is a float32 one, rounded: it may fall on the other side of a tie. */
  double allowed = epsilons * (dtype == PDV_FLOAT64 ? 0x1p-52 : 0x1p-23);
  if (pdv_dtype_size(dtype) == 2) allowed += dtype == PDV_FLOAT16 ? 0x1p-10 : 0x1p-7;
  double error = greatest_error(results[ALIGNED], results[ON_CPU]);
  if (!(error <= allowed)) fail_msg("line %d: a %s result is off by %g", line, name, error);
}
