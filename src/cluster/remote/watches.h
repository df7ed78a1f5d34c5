/* A *watch* is one worker's part of a crew: a parallel device, and a thread that runs the orders of
 * its replicas once all have come. The clerks go on with other work meanwhile. */
#ifndef PDVI_CLUSTER_REMOTE_WATCHES_H
#define PDVI_CLUSTER_REMOTE_WATCHES_H

#include "cluster/remote/worker.h"

/* For the serving thread. The first two take the rest of a message. */
pdv_error *pdvi_watch_add(pdvi_tenant *tenant, pdvi_reader *message);
void pdvi_watch_remove(pdvi_tenant *tenant, pdvi_reader *message);

/* When the tenant closes: the first once the clerks have ended, and the second once their inboxes
 * are empty. */
void pdvi_watches_stop(pdvi_tenant *tenant);
void pdvi_watches_destroy(pdvi_tenant *tenant);

/* For a clerk. The first takes the mail whose last order this is, or returns false if no watch can
 * run that. The mail later comes back to the clerk, which gives it to the second for its answer. */
bool pdvi_watch_take(pdvi_clerk *clerk, pdvi_mail *mail, const pdvi_order *order);
void pdvi_watch_answer(pdvi_clerk *clerk, pdvi_mail *mail);

/* Under the cluster's lock. */
void pdvi_watches_cancel(pdvi_tenant *tenant, uint64_t ticket);

#endif
