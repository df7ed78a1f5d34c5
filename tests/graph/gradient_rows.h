/* A table of small computations, one or more for each op with a gradient, and their checks. */
#ifndef TESTS_GRAPH_GRADIENT_ROWS_H
#define TESTS_GRAPH_GRADIENT_ROWS_H

#include "support/harness.h"

enum { MOST_INPUTS = 3 };

typedef enum row_kind {
  LOCAL_ROW,
  GROUP_ROW, /* meets the scope's group, of two or three members */
  FLAT_ROW,  /* needs three replicas, and no other group */
  EAGER_ROW  /* the same, and a parallel scope */
} row_kind;

typedef struct gradient_row {
  const char *op;
  const char *text;
  row_kind kind;
  pdv_tensor *(*build)(pdv_scope *s, pdv_tensor *const *x);
  /* Of the float64 inputs. A digit is a length, and `r` is 2, 0, 3 or 1, by replica. After `+` the
   * values are positive. After `=` it is one plain tensor, rather than a part for each replica. */
  const char *shapes[MOST_INPUTS + 1];
} gradient_row;

/* Ends with a row whose op is NULL. */
extern const gradient_row gradient_rows[];

/* Adds the functions that the rows call to the rig's context. */
void define_row_functions(void);

/* gradient_check.c. Both run the row on the rig's parallel device, in `group`. */

/* Along one random direction, and with `by_element` along each element too. Order 2 differentiates
 * the gradients, with a tape around a tape. */
void expect_finite_differences(const gradient_row *row, int group, int order, bool by_element);

/* Eager, async, in a callback and in a recorded function. */
void expect_same_bits_in_every_mode(const gradient_row *row, int group);

#endif
