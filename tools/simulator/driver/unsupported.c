/* A weak definition of each function in cuda.h, which stands unless another file has a real one.
 * They ignore their arguments, so this file must not see their prototypes. */

void sim_finding(const char *check, const char *format, ...);

enum { NOT_SUPPORTED = 801 };

__attribute__((noinline)) static int refuse(const char *function) {
  sim_finding("unsupported", "%s is not simulated", function);
  return NOT_SUPPORTED;
}

#define SIM_RESULT(code, text)
#define SIM_FUNCTION(name)                                     \
  __attribute__((weak, visibility("default"))) int name(void); \
  int name(void) { return refuse(#name); }
#include "cuda_list.h"
