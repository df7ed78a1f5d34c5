/* The argument of the kernel that passes an alarm on from one stream to another. */
#ifndef PDVI_CUDA_ALARM_KERNEL_H
#define PDVI_CUDA_ALARM_KERNEL_H

#include <stdint.h>

enum { PDVI_ALARM_SOURCES = 16 };

/* The words of a report, as pdv_cuda_raise writes them. */
enum { PDVI_REPORT_TICKET, PDVI_REPORT_VALUE, PDVI_REPORT_MESSAGE };

typedef struct pdvi_inheritance {
  uint32_t *raised;
  volatile uint64_t *report;
  uint64_t ticket;
  struct pdvi_alarm_source {
    const volatile uint64_t *report;
    uint64_t ticket; /* launches after this one are not among what was waited for */
  } sources[PDVI_ALARM_SOURCES];
} pdvi_inheritance;

#endif
