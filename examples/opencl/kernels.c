/* The mandatory core, in float32. The library has checked the shapes and attributes and allocated
 * the output, so a kernel only says how to walk over the operands, and queues that. */
#include "opencl.h"

/* A driver may compile a kernel again for each size of work-group, so there is one. */
enum { GROUP_SIZE = 64, MOST_GROUPS = 1000 };

static const walk no_axes = {.count = 1};

static void add_axis(walk *w, int64_t length, int64_t a_step, int64_t b_step) {
  w->axes[w->rank].length = length;
  w->axes[w->rank].a_step = a_step;
  w->axes[w->rank].b_step = b_step;
  w->rank++;
  w->count = (cl_long)((cl_ulong)w->count * length); /* beside a 0, lengths may be huge */
}

/* The elements between neighbours on an axis; 0 if it is broadcast, being absent or of length 1. */
static int64_t step_along(const pdv_array *x, int axis) {
  if (!x || x->count == 0 || axis < 0 || x->dims[axis] == 1) return 0;
  int64_t step = 1;
  while (++axis < x->rank) step *= x->dims[axis];
  return step;
}

static int axis_at(const pdv_attr *list, int index, int rank) {
  return (int)(list->ints[index] < 0 ? list->ints[index] + rank : list->ints[index]);
}

static cl_mem memory_of(const pdv_array *x) { return x && x->count > 0 ? x->data : NULL; }

/* Queues the program's map or, given an inner walk, its reduce. */
static pdv_error *launch(pdv_call *call, const pdv_array *out, const walk *outer,
                         const walk *inner) {
  if (out->count == 0) return NULL;
  void *queue = NULL;
  pdv_error *error = pdv_call_queue(call, &queue);
  if (error) return error;
  const opencl_queue *q = queue;
  cl_kernel kernel = inner ? q->reduce : q->map;

  cl_mem arrays[] = {out->data, memory_of(pdv_call_input(call, 0)),
                     memory_of(pdv_call_input(call, 1))};
  cl_int status = CL_SUCCESS;
  for (cl_uint i = 0; status == CL_SUCCESS && i < 3; i++)
    status = clSetKernelArg(kernel, i, sizeof(cl_mem), &arrays[i]);
  if (status == CL_SUCCESS) status = clSetKernelArg(kernel, 3, 1, pdv_call_data(call));
  if (status == CL_SUCCESS) status = clSetKernelArg(kernel, 4, sizeof(walk), outer);
  if (status == CL_SUCCESS && inner) status = clSetKernelArg(kernel, 5, sizeof(walk), inner);
  if (status != CL_SUCCESS) return opencl_error("clSetKernelArg", status);

  size_t groups = ((size_t)out->count + GROUP_SIZE - 1) / GROUP_SIZE;
  size_t items = (groups < MOST_GROUPS ? groups : MOST_GROUPS) * GROUP_SIZE;
  status = clEnqueueNDRangeKernel(q->commands, kernel, 1, NULL, &items, &(size_t){GROUP_SIZE}, 0,
                                  NULL, NULL);
  return opencl_error("clEnqueueNDRangeKernel", status);
}

/* Shapes are aligned at their last axis. */
static pdv_error *elementwise(pdv_call *call) {
  const pdv_array *a = pdv_call_input(call, 0);
  const pdv_array *b = pdv_call_input(call, 1); /* NULL for a unary op */
  const pdv_array *out = pdv_call_output(call, 0);
  walk w = no_axes;
  for (int axis = 0; axis < out->rank; axis++)
    add_axis(&w, out->dims[axis], step_along(a, axis - out->rank + a->rank),
             b ? step_along(b, axis - out->rank + b->rank) : 0);
  return launch(call, out, &w, NULL);
}

static pdv_error *assign_add(pdv_call *call) {
  const pdv_array *variable = pdv_call_input(call, 0);
  walk w = no_axes;
  add_axis(&w, variable->count, 1, 1);
  return launch(call, variable, &w, NULL);
}

static pdv_error *transpose(pdv_call *call) {
  const pdv_array *x = pdv_call_input(call, 0);
  const pdv_attr *perm = pdv_call_attr(call, "perm");
  walk w = no_axes;
  for (int i = 0; i < x->rank; i++) {
    int axis = perm ? axis_at(perm, i, x->rank) : x->rank - 1 - i;
    add_axis(&w, x->dims[axis], step_along(x, axis), 0);
  }
  return launch(call, pdv_call_output(call, 0), &w, NULL);
}

