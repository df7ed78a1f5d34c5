/* How a CUDA kernel reports bad data. A trap would end every use of the GPU in the process, so it
 * raises its queue's alarm instead, and stays within its arrays. See pdv_cuda_alarm_set. */
#ifndef PARDEV_CUDA_ALARM_H
#define PARDEV_CUDA_ALARM_H

#include <stdint.h>

enum { PDV_CUDA_ALARM_WORDS = 24 };

/* A kernel takes it by value. Its fields are the library's. */
typedef struct pdv_cuda_alarm {
  uint32_t *raised;          /* in the GPU's memory, where it is cheap to read */
  volatile uint64_t *report; /* in the host's: the ticket, the value, and the message */
  uint64_t ticket;
  uint64_t message[PDV_CUDA_ALARM_WORDS];
} pdv_cuda_alarm;

#ifdef __CUDACC__

/* Any number of threads may raise it. The first is reported. */
static __device__ __forceinline__ void pdv_cuda_raise(const pdv_cuda_alarm &alarm, int64_t value) {
  if (atomicExch(alarm.raised, 1U) != 0) return;
  alarm.report[1] = (uint64_t)value;
#pragma unroll
  for (int i = 0; i < PDV_CUDA_ALARM_WORDS; i++) alarm.report[2 + i] = alarm.message[i];
  __threadfence_system();
  alarm.report[0] = alarm.ticket;
}

/* Whether an earlier launch has raised it. A kernel that changes a variable then does nothing. */
static __device__ __forceinline__ bool pdv_cuda_is_stopped(const pdv_cuda_alarm &alarm) {
  return *alarm.raised != 0;
}

#endif
#endif
