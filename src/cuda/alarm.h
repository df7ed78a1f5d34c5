/* The host's side of <pardev/cuda_alarm.h>.
 *
 * Each launch that can raise its stream's alarm takes a ticket, and a fence carries the stream's
 * latest. So whoever has waited for a fence can tell from the stream's report whether the work
 * before it went wrong. A stream that reads another's results inherits its alarm, on the GPU: one
 * replica's bad data then stops every replica's update.
 *
 * An alarm reaches the user once. Each stream that holds it is cleared before its next work. */
#ifndef PDVI_CUDA_ALARM_H
#define PDVI_CUDA_ALARM_H

#include "cuda/event.h"
#include "cuda/stream.h"

extern const char pdvi_alarm_image[];

/* Those that take a stream have its context current. */

/* As pdv_cuda_alarm_set; the message names `op`. */
pdv_error *pdvi_alarm_set(pdvi_stream *stream, const char *op, pdv_code code, const char *before,
                          const char *after, pdv_cuda_alarm *out_alarm);

/* The stream has been made to wait for `fence`, and will read what came before it. */
pdv_error *pdvi_alarm_inherit(pdvi_stream *stream, pdvi_event *fence);

/* Before any work or fence: queues what is to be inherited, and clears what has been reported. */
pdv_error *pdvi_alarm_settle(pdvi_stream *stream);

/* Makes an event that was just recorded on the stream a fence, and undoes that. */
void pdvi_alarm_attach(const pdvi_stream *stream, pdvi_event *event);
void pdvi_alarm_detach(pdvi_event *fence);

/* For a fence that has passed. */
pdv_error *pdvi_alarm_take_error(const pdvi_event *fence);

void pdvi_watch_close(pdvi_stream *stream);

/* Frees the reports that the GPU allocated, when its machine stops. Its context is current. */
void pdvi_reports_free(pdvi_gpu *gpu);

#endif
