/* For a build that found no nccl.h. */
#include "cuda/collective/any_order.h"
#include "cuda/collective/combine.h"

pdv_error *pdvi_combine_in_any_order(pdvi_stream *stream, const pdv_combination *combination) {
  (void)stream;
  (void)combination;
  return pdv_error_new(PDV_UNAVAILABLE, "any_order needs NCCL, which this build left out");
}

void pdvi_nccl_close(pdvi_machine *machine) { (void)machine; }

void pdvi_nccl_await_survivors(pdvi_machine *machine) { (void)machine; }
