#include "cuda/collective/launch.h"

#include "ops/formulas.h"

/* Up to this many elements, vectors would not repay a second launch for the ones left over. */
enum { FEW_ELEMENTS = 4096 };

pdv_error *pdvi_launch_flat(pdvi_stream *stream, const void *image, const char *name,
                            int64_t threads, const void *argument) {
  uint32_t blocks = (uint32_t)((threads + PDVI_TREE_THREADS - 1) / PDVI_TREE_THREADS);
  return pdvi_launch(stream, image, name, blocks, PDVI_TREE_THREADS, argument);
}

/* How many of the elements the kernels in sums.cu take. */
static int64_t count_in_vectors(const pdvi_tree_arguments *tree) {
  const pdvi_leaves *leaves = &tree->leaves;
  if (!(PDV_DTYPE_BIT(leaves->dtype) & PDV_FLOAT_DTYPES) || tree->out_dtype != leaves->dtype ||
      (tree->reduction != PDV_SUM && tree->reduction != PDV_MEAN) ||
      tree->leaf_count > PDVI_FEW_OPERANDS || tree->out_count > PDVI_FEW_OPERANDS)
    return 0;
  uintptr_t addresses = 0;
  for (int i = 0; i < PDVI_FEW_OPERANDS; i++)
    addresses |= (uintptr_t)leaves->data[i] | (uintptr_t)tree->out[i];
  int64_t left_over = tree->count % (PDVI_SUM_VECTOR_BYTES / leaves->element_size);
  if (addresses % PDVI_SUM_VECTOR_BYTES || (left_over && tree->count <= FEW_ELEMENTS)) return 0;
  return tree->count - left_over;
}

static pdvi_factor factor_of(double value) { return (pdvi_factor){value, (float)value}; }

/* Sums the first `count` elements, and moves the arguments past them. */
static pdv_error *launch_sum(pdvi_stream *stream, pdvi_tree_arguments *tree, int64_t count) {
  static const char *const names[] = {[PDV_FLOAT16] = "pdvi_sum_float16",
                                      [PDV_BFLOAT16] = "pdvi_sum_bfloat16",
                                      [PDV_FLOAT32] = "pdvi_sum_float32",
                                      [PDV_FLOAT64] = "pdvi_sum_float64"};
  pdvi_leaves *leaves = &tree->leaves;
  int64_t bytes = count * leaves->element_size;
  pdvi_sum_arguments sum = {.vectors = bytes / PDVI_SUM_VECTOR_BYTES,
                            .postscale = factor_of(tree->postscale),
                            .divisor = factor_of(tree->divisor)};
  for (int i = 0; i < PDVI_FEW_OPERANDS; i++) {
    sum.scales[i] = factor_of(leaves->scales[i]);
    sum.in[i] = leaves->data[i];
    sum.out[i] = tree->out[i];
    if (sum.in[i]) leaves->data[i] = (const char *)sum.in[i] + bytes;
    if (sum.out[i]) tree->out[i] = (char *)sum.out[i] + bytes;
  }
  tree->count -= count;
  return pdvi_launch_flat(stream, pdvi_sums_image, names[leaves->dtype], sum.vectors, &sum);
}

pdv_error *pdvi_launch_tree(pdvi_stream *stream, pdvi_tree_arguments *arguments) {
  int64_t in_vectors = count_in_vectors(arguments);
  pdv_error *error = in_vectors ? launch_sum(stream, arguments, in_vectors) : NULL;
  if (error) return error;
  pdv_dtype precision = pdvi_arithmetic_dtype(arguments->leaves.dtype);
  const char *name = precision == PDV_FLOAT32   ? "pdvi_tree_float32"
                     : precision == PDV_FLOAT64 ? "pdvi_tree_float64"
                                                : "pdvi_tree_integer";
  return pdvi_launch_flat(stream, pdvi_tree_image, name, arguments->count, arguments);
}
