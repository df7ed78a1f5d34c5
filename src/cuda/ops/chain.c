#include "cuda/ops/chain.h"

#include "cuda/ops/kernels.h"
#include "cuda/ops/launch.h"

pdv_error *pdvi_cuda_chain(pdv_call *call) {
  const pdv_array *out = pdv_call_output(call, 0);
  if (out->count == 0) return NULL;
  pdvi_chain_args args = {
      .out = pdvi_operand_of(out), .count = out->count, .chain = pdvi_chain_of(call)};
  for (int i = 0; i < pdv_call_input_count(call); i++) {
    const pdv_array *input = pdv_call_input(call, i);
    args.inputs[i] = (pdvi_chain_input){pdvi_operand_of(input), pdvi_divisor_of(input->count)};
  }
  bool is_float = out->dtype == PDV_FLOAT32;
  int quads = is_float ? PDVI_FLOAT_CHAIN_QUADS : PDVI_DOUBLE_CHAIN_QUADS;
  return pdvi_launch_threads(call, pdvi_chain_image,
                             is_float ? "pdvi_chain_floats" : "pdvi_chain_doubles",
                             pdvi_divide_up(pdvi_divide_up(out->count, PDVI_QUAD), quads), &args);
}
