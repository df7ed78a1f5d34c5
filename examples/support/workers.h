/* A program as the client of the other processes of its job. */
#ifndef SUPPORT_WORKERS_H
#define SUPPORT_WORKERS_H

#include <pardev/pardev.h>

#include "flags.h"

/* The --remote flag, which sets `*is_remote`. */
flag remote_flag(bool *is_remote);

typedef pdv_error *add_ops_fn(pdv_context *context);

/* Opens the cluster. Only the client returns: any other process serves it, with `cpus` CPU devices
 * and the plugins, and then exits. `add_ops` may be NULL. */
void become_client_or_serve(int64_t cpus, const flag_values *plugins, add_ops_fn *add_ops);

/* These do nothing unless the process has become a client. Contexts must be closed before the
 * second.
 */
void connect_workers(pdv_context *context);
void dismiss_workers(void);

#endif
