#include "remote/workers.h"

struct workers workers;

static pthread_t launcher;

static void count_bytes(void *arg UNUSED, const pdv_event *event) {
  if (event->kind == PDV_EVENT_ALLOCATE) workers.bytes += (long long)event->bytes;
  if (event->kind == PDV_EVENT_FREE) workers.bytes -= (long long)event->bytes;
}

static pdv_error *refuse_all(void *state UNUSED, pdv_call *call UNUSED) {
  return pdv_error_new(PDV_UNIMPLEMENTED, "a witness runs nothing");
}

static void count_out(void *state UNUSED) { workers.contexts--; }

/* A witness is destroyed with its context, unless something of that is left. */
static pdv_error *prepare(pdv_context *context, void *arg UNUSED) {
  static const pdv_device_table table = {sizeof table, .destroy = count_out, .execute = refuse_all};
  workers.contexts++;
  pdv_error *error = pdv_device_register(
      context, &(pdv_device_def){sizeof(pdv_device_def), "WITNESS", .table = &table}, NULL);
  if (!error) error = probes_register(context);
  return error || !workers.prepare ? error : workers.prepare(context);
}

static pdv_error *process_main(pdv_cluster *cluster, void *arg UNUSED) {
  if (pdv_cluster_rank(cluster) == 0) {
    workers.cluster = cluster;
    while (!workers.is_over) nap(1e-3);
    return NULL;
  }
  pdv_context_options context = {
      sizeof context,     .cpu_count = 2,      .cpu_layout = PDV_CPU_UNPINNED,
      .log_memory = true, .hook = count_bytes, .gpu_count = PDV_NO_GPUS};
  return pdv_worker_serve(
      cluster, &(pdv_worker_options){sizeof(pdv_worker_options), .context = &context, prepare});
}

static void *launch(void *arg UNUSED) { return loopback_run(&workers.job, process_main, NULL); }

static void end_workers(void) {
  void *error = NULL;
  for (int i = 0; i < workers.job.size; i++) workers.job.frozen[i] = false;
  workers.is_over = true;
  pthread_join(launcher, &error);
  bool may_fail = workers.may_fail;
  int contexts = workers.contexts;
  memset(&workers, 0, sizeof workers);
  if (may_fail)
    pdv_error_release(error);
  else
    EXPECT_OK(error);
  assert_int_equal(contexts, 0);
}

void start_workers(int count) {
  workers.job.size = count + 1;
  assert_int_equal(pthread_create(&launcher, NULL, launch, NULL), 0);
  rig.after_close = end_workers;
  AWAIT(workers.cluster);
  open_context(1);
}

void connect_with(pdv_remote_options options) {
  options.size = sizeof options;
  EXPECT_OK(pdv_remote_connect(rig.context, workers.cluster, &options));
}

pdv_scope *open_workers(int count) {
  start_workers(count);
  connect_with((pdv_remote_options){0});
  return scope_on(remote_cpu(0, 0));
}

pdv_device *remote_cpu(int task, int id) {
  char name[64];
  snprintf(name, sizeof name, "/job:worker/task:%d/cpu:%d", task, id);
  return device_named(name);
}

pdv_worker_info info_of(int task) {
  pdv_worker_info info = {.size = sizeof info};
  EXPECT_OK(pdv_remote_describe(rig.context, task, &info));
  return info;
}
