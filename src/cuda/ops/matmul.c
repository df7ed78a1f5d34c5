/* The kernel of matmul. */
#include "cuda/ops/matmul.h"

#include "cuda/ops/blas.h"
#include "cuda/ops/copy.h"
#include "cuda/ops/kernels.h"
#include "cuda/ops/launch.h"
#include "cuda/ops/make.h"
#include "ops/scratch.h"

enum { A, B };

/* That of the device's own allocations, and the most that cuBLAS looks at. */
enum { ALIGNMENT = 256 };

static pdv_error *multiply_integers(pdv_call *call, const pdvi_product *p, const pdvi_walk *batch) {
  const pdv_array *out = pdv_call_output(call, 0);
  pdvi_matmul_args args = {.out = pdvi_operand_of(out),
                           .a = pdvi_operand_of(pdv_call_input(call, A)),
                           .b = pdvi_operand_of(pdv_call_input(call, B)),
                           .count = out->count,
                           .m = pdvi_divisor_of(p->m),
                           .n = pdvi_divisor_of(p->n),
                           .k = p->k,
                           .a_strides = {p->transpose_a ? 1 : p->k, p->transpose_a ? p->m : 1},
                           .b_strides = {p->transpose_b ? 1 : p->n, p->transpose_b ? p->k : 1}};
  pdvi_plan_places(batch, &args.batch);
  return pdvi_launch_threads(call, pdvi_matmul_image, "pdvi_matmul_integers", out->count, &args);
}

/* cuBLAS picks its kernel, and with it the order of the additions, by the operands' alignment. */
static pdv_error *align_operand(pdv_call *call, int input, void **out_data) {
  const pdv_array *x = pdv_call_input(call, input);
  *out_data = x->data;
  if ((uintptr_t)x->data % ALIGNMENT == 0) return NULL;
  pdv_error *error = pdvi_scratch(call, x->count, pdv_dtype_size(x->dtype), out_data);
  return error ? error : pdvi_cuda_copy_array(call, *out_data, x);
}

/* One call of cuBLAS takes the last axis of the batch. */
static pdv_error *multiply_floats(pdv_call *call, const pdvi_product *p, pdvi_walk *batch) {
  const pdv_array *out = pdv_call_output(call, 0);
  pdvi_stream *stream;
  void *operands[2] = {NULL};
  pdv_error *error = pdvi_stream_of(call, &stream);
  for (int i = A; !error && i <= B; i++) error = align_operand(call, i, &operands[i]);
  pdvi_walk_axis run = batch->rank > 0 ? pdvi_walk_pop(batch) : (pdvi_walk_axis){.length = 1};
  int64_t size = (int64_t)pdv_dtype_size(out->dtype);
  pdvi_cursor at = {0};
  for (int64_t done = 0; !error && done < out->count; done += run.length * p->m * p->n) {
    error = pdvi_cublas_multiply(stream, out->dtype, p, run, (char *)out->data + done * size,
                                 (char *)operands[A] + at.offsets[A] * p->m * p->k * size,
                                 (char *)operands[B] + at.offsets[B] * p->k * p->n * size);
    pdvi_walk_next(batch, &at);
  }
  return error;
}

pdv_error *pdvi_cuda_matmul(pdv_call *call) {
  const pdv_array *out = pdv_call_output(call, 0);
  if (out->count == 0) return NULL;
  if (pdv_call_input(call, A)->count == 0) return pdvi_cuda_fill(call, 0);
  pdvi_product product;
  pdvi_walk batch;
  pdvi_plan_matmul(call, &product, &batch);
  if (PDV_DTYPE_BIT(out->dtype) & PDV_INTEGER_DTYPES)
    return multiply_integers(call, &product, &batch);
  return multiply_floats(call, &product, &batch);
}
