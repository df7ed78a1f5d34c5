/* What the definitions of ops share: their tables, common rules, and the wrappers' attributes. */
#ifndef PDVI_OPS_DEFINE_H
#define PDVI_OPS_DEFINE_H

#include <pardev/error.h>
#include <pardev/kernel.h>
#include <pardev/ops.h>

#include "base/memory.h"
#include "base/text.h"

typedef struct pdvi_op_family {
  const pdv_op_def *ops; /* without their `size` */
  int count;
} pdvi_op_family;

extern const pdvi_op_family pdvi_make_ops, pdvi_elementwise_ops, pdvi_reduce_ops,
    pdvi_rearrange_ops, pdvi_index_ops, pdvi_matmul_ops, pdvi_row_ops, pdvi_state_ops,
    pdvi_chain_ops;

/* All of the above, and then NULL. */
extern const pdvi_op_family *const pdvi_op_families[];

#define PDVI_ATTRS(array) .attrs = (array), .attr_count = PDVI_COUNT_OF(array)

#define PDVI_INVALID(...) pdv_error_new(PDV_INVALID_ARGUMENT, __VA_ARGS__)

/* The shape of an array or a pdvi_shape, as text that lasts to the end of the statement. */
#define PDVI_SHAPE_TEXT(shaped) (pdvi_format_shape((shaped)->rank, (shaped)->dims).text)

/* Parts of dtype rules. `dtypes` is the floats, the integers or bool. */
pdv_error *pdvi_expect_dtype_in(const pdv_call *call, int input, uint32_t dtypes);
pdv_error *pdvi_expect_same_dtype(const pdv_call *call, int input, int model);
pdv_error *pdvi_expect_epsilon(double epsilon);

/* For an op whose shape comes from its `shape` attribute or from input `like`, never both. */
pdv_error *pdvi_expect_shape_source(const pdv_call *call, int like);

/* Parts of shape rules. */
pdv_error *pdvi_expect_same_shape(const pdv_call *call, int input, int model);
pdv_error *pdvi_expect_one_element(const pdv_call *call, int input);

/* Whole rules. */
pdv_error *pdvi_int64_result(pdv_call *call);
pdv_error *pdvi_indexed_dtype(pdv_call *call); /* input 1 holds integers, and input 2 is like 0 */
pdv_error *pdvi_shape_of_first_input(pdv_call *call);

/* The attributes of one call by a typed wrapper; start with {0}. A list that no attribute can hold
 * is remembered, and fails the scope in pdvi_apply. */
typedef struct pdvi_attrs {
  pdv_attr list[4];
  int count;
  const char *bad_list;
  int bad_length;
} pdvi_attrs;

void pdvi_attrs_int(pdvi_attrs *attrs, const char *name, int64_t value);
void pdvi_attrs_float(pdvi_attrs *attrs, const char *name, double value);
void pdvi_attrs_bool(pdvi_attrs *attrs, const char *name, bool value);
void pdvi_attrs_dtype(pdvi_attrs *attrs, pdv_dtype dtype);
void pdvi_attrs_ints(pdvi_attrs *attrs, const char *name, int length, const int64_t *values);
void pdvi_attrs_text(pdvi_attrs *attrs, const char *name, const char *text);

pdv_tensor *pdvi_apply(pdv_scope *scope, const char *op, pdv_tensor *const *inputs, int input_count,
                       const pdvi_attrs *attrs);

/* The same, for an op whose one attribute is `axis`. */
pdv_tensor *pdvi_apply_on_axis(pdv_scope *scope, const char *op, pdv_tensor *const *inputs,
                               int input_count, int axis);

#endif
