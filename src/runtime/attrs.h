/* Checking and comparing attribute lists. */
#ifndef PDVI_RUNTIME_ATTRS_H
#define PDVI_RUNTIME_ATTRS_H

#include <pardev/kernel.h>

/* With no `op`, only that each attribute is well formed. */
pdv_error *pdvi_attrs_check(const pdv_op_def *op, const pdv_attr *attrs, int count);

const pdv_attr *pdvi_attrs_find(const pdv_attr *attrs, int count, const char *name);

/* For checked lists of one length, in any order. */
bool pdvi_attrs_equal(const pdv_attr *a, const pdv_attr *b, int count);

#endif
