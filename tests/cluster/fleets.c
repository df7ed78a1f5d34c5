#include "cluster/fleets.h"

#include "cluster/fleet.h"

struct fleet_setup setup;

static const char *current_layout;
static process processes[LOOPBACK_MOST_PROCESSES];

process *process_of(int replica) { return &processes[current_layout[replica] - '0']; }

/* The public call numbers replicas in the order of their processes, and no other way. */
static pdv_error *make_device(process *p) {
  int map[64];
  pdvi_fleet_def def = {1, map, (int)strlen(current_layout), setup.job.options.chunk_bytes};
  bool is_in_order = true;
  for (int r = 0; r < def.count; r++) {
    map[r] = current_layout[r] - '0';
    is_in_order &= !r || map[r - 1] <= map[r];
  }
  if (is_in_order)
    return pdv_cluster_parallel_create(p->cluster, p->context, "cpu:*", NULL, &p->device);
  pdv_error *error = pdv_parallel_create(p->context, "cpu:*", NULL, &p->device);
  return error ? error : pdvi_fleet_enrol(p->cluster, &def, p->device);
}

static pdv_error *play(pdv_cluster *cluster, void *body) {
  process *p = &processes[pdv_cluster_rank(cluster)];
  *p = (process){.rank = pdv_cluster_rank(cluster), .cluster = cluster};
  pdv_context_options options = setup.context;
  options.size = sizeof options;
  options.gpu_count = PDV_NO_GPUS;
  for (const char *at = current_layout; *at; at++) options.cpu_count += *at - '0' == p->rank;
  pdv_error *error = pdv_context_create(&options, &p->context);
  if (!error) error = make_device(p);
  if (!error) (*(process_body **)body)(p);
  REQUIRE_OK(error);
  REQUIRE_OK(pdv_context_close(p->context));
  return NULL;
}

void in_processes(const char *layout, process_body *body) {
  current_layout = layout;
  for (const char *at = layout; *at; at++)
    if (*at - '0' >= setup.job.size) setup.job.size = *at - '0' + 1;
  for (int i = 0; i < COUNT_OF(reached); i++) reached[i] = 0;
  pdv_error *errors[LOOPBACK_MOST_PROCESSES];
  loopback_run_each(&setup.job, play, &body, errors);
  for (int i = 0; i < setup.job.size; i++) {
    if (errors[i] && setup.close_error)
      REQUIRE_ERROR(errors[i], pdv_error_code(errors[i]), setup.close_error);
    else
      REQUIRE_OK(errors[i]);
  }
  memset(&setup, 0, sizeof setup);
  expect_no_complaint();
}

static void call_body(pdv_scope *s, void *body) {
  (*(replica_body **)body)(s, pdv_scope_replica(s));
}

pdv_error *run_in(process *p, replica_body *body) {
  return pdv_parallel_run(p->device, call_body, &body, NULL);
}

static replica_body *only_body;

static void run_only_body(process *p) { REQUIRE_OK(run_in(p, only_body)); }

void on_replicas(const char *layout, replica_body *body) {
  only_body = body;
  in_processes(layout, run_only_body);
}
