/* The tests of tests/ops, on GPUs. */
#include "ops/check.h"
#include "ops/families.h"

int main(void) {
  is_on_gpus = true;
  return test_all_families() > 0;
}
