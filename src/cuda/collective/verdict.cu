/* An NCCL call that is aborted just ends, and leaves garbage. This follows each call, and raises
 * the alarm so that the garbage is neither read nor applied to a variable. It also shows the
 * watchdog that calls are ending. */
#include "cuda/collective/arguments.h"

extern "C" __global__ void pdvi_verdict(const pdvi_verdict_arguments a) {
  *a.ended = a.call;
  uint64_t verdict = *a.verdict;
  if (verdict >> PDVI_VERDICT_SHIFT < a.call) return;
  uint8_t result = (uint8_t)verdict;
  if (result)
    pdv_cuda_raise(a.failed, result);
  else
    pdv_cuda_raise(a.overdue, 0);
}
