/* pardev bench: finds workloads by name, and prints a row for each. */
#include <string.h>

#include "commands.h"
#include "json_output.h"
#include "support/check.h"
#include "support/devices.h"
#include "support/job.h"
#include "support/workers.h"
#include "workload.h"

static const struct workload {
  const char *name; /* one that ends in '-' goes on with a size */
  workload_fn *measure;
} workloads[] = {
    {"op-single", op_single},
    {"op-fanout-sync", op_fanout_sync},
    {"op-fanout-async", op_fanout_async},
    {"run-empty", run_empty},
    {"allreduce-", allreduce},
    {"reducescatter-", reducescatter},
    {"allgather-", allgather},
    {"broadcast-", broadcast},
    {"alltoall-", alltoall},
    {"named-allreduce-", named_allreduce},
    {"barrier", barrier},
    {"send-recv-", send_recv},
    {"separate-allreduce-", separate_allreduce},
    {"grouped-allreduce-", grouped_allreduce},
    {"train-step", train_step},
    {"checked-train-step", checked_train_step},
    {"plan-", plan},
    {"explore", explore},
    {"tensor-copy-", tensor_copy},
    {"tensor-add-", tensor_add},
    {"tensor-sum-", tensor_sum},
    {"tensor-allreduce-", tensor_allreduce},
    {"remote-op-sync", remote_op_sync},
    {"remote-op-async", remote_op_async},
    {"remote-copy-", remote_copy},
};

/* With --cluster. Every process runs these, and the bench's parallel device spans them all. */
static const struct workload cluster_workloads[] = {
    {"allreduce-", allreduce},
    {"mpi-allreduce-", mpi_allreduce},
    {"reducescatter-", reducescatter},
    {"allgather-", allgather},
    {"broadcast-", broadcast},
    {"alltoall-", alltoall},
    {"named-allreduce-", named_allreduce},
    {"train-step", train_step},
};

static const char *const default_cluster_names[] = {
    "allreduce-4",        "mpi-allreduce-4",        "allreduce-4096",
    "mpi-allreduce-4096", "allreduce-1048576",      "mpi-allreduce-1048576",
    "allreduce-67108864", "mpi-allreduce-67108864", "train-step",
};

static const char *const default_names[] = {
    "op-single",
    "op-fanout-sync",
    "op-fanout-async",
    "run-empty",
    "allreduce-4",
    "allreduce-4096",
    "allreduce-1048576",
    "allreduce-67108864",
    "reducescatter-65536",
    "allgather-65536",
    "broadcast-65536",
    "alltoall-65536",
    "named-allreduce-4096",
    "barrier",
    "send-recv-4096",
    "separate-allreduce-256",
    "grouped-allreduce-256",
    "train-step",
};

static const char usage[] =
    "pardev bench [FLAG...] [WORKLOAD...]\n\n"
    "Workloads: op-single, op-fanout-sync, op-fanout-async, run-empty, barrier, train-step,\n"
    "checked-train-step, explore, plan-NODES, and with -BYTES after them: allreduce,\n"
    "reducescatter, allgather, broadcast, alltoall, named-allreduce, send-recv,\n"
    "separate-allreduce, grouped-allreduce, tensor-copy, tensor-add, tensor-sum, tensor-allreduce\n"
    "With --remote also: remote-op-sync, remote-op-async, remote-copy-BYTES\n"
    "With --cluster only: train-step, the first six with -BYTES, and mpi-allreduce-BYTES";

typedef struct options {
  const char *devices;
  const char *data;
  int64_t cpus;
  flag_values plugins;
  bool remote;
  bool cluster;
  bool quick;
  bool traced;
  bool json;
} options;

static workload_fn *find_workload(const char *name, const options *o, int64_t *out_bytes) {
  int count = o->cluster ? COUNT_OF(cluster_workloads) : COUNT_OF(workloads);
  for (int i = 0; i < count; i++) {
    const struct workload *w = o->cluster ? &cluster_workloads[i] : &workloads[i];
    size_t length = strlen(w->name);
    if (w->name[length - 1] != '-') {
      if (strcmp(name, w->name) == 0) return w->measure;
    } else if (strncmp(name, w->name, length) == 0) {
      if (!parse_number(name + length, 1, INT64_MAX, out_bytes) ||
          *out_bytes % sizeof(float) != 0) {
        errx(EXIT_USAGE, "workload '%s' must end in a positive multiple of 4", name);
      }
      return w->measure;
    }
  }
  errx(EXIT_USAGE, "unknown workload '%s'%s; try --help", name, o->cluster ? " for --cluster" : "");
}

