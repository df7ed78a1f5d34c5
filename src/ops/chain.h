/* The op `chain`: several elementwise formulas in one pass over memory, with the bits that their
 * own ops would give. The planner makes it.
 *
 * A running value starts as input 0. Link i applies formulas[i] to it, and unless sides[i] is ALONE
 * to the next input too. */
#ifndef PDVI_OPS_CHAIN_H
#define PDVI_OPS_CHAIN_H

#include <pardev/kernel.h>

#include "ops/formulas.h"

enum { PDVI_CHAIN_LINKS = PDV_MAX_RANK };

/* Which operand the running value is; ALONE is both, or a unary formula's only one. */
typedef enum pdvi_chain_side {
  PDVI_CHAIN_ALONE,
  PDVI_CHAIN_LEFT,
  PDVI_CHAIN_RIGHT
} pdvi_chain_side;

typedef struct pdvi_chain_link {
  pdvi_formula formula;
  pdvi_chain_side side;
  int32_t input; /* the other operand, unless the side is ALONE */
} pdvi_chain_link;

typedef struct pdvi_chain {
  int32_t length;
  pdvi_chain_link links[PDVI_CHAIN_LINKS];
} pdvi_chain;

/* For kernels. */
pdvi_chain pdvi_chain_of(const pdv_call *call);

/* The pdvi_formula of an op with a result of that dtype, if it can be a link; else -1. */
int pdvi_chain_formula(const char *op, pdv_dtype dtype);

/* Whether each input is the whole result, or its last axes, so that its element for element i of
 * the result is number i modulo its count. A chain takes no other broadcast. */
bool pdvi_chain_fits(const pdv_array *const *inputs, int count);

#endif
