#include "ops/matmul.h"

#include "ops/define.h"
#include "ops/gradients.h"
#include "ops/shapes.h"

/* An operand as a batch of matrices. A vector has the shared axis alone. */
typedef struct operand {
  const pdv_array *array;
  int batch_rank;
  int64_t shared; /* the length that is summed over */
  int64_t kept;
  bool transposed;
} operand;

static operand operand_at(const pdv_call *call, int input) {
  const pdv_array *array = pdv_call_input(call, input);
  if (array->rank == 1) return (operand){array, 0, array->dims[0], 1, false};
  bool transposed = pdv_call_int(call, input == 0 ? "transpose_a" : "transpose_b", false);
  bool shared_is_last = (input == 0) != transposed;
  const int64_t *matrix = &array->dims[array->rank - 2];
  return (operand){array, array->rank - 2, matrix[shared_is_last], matrix[!shared_is_last],
                   transposed};
}

static pdv_error *mismatch(const pdv_call *call, const char *fault) {
  return PDVI_INVALID("a has shape %s%s and b has shape %s%s: %s",
                      PDVI_SHAPE_TEXT(pdv_call_input(call, 0)),
                      pdv_call_int(call, "transpose_a", false) ? ", transposed," : "",
                      PDVI_SHAPE_TEXT(pdv_call_input(call, 1)),
                      pdv_call_int(call, "transpose_b", false) ? ", transposed" : "", fault);
}

static pdv_error *matmul_shape(pdv_call *call) {
  if (pdv_call_input(call, 0)->rank == 0 || pdv_call_input(call, 1)->rank == 0)
    return mismatch(call, "both need an axis");
  operand a = operand_at(call, 0);
  operand b = operand_at(call, 1);
  if (a.shared != b.shared) return mismatch(call, "the inner lengths differ");
  pdvi_shape shape = pdvi_shape_from(a.batch_rank, a.array->dims);
  if (!pdvi_broadcast_with(&shape, b.batch_rank, b.array->dims))
    return mismatch(call, "the batch axes do not broadcast");
  if (a.array->rank > 1) shape.dims[shape.rank++] = a.kept;
  if (b.array->rank > 1) shape.dims[shape.rank++] = b.kept;
  return pdv_call_set_shape(call, 0, shape.rank, shape.dims);
}

void pdvi_plan_matmul(const pdv_call *call, pdvi_product *out_product, pdvi_walk *out_batch) {
  operand a = operand_at(call, 0);
  operand b = operand_at(call, 1);
  *out_product = (pdvi_product){a.kept, b.kept, a.shared, a.transposed, b.transposed};
  int batch_rank = a.batch_rank > b.batch_rank ? a.batch_rank : b.batch_rank;
  pdvi_walk_start(out_batch, batch_rank, pdv_call_output(call, 0)->dims);
  pdvi_walk_broadcast(out_batch, 0, a.batch_rank, a.array->dims);
  pdvi_walk_broadcast(out_batch, 1, b.batch_rank, b.array->dims);
  pdvi_walk_simplify(out_batch);
  /* Matrices of a that follow each other and meet the same b are one taller matrix. */
  const pdvi_walk_axis *last = &out_batch->axes[out_batch->rank - 1];
  if (a.transposed || last->strides[1] != 0) return;
  int64_t stacked = pdvi_walk_pop(out_batch).length;
  out_product->m *= stacked;
  for (int axis = 0; axis < out_batch->rank; axis++) out_batch->axes[axis].strides[0] /= stacked;
}

static const pdv_attr_def matmul_attrs[] = {{"transpose_a", PDV_ATTR_BOOL, false},
                                            {"transpose_b", PDV_ATTR_BOOL, false}};

static const pdv_op_def ops[] = {
    {.name = "matmul",
     .summary = "The matrix product of a and b, over broadcast batch axes",
     .inputs = {"a", "b"},
     .min_inputs = 2,
     .output_count = 1,
     PDVI_ATTRS(matmul_attrs),
     .dtypes = PDV_NUMBER_DTYPES,
     .shape_rule = matmul_shape,
     PDVI_LATE_GRADIENT(pdvi_matmul_gradient)},
};

const pdvi_op_family pdvi_matmul_ops = {ops, PDVI_COUNT_OF(ops)};

pdv_tensor *pdv_matmul(pdv_scope *scope, pdv_tensor *a, pdv_tensor *b) {
  return pdv_apply(scope, "matmul", (pdv_tensor *[]){a, b}, 2, NULL, 0);
}

pdv_tensor *pdv_matmul_transposed(pdv_scope *scope, pdv_tensor *a, pdv_tensor *b, bool transpose_a,
                                  bool transpose_b) {
  pdvi_attrs attrs = {0};
  pdvi_attrs_bool(&attrs, "transpose_a", transpose_a);
  pdvi_attrs_bool(&attrs, "transpose_b", transpose_b);
  return pdvi_apply(scope, "matmul", (pdv_tensor *[]){a, b}, 2, &attrs);
}
