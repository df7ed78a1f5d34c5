/* pardev: data parallelism for C. This header includes all the others.
 *
 * Unless a declaration says otherwise:
 *  - arguments are borrowed for the call alone;
 *  - a function does not block, and any thread may call it;
 *  - a returned pdv_error is NULL on success, and otherwise the caller's to release;
 *  - a function that takes a scope and returns a tensor follows the rules in scope.h;
 *  - a NULL object gets an error, or zero from a function that cannot return one.
 * Option structs and tables start with their size. Zero in a field, or NULL for a whole option
 * struct, asks for the default. */
#ifndef PARDEV_PARDEV_H
#define PARDEV_PARDEV_H

#include <pardev/checkpoint.h>
#include <pardev/cluster.h>
#include <pardev/collective.h>
#include <pardev/combine.h>
#include <pardev/context.h>
#include <pardev/cpu.h>
#include <pardev/cuda.h>
#include <pardev/device.h>
#include <pardev/direct.h>
#include <pardev/dlpack.h>
#include <pardev/error.h>
#include <pardev/executor.h>
#include <pardev/file.h>
#include <pardev/function.h>
#include <pardev/gradient.h>
#include <pardev/graphviz.h>
#include <pardev/group.h>
#include <pardev/kernel.h>
#include <pardev/ops.h>
#include <pardev/parallel.h>
#include <pardev/plugin.h>
#include <pardev/remote.h>
#include <pardev/scope.h>
#include <pardev/session.h>
#include <pardev/tensor.h>
#include <pardev/trace.h>
#include <pardev/types.h>
#include <pardev/variable.h>

#endif