static pdv_error *sum(pdv_call *call) {
  const pdv_array *x = pdv_call_input(call, 0);
  const pdv_attr *axes = pdv_call_attr(call, "axes");
  unsigned summed = axes ? 0 : ~0U;
  for (int i = 0; axes && i < axes->count; i++) summed |= 1U << axis_at(axes, i, x->rank);
  walk outer = no_axes;
  walk inner = no_axes;
  for (int axis = 0; axis < x->rank; axis++)
    add_axis(summed >> axis & 1 ? &inner : &outer, x->dims[axis], step_along(x, axis), 0);
  return launch(call, pdv_call_output(call, 0), &outer, &inner);
}

/* The axes of an operand of matmul: the one that is summed over, and the one that the result keeps,
 * which a vector lacks. */
typedef struct matrix {
  int shared, kept, batch_rank;
} matrix;

static matrix as_matrix(const pdv_array *x, bool shares_last) {
  if (x->rank == 1) return (matrix){.shared = 0, .kept = -1};
  int first = x->rank - 2;
  return (matrix){.shared = first + shares_last, .kept = first + !shares_last, .batch_rank = first};
}

static pdv_error *matmul(pdv_call *call) {
  const pdv_array *a = pdv_call_input(call, 0);
  const pdv_array *b = pdv_call_input(call, 1);
  const pdv_array *out = pdv_call_output(call, 0);
  matrix left = as_matrix(a, !pdv_call_int(call, "transpose_a", false));
  matrix right = as_matrix(b, pdv_call_int(call, "transpose_b", false));
  int batch_rank = left.batch_rank > right.batch_rank ? left.batch_rank : right.batch_rank;

  walk outer = no_axes;
  for (int axis = 0; axis < batch_rank; axis++)
    add_axis(&outer, out->dims[axis], step_along(a, axis - batch_rank + left.batch_rank),
             step_along(b, axis - batch_rank + right.batch_rank));
  if (left.kept >= 0) add_axis(&outer, a->dims[left.kept], step_along(a, left.kept), 0);
  if (right.kept >= 0) add_axis(&outer, b->dims[right.kept], 0, step_along(b, right.kept));
  walk inner = no_axes;
  add_axis(&inner, a->dims[left.shared], step_along(a, left.shared), step_along(b, right.shared));
  return launch(call, out, &outer, &inner);
}

static pdv_error *full(pdv_call *call) {
  const pdv_array *out = pdv_call_output(call, 0);
  /* The first input chooses the kernel, and a `like` input need not have the result's dtype. */
  if (out->dtype != PDV_FLOAT32) return pdv_error_new(PDV_UNIMPLEMENTED, "it fills only float32");
  void *queue = NULL;
  pdv_error *error = pdv_call_queue(call, &queue);
  if (error || out->count == 0) return error;
  const opencl_queue *q = queue;
  float value = (float)pdv_call_float(call, "value", 0);
  cl_int status = clEnqueueFillBuffer(q->commands, out->data, &value, sizeof value, 0,
                                      (size_t)out->count * sizeof value, 0, NULL, NULL);
  return opencl_error("clEnqueueFillBuffer", status);
}

/* `symbol` tells the program's `apply` what to compute. */
#define KERNEL(name, function, symbol)                                        \
  {                                                                           \
    .size = sizeof(pdv_kernel_def), .op = (name), .device_type = "OPENCL",    \
    .dtypes = PDV_DTYPE_BIT(PDV_FLOAT32), .run = (function), .data = (symbol) \
  }

const pdv_kernel_def opencl_kernels[] = {
    KERNEL("add", elementwise, "+"),     KERNEL("sub", elementwise, "-"),
    KERNEL("mul", elementwise, "*"),     KERNEL("neg", elementwise, "-"),
    KERNEL("relu", elementwise, "r"),    KERNEL("assign_add", assign_add, "+"),
    KERNEL("transpose", transpose, "="), KERNEL("sum", sum, "="),
    KERNEL("matmul", matmul, "*"),       KERNEL("full", full, NULL),
};

const int opencl_kernel_count = sizeof opencl_kernels / sizeof opencl_kernels[0];
