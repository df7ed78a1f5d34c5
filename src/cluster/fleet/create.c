/* One parallel device over the replicas of every process. */
#include "base/error.h"
#include "base/hash.h"
#include "base/string.h"
#include "cluster/fleet.h"
#include "cluster/fleet/hub.h"
#include "cluster/funnel.h"
#include "collective/range.h"
#include "parallel_device/components.h"

static const char what[] = "pdv_cluster_parallel_create";

/* Takes `error`. Gives every process's two numbers. */
static pdv_error *exchange(pdv_cluster *cluster, uint64_t first, uint64_t second, pdv_error *error,
                           uint64_t (*out_all)[2]) {
  pdvi_writer message;
  pdvi_writer_open(&message);
  pdvi_put_u64(&message, first);
  pdvi_put_u64(&message, second);
  pdvi_reader *messages = NULL;
  error = pdvi_cluster_gather(cluster, what, &message, error, &messages);
  pdvi_writer_close(&message);
  for (int process = 0; !error && out_all && process < pdv_cluster_size(cluster); process++) {
    out_all[process][0] = pdvi_get_u64(&messages[process]);
    out_all[process][1] = pdvi_get_u64(&messages[process]);
    if (!pdvi_reader_end(&messages[process])) error = pdvi_cluster_malformed(process);
  }
  pdvi_free(messages);
  return error;
}

/* A description says which cores or which GPU a device is, whatever its number in a process. */
static uint64_t fingerprint(const pdvi_components *components) {
  uint64_t print = 1;
  for (int i = 0; i < components->count; i++)
    print = print * 0x100000001B3 + pdvi_hash_text(pdv_device_description(components->devices[i]));
  return print;
}

/* Processes on one host that would take the same devices divide them; if there are too few, each
 * takes one. */
static pdvi_range choose_share(const pdv_cluster *cluster, uint64_t (*prints)[2], int count) {
  int rank = pdv_cluster_rank(cluster);
  int sharers = 1;
  int place = 0;
  for (int process = 0; process < pdv_cluster_size(cluster); process++) {
    if (process == rank || prints[process][0] != prints[rank][0] ||
        pdvi_cluster_host_of(cluster, process) != pdvi_cluster_host_of(cluster, rank))
      continue;
    sharers++;
    place += process < rank;
  }
  return count < sharers ? (pdvi_range){place % count, 1} : pdvi_share_of(count, place, sharers);
}

static pdv_error *create_over(pdv_context *context, const pdvi_components *components,
                              pdvi_range share, const pdv_parallel_options *options,
                              pdv_device **out_device) {
  pdvi_string spec = {0};
  for (int64_t i = 0; i < share.count; i++)
    pdvi_string_add(&spec, "%s%s", i ? "," : "",
                    pdv_device_name(components->devices[share.first + i]));
  pdv_error *error = spec.failed ? pdvi_out_of_memory()
                                 : pdv_parallel_create(context, spec.data, options, out_device);
  pdvi_free(spec.data);
  return error;
}

static uint64_t next_id(pdv_cluster *cluster) {
  pdvi_post_lock(cluster);
  pdvi_hub *hub = pdvi_hub_find(cluster);
  uint64_t id = hub ? PDVI_FLEET_OF_ALL | ++hub->fleets_of_all : 0;
  pdvi_post_unlock(cluster);
  return id;
}

/* `offers` has each process's replica count and chunk size. */
static pdv_error *enrol(pdv_cluster *cluster, uint64_t id, uint64_t (*offers)[2],
                        pdv_device *device) {
  int process_of[PDV_MAX_REPLICAS];
  pdvi_fleet_def def = {.id = id, .process_of = process_of};
  for (int process = 0; process < pdv_cluster_size(cluster); process++) {
    uint64_t chunk_bytes = offers[process][1];
    if (offers[process][0] - 1 >= PDV_MAX_REPLICAS || chunk_bytes > PDVI_LARGEST_MESSAGE)
      return pdvi_cluster_malformed(process);
    if (chunk_bytes && (!def.chunk_bytes || chunk_bytes < def.chunk_bytes))
      def.chunk_bytes = chunk_bytes;
    for (uint64_t i = 0; i < offers[process][0]; i++, def.count++)
      if (def.count < PDV_MAX_REPLICAS) process_of[def.count] = process;
  }
  return pdvi_fleet_enrol(cluster, &def, device);
}

typedef struct scratch {
  pdvi_components components;
  uint64_t numbers[PDVI_MOST_PROCESSES][2];
} scratch;

/* Takes `error`, with which `work` may be NULL. After each exchange all have failed, or none. */
static pdv_error *create(pdv_cluster *cluster, pdv_context *context, const char *spec,
                         const pdv_parallel_options *options, scratch *work, pdv_error *error,
                         pdv_device **out_device) {
  uint64_t id = next_id(cluster);
  if (!error && (!work || !id)) error = pdvi_out_of_memory();
  if (!error) error = pdvi_components_select(context, spec, &work->components);
  if (error) return exchange(cluster, 0, 0, error, NULL);
  bool is_divided = strcmp(spec, "auto") == 0;
  error =
      exchange(cluster, is_divided ? fingerprint(&work->components) : 0, id, NULL, work->numbers);
  if (error) return error;
  id = work->numbers[0][1];
  int count = work->components.count;
  error =
      create_over(context, &work->components,
                  is_divided ? choose_share(cluster, work->numbers, count) : (pdvi_range){0, count},
                  options, out_device);
  error = exchange(cluster, (uint64_t)pdv_device_local_replica_count(*out_device),
                   pdvi_cluster_options(cluster)->chunk_bytes, error, work->numbers);
  if (error) return error;
  return exchange(cluster, 0, 0, enrol(cluster, id, work->numbers, *out_device), work->numbers);
}

pdv_error *pdv_cluster_parallel_create(pdv_cluster *cluster, pdv_context *context, const char *spec,
                                       const pdv_parallel_options *options,
                                       pdv_device **out_device) {
  if (out_device) *out_device = NULL;
  if (!cluster) return pdvi_null_argument(__func__, "cluster");
  pdv_device *device = NULL;
  scratch *work = pdvi_allocate(sizeof *work);
  pdv_error *error = create(cluster, context, spec, options, work,
                            context && spec && out_device
                                ? NULL
                                : pdvi_null_argument(__func__, "context, spec or out_device"),
                            &device);
  pdvi_free(work);
  if (!error && out_device) *out_device = device;
  if (error && device) pdv_error_release(pdv_device_remove(device));
  return error;
}
