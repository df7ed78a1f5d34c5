/* The code that runs on the device. Drivers are slow to compile a kernel, so two serve every op. */
#include <stdlib.h>

#include "opencl.h"

#define OPENCL_C(...) "#pragma OPENCL FP_CONTRACT OFF\n" #__VA_ARGS__

/* clang-format off */
static const char source[] = OPENCL_C(
  typedef struct {
    long count;
    long rank;
    struct { long length, a_step, b_step; } axes[8];
  } walk;

  /* Where a walk's place number `index` is in a (as x) and in b (as y). */
  long2 locate(const walk *w, long index) {
    long2 at = 0;
    for (long axis = w->rank - 1; axis >= 0; axis--) {
      long position = axis > 0 ? index % w->axes[axis].length : index;
      at += position * (long2)(w->axes[axis].a_step, w->axes[axis].b_step);
      if (axis > 0) index /= w->axes[axis].length;
    }
    return at;
  }

  /* Without b, `symbol` stands for a function of a alone. */
  float apply(char symbol, global const float *a, global const float *b, long2 at) {
    float x = a[at.x];
    switch (symbol) {
    case '+': return x + b[at.y];
    case '-': return b ? x - b[at.y] : -x;
    case '*': return x * b[at.y];
    case 'r': return x <= 0 ? 0 : x;
    default: return x;
    }
  }

  kernel void map(global float *out, global const float *a, global const float *b, char symbol,
                  walk outer) {
    for (long i = get_global_id(0); i < outer.count; i += get_global_size(0))
      out[i] = apply(symbol, a, b, locate(&outer, i));
  }

  /* Adds up what map would give along the inner walk. It adds pairwise, to keep the error small:
   * `sums` has one partial sum for each set bit of j. */
  kernel void reduce(global float *out, global const float *a, global const float *b, char symbol,
                     walk outer, walk inner) {
    for (long i = get_global_id(0); i < outer.count; i += get_global_size(0)) {
      long2 start = locate(&outer, i);
      float sums[64];
      int depth = 0;
      for (long j = 0; j < inner.count; j++) {
        float sum = apply(symbol, a, b, start + locate(&inner, j));
        for (long carry = j; carry & 1; carry >>= 1) sum += sums[--depth];
        sums[depth++] = sum;
      }
      float total = 0;
      while (depth > 0) total += sums[--depth];
      out[i] = total;
    }
  }
);
/* clang-format on */

_Static_assert(PDV_MAX_RANK == 8, "the program's walk must have the layout of the host's");

pdv_error *opencl_build_program(cl_context context, cl_device_id first, cl_program *out_program) {
  cl_int status;
  *out_program = clCreateProgramWithSource(context, 1, &(const char *){source}, NULL, &status);
  if (status == CL_SUCCESS) status = clBuildProgram(*out_program, 0, NULL, "", NULL, NULL);
  if (status != CL_BUILD_PROGRAM_FAILURE) return opencl_error("building the kernels", status);
  /* A buffer that is too small gets none of the log. */
  size_t bytes = 0;
  clGetProgramBuildInfo(*out_program, first, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
  char *log = calloc(bytes + 1, 1);
  if (log) clGetProgramBuildInfo(*out_program, first, CL_PROGRAM_BUILD_LOG, bytes, log, NULL);
  pdv_error *error = pdv_error_new(PDV_INTERNAL, "the kernels do not compile: %s", log ? log : "");
  free(log);
  return error;
}
