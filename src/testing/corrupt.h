#ifndef PDVI_TESTING_CORRUPT_H
#define PDVI_TESTING_CORRUPT_H

#include "testing/tap.h"

/* Spoils what `work` has just made, as `fault` says. */
pdv_error *pdvi_corrupt(const pdvi_work *work, const pdv_fault *fault);

#endif