static bool has_simulated_component(const pdv_device *parallel) {
  for (int i = 0; i < pdv_device_component_count(parallel); i++) {
    if (strstr(pdv_device_description(pdv_device_component(parallel, i)), "simulated")) return true;
  }
  return false;
}

static void print_row(const char *name, double us, const bench *b, bool is_simulated,
                      const options *o) {
  double gb_per_s = b->bytes_moved / us / 1e3;
  if (o->json) {
    print_json(json_pack(
        "{ss ss sf ss* so* so* so* so*}", "peer", "pardev", "workload", name, "us", us, "data",
        b->data_used, "gb_per_s", gb_per_s > 0 ? json_real(gb_per_s) : NULL, "simulated",
        is_simulated ? json_true() : NULL, "traced", o->traced ? json_true() : NULL, "processes",
        o->cluster ? json_integer(job_size()) : NULL));
  } else {
    printf("%-26s %12.3f us", name, us);
    if (gb_per_s > 0) printf("  %.4g GB/s", gb_per_s);
    if (b->data_used) printf("  on %s data", b->data_used);
    if (o->cluster) printf("  in %d process%s", job_size(), job_size() > 1 ? "es" : "");
    if (is_simulated) printf("  (simulated)");
    if (o->traced) printf("  (traced)");
    putchar('\n');
  }
  check_output();
}

/* With room for every event, since one that is dropped costs less. */
static double measure_traced(workload_fn *measure, bench *b) {
  pdv_trace *trace = NULL;
  check(pdv_trace_start(b->context, &(pdv_trace_options){sizeof(pdv_trace_options), SIZE_MAX},
                        &trace));
  double us = measure(b);
  pdv_trace_free(trace);
  return us;
}

static void run_workload(const char *name, const options *o) {
  bench b = {.context = create_context(o->cpus), .data_folder = o->data};
  load_plugins(b.context, &o->plugins);
  connect_workers(b.context);
  const char *devices = o->devices ? o->devices : two_or_more_cpus(b.context, "CPU:0,CPU:1");
  check(job_parallel_create(b.context, devices, &b.parallel));
  b.scope = pdv_scope_open(b.parallel);
  workload_fn *measure = find_workload(name, o, &b.bytes);
  double us = o->traced ? measure_traced(measure, &b) : measure(&b);
  bool is_simulated = job_most(has_simulated_component(b.parallel));
  check(pdv_scope_close(b.scope));
  check(pdv_context_close(b.context));
  if (job_is_leader()) print_row(name, us, &b, is_simulated, o);
}

int bench_command(int argc, char **argv) {
  options o = {0};
  const flag flags[] = {
      {"--devices", "LIST", "the replicas (default: two CPUs)", .text = &o.devices},
      cpus_flag(&o.cpus),
      plugin_flag(&o.plugins),
      remote_flag(&o.remote),
      cluster_flag(&o.cluster),
      {"--data", "DIR", "train-step's IDX files (default: Debian's, or made up)", .text = &o.data},
      {"--quick", NULL, "check that the workloads run; the times are rough", .on = &o.quick},
      {"--traced", NULL, "time each workload with a trace open", .on = &o.traced},
      {"--json", NULL, "print a line of JSON for each workload", .on = &o.json},
      {0},
  };
  int count = flags_parse(argc, argv, usage, flags);
  if (o.remote && o.cluster) errx(EXIT_USAGE, "give --remote or --cluster, not both");
  const char *const *names = (const char *const *)argv;
  if (count == 0) {
    names = o.cluster ? default_cluster_names : default_names;
    count = o.cluster ? COUNT_OF(default_cluster_names) : COUNT_OF(default_names);
  }
  if (o.quick) shorten_rounds();

  int64_t bytes = 0;
  for (int i = 0; i < count; i++) find_workload(names[i], &o, &bytes); /* refuse a typo at once */
  if (o.remote) become_client_or_serve(o.cpus, &o.plugins, NULL);
  if (o.cluster) job_join();
  if (o.cluster && !o.devices) o.devices = job_default_devices(o.cpus);
  for (int i = 0; i < count; i++) run_workload(names[i], &o);
  return EXIT_SUCCESS;
}
