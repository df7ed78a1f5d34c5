/* Making a trial's call in each of the ways that there are, and comparing with the model. */
#ifndef TESTS_COLLECTIVE_FORMS_H
#define TESTS_COLLECTIVE_FORMS_H

#include "collective/model.h"
#include "collective/replicas.h"

typedef enum form {
  AS_OP,
  AS_GROUPED_OP,
  AS_BUFFERS,
  IN_PLACE,
  AS_GROUPED_BUFFERS,
  AS_NAMED_TENSORS,
  AS_NAMED_BUFFERS,
  FORMS
} form;

/* On the replica of that rank in the scope's group. A form that cannot express the call gives way
 * to the nearest that can. If any replica has joined, all join at the end. */
void require_trial(pdv_scope *s, const trial *t, int rank, form way);

/* From outside the replicas, in a sync or async scope. None may have joined. */
void require_trial_op_by_op(pdv_scope *s, const trial *t, form way);

void describe_trial(const trial *t);

#endif
