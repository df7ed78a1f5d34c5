#include "workers.h"

#include "check.h"

static pdv_cluster *cluster;

flag remote_flag(bool *is_remote) {
  return (flag){"--remote", NULL, "under mpirun: rank 0 runs it, and the others are its workers",
                .on = is_remote};
}

typedef struct additions {
  add_ops_fn *add_ops;
  const flag_values *plugins;
} additions;

static pdv_error *prepare(pdv_context *context, void *arg) {
  const additions *added = arg;
  const flag_values *plugins = added->plugins;
  pdv_error *error = added->add_ops ? added->add_ops(context) : NULL;
  for (int i = 0; !error && i < plugins->count; i++)
    error = pdv_plugin_load(context, plugins->texts[i]);
  return error;
}

void become_client_or_serve(int64_t cpus, const flag_values *plugins, add_ops_fn *add_ops) {
  check(pdv_cluster_open(NULL, &cluster));
  if (pdv_cluster_rank(cluster) == 0) return;
  pdv_context_options context = {.size = sizeof context, .cpu_count = (int)cpus};
  pdv_worker_options options = {.size = sizeof options,
                                .context = &context,
                                .prepare = prepare,
                                .arg = &(additions){add_ops, plugins}};
  check(pdv_worker_serve(cluster, &options));
  check(pdv_cluster_close(cluster));
  exit(EXIT_SUCCESS);
}

void connect_workers(pdv_context *context) {
  if (cluster) check(pdv_remote_connect(context, cluster, NULL));
}

void dismiss_workers(void) {
  if (cluster) check(pdv_cluster_close(cluster));
  cluster = NULL;
}
