/* A program as the client of the other processes of its job. */
#ifndef SUPPORT_WORKERS_H
#define SUPPORT_WORKERS_H

#include <pardev/pardev.h>

#include "flags.h"

/* The --remote flag, which sets `*is_remote`. */
flag remote_flag(bool *is_remote);

/* Opens the cluster. Only the client returns: any other process serves it, with `cpus` CPU devices
 * and the plugins, and then exits. */
void become_client_or_serve(int64_t cpus, const flag_values *plugins);

/* These do nothing unless the process has become a client. Contexts must be closed before the
 * second.
 */
void connect_workers(pdv_context *context);
void dismiss_workers(void);

#endif
