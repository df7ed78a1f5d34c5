/* What a run's tensors take up. */
#ifndef PDVI_GRAPH_LIVE_H
#define PDVI_GRAPH_LIVE_H

#include "graph/plan.h"

/* With all of its parts. */
size_t pdvi_whole_tensor_bytes(const pdv_tensor *tensor);

/* Takes `error`. To one that is RESOURCE_EXHAUSTED it adds the largest tensors that `steps` have
 * left in the slots, by node. A slot's tensor is that of the last step that writes it. */
pdv_error *pdvi_list_live_tensors(pdv_error *error, const pdvi_plan *plan, pdv_tensor *const *slots,
                                  pdvi_step *const *steps, int count);

#endif
