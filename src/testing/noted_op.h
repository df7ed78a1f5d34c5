/* What a recording keeps of one op. */
#ifndef PDVI_TESTING_NOTED_OP_H
#define PDVI_TESTING_NOTED_OP_H

#include <pardev/test_devices.h>

#include "io/values.h"

typedef struct pdvi_kept_result {
  pdvi_values values;   /* one */
  const void *variable; /* its identity, if the op updated it; only ever compared */
  char name[40];        /* for messages */
} pdvi_kept_result;

typedef struct pdvi_op_digests {
  uint64_t op; /* the name and attributes */
  uint64_t inputs;
  uint64_t updated_inputs;
  uint64_t results;
} pdvi_op_digests;

typedef struct pdvi_noted_op {
  pdv_recorded_op view;
  int64_t index; /* among its replica's */
  bool has_peers;
  size_t bytes; /* with all that it holds */

  /* The rest only if values are kept and the op succeeded. */
  pdvi_op_digests digests;
  enum pdvi_expectation {
    PDVI_FOLLOWS_INPUTS,  /* equal inputs give equal results */
    PDVI_SAME_EVERYWHERE, /* whatever the inputs */
    PDVI_REPLICAS_OWN
  } expectation;
  int result_count;
  pdvi_kept_result results[];
} pdvi_noted_op;

/* Before the op runs: all but `results`. */
pdv_error *pdvi_digest_call(pdv_call *call, pdvi_op_digests *out_digests);

/* Once it has returned `code`. With `digests` it keeps the results too. `out_op` may be set after
 * an error too. */
pdv_error *pdvi_note_op(pdv_call *call, pdv_code code, const pdvi_op_digests *digests,
                        pdvi_noted_op **out_op);

void pdvi_noted_op_free(pdvi_noted_op *op);

#endif
