/* A *crew* is a parallel device whose components are all remote. Each of its workers has a parallel
 * device over its own components, and those form a fleet. So when every replica runs one collective
 * op or one function, the data goes from worker to worker. */
#ifndef PDVI_CLUSTER_REMOTE_CREWS_H
#define PDVI_CLUSTER_REMOTE_CREWS_H

#include "cluster/remote/client.h"

/* Whether the call, which may be NULL, is a replica of a crew. Every replica gets the same answer.
 */
bool pdvi_crew_suits(const pdv_call *call);

/* Runs such a call's errand together with those of the other replicas: all are sent, or none. */
pdv_error *pdvi_crew_run(pdv_call *call, pdvi_errand *errand);

/* Disbands those whose devices have been removed, or `all`, unless one is in use. */
void pdvi_crews_sweep(pdvi_client *client, bool all);

#endif
