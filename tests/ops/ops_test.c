#include "ops/families.h"

int main(void) { return test_all_families() > 0; }
