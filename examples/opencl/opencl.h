/* What the files of the OpenCL plugin share. An address is a cl_mem, and a fence is a cl_event. */
#ifndef OPENCL_OPENCL_H
#define OPENCL_OPENCL_H

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <pardev/plugin.h>

/* A device's state. It holds a reference to the context and the program, which its siblings share.
 */
typedef struct opencl_device {
  cl_device_id id;
  cl_context context;
  cl_program program;
} opencl_device;

/* A cl_kernel keeps its arguments, so two threads cannot share one. */
typedef struct opencl_queue {
  cl_command_queue commands;
  cl_kernel map;
  cl_kernel reduce;
} opencl_queue;

/* Visits `count` places of a shape in row-major order. A step along an axis moves so many elements
 * in the operands a and b. The program has a struct of the same layout. */
typedef struct walk {
  cl_long count;
  cl_long rank;
  struct {
    cl_long length, a_step, b_step;
  } axes[PDV_MAX_RANK];
} walk;

extern const pdv_device_table opencl_table;
extern const pdv_kernel_def opencl_kernels[];
extern const int opencl_kernel_count;

/* For all of the context's devices. The caller releases the program, after a failure too. */
pdv_error *opencl_build_program(cl_context context, cl_device_id first, cl_program *out_program);

/* NULL for CL_SUCCESS. */
static inline pdv_error *opencl_error(const char *what, cl_int status) {
  if (status == CL_SUCCESS) return NULL;
  bool lacks_memory = status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_RESOURCES ||
                      status == CL_OUT_OF_HOST_MEMORY || status == CL_INVALID_BUFFER_SIZE;
  return pdv_error_new(lacks_memory ? PDV_RESOURCE_EXHAUSTED : PDV_INTERNAL,
                       "%s failed with OpenCL status %d", what, status);
}

#endif
