#include "workers.h"

#include "check.h"

static pdv_cluster *cluster;

flag remote_flag(bool *is_remote) {
  return (flag){"--remote", NULL, "under mpirun: rank 0 runs it, and the others are its workers",
                .on = is_remote};
}

static pdv_error *add_plugins(pdv_context *context, void *arg) {
  const flag_values *plugins = arg;
  pdv_error *error = NULL;
  for (int i = 0; !error && i < plugins->count; i++)
    error = pdv_plugin_load(context, plugins->texts[i]);
  return error;
}

void become_client_or_serve(int64_t cpus, const flag_values *plugins) {
  check(pdv_cluster_open(NULL, &cluster));
  if (pdv_cluster_rank(cluster) == 0) return;
  pdv_context_options context = {.size = sizeof context, .cpu_count = (int)cpus};
  pdv_worker_options options = {
      .size = sizeof options, .context = &context, .prepare = add_plugins, .arg = (void *)plugins};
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
