/* A weak definition of each function in a vendor's header, which stands unless another file has a
 * real one. They ignore their arguments, so this file must not see their prototypes. The build
 * gives the list, and the result SIM_REFUSAL. */

void sim_finding(const char *check, const char *format, ...);

static int refuse(const char *function) {
  sim_finding("unsupported", "%s is not simulated", function);
  return SIM_REFUSAL;
}

#define SIM_RESULT(code, text)
#define SIM_FUNCTION(name)                                     \
  __attribute__((weak, visibility("default"))) int name(void); \
  int name(void) { return refuse(#name); }
#include "header_list.h"
