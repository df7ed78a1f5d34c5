/* Nothing is rolled back, so a failed job may leave a mirrored variable written on only some
 * replicas. This finds such variables and poisons them.
 *
 * What other processes wrote is not known here, so an update that fails is taken to have worked
 * there. One that is never tried is not noticed. */
#ifndef PDVI_RUNTIME_SPLIT_WRITES_H
#define PDVI_RUNTIME_SPLIT_WRITES_H

#include "runtime/job.h"

/* Counts one write by the replica whose callback `call` runs. */
void pdvi_tally_writes(pdv_call *call, pdv_tensor *variable, uint64_t writes);
void pdvi_tally_failed_write(pdv_call *call, pdv_tensor *variable);
void pdvi_tallies_free(pdv_call *call);

/* For a job that has ended with an error. */
void pdvi_poison_split_writes(pdvi_job *job);

#endif
