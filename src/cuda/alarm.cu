#include <pardev/cuda_alarm.h>

#include "cuda/alarm_kernel.h"

/* A thread a source. */
extern "C" __global__ void inherit_alarm(const __grid_constant__ pdvi_inheritance heir) {
  const volatile uint64_t *source = heir.sources[threadIdx.x].report;
  uint64_t ticket = source[PDVI_REPORT_TICKET];
  if (!ticket || ticket > heir.sources[threadIdx.x].ticket || atomicExch(heir.raised, 1U)) return;
  for (int i = PDVI_REPORT_VALUE; i < PDVI_REPORT_MESSAGE + PDV_CUDA_ALARM_WORDS; i++)
    heir.report[i] = source[i];
  __threadfence_system();
  heir.report[PDVI_REPORT_TICKET] = heir.ticket;
}
