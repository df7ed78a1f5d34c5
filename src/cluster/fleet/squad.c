/* The beginning and end of this process's part of a fleet. */
#include "base/error.h"
#include "cluster/fleet.h"
#include "cluster/fleet/hub.h"
#include "runtime/context.h"

void pdvi_squad_lose(pdvi_squad *squad, int process, pdv_error *error) {
  struct pdvi_squad_peer *peer = squad->peers;
  while (peer < squad->peers + squad->peer_count && peer->process != process) peer++;
  if (peer == squad->peers + squad->peer_count || peer->loss) {
    pdv_error_release(error);
    return;
  }
  peer->loss = error;
  squad->has_losses = true;
  for (int i = 0; i < PDVI_HUB_BUCKETS; i++)
    for (pdvi_sitting *at = squad->hub->buckets[i].sittings; at; at = at->next)
      if (at->squad == squad) pdvi_sitting_lose_process(at, process, error);
}

static bool is_of_fleet(const pdvi_note *note, const void *id) {
  return note->heading.fleet == *(const uint64_t *)id;
}

/* Without memory, late messages for it are merely kept. */
static void remember_end(pdvi_hub *hub, uint64_t id) {
  uint64_t *ids = hub->ended_ids;
  size_t count = hub->ended_count;
  if (!(count & (count - 1))) {
    ids = pdvi_allocate((count ? 2 * count : 1) * sizeof *ids);
    if (!ids) return;
    if (count) memcpy(ids, hub->ended_ids, count * sizeof *ids);
    pdvi_free(hub->ended_ids);
    hub->ended_ids = ids;
  }
  ids[hub->ended_count++] = id;
}

static void release(pdvi_fleet *fleet) {
  pdvi_squad *squad = pdvi_squad_of(fleet);
  pdvi_hub *hub = squad->hub;
  pdv_cluster *cluster = hub->cluster;
  pdvi_writer farewell;
  pdvi_message_begin(&farewell, (pdvi_heading){.kind = PDVI_NEWS_END, .fleet = squad->id});
  pdvi_post_lock(cluster);
  pdvi_squad_broadcast(squad, &farewell);
  pdvi_squad **link = &hub->squads;
  while (*link != squad) link = &(*link)->next;
  *link = squad->next;
  remember_end(hub, squad->id);
  for (int i = 0; i < PDVI_HUB_BUCKETS; i++)
    pdvi_notes_free(pdvi_notes_take(&hub->buckets[i].early, is_of_fleet, &squad->id, true));
  pdvi_post_unlock(cluster);
  pdvi_writer_close(&farewell);
  pdvi_letters_destroy(squad);
  for (int i = 0; i < squad->peer_count; i++) pdv_error_release(squad->peers[i].loss);
  pdvi_free(squad);
  pdvi_cluster_release(cluster);
}

static void lose_count(pdvi_fleet *fleet, pdv_error *cause) {
  pdv_cluster *cluster = pdvi_squad_of(fleet)->hub->cluster;
  pdv_error *error = pdv_error_new(pdv_error_code(cause), "process %d lost count of its calls: %s",
                                   fleet->process, pdv_error_message(cause));
  pdvi_post_lock(cluster);
  pdvi_post_break(cluster, error);
  pdvi_post_unlock(cluster);
}

static void list_replicas(pdvi_squad *squad, const pdvi_fleet_def *def) {
  pdvi_fleet *fleet = &squad->fleet;
  for (int replica = 0; replica < def->count; replica++) {
    int process = def->process_of[replica];
    int before = replica - 1;
    while (before >= 0 && def->process_of[before] != process) before--;
    fleet->process_of[replica] = process;
    fleet->local_index[replica] = (int16_t)(before < 0 ? 0 : fleet->local_index[before] + 1);
    if (process == fleet->process)
      fleet->here[fleet->local_count++] = (int16_t)replica;
    else if (before < 0)
      squad->peers[squad->peer_count++].process = process;
  }
  fleet->here[fleet->local_count] = (int16_t)def->count;
}

static pdv_error *check(const pdv_cluster *cluster, const pdvi_fleet_def *def, pdv_device *device) {
  if (def->count < 1 || def->count > PDV_MAX_REPLICAS)
    return pdv_error_new(PDV_INVALID_ARGUMENT,
                         "the processes have %d replicas in all, but the limit is %d", def->count,
                         PDV_MAX_REPLICAS);
  int here = 0;
  for (int replica = 0; replica < def->count; replica++) {
    int process = def->process_of[replica];
    if (process < 0 || process >= pdv_cluster_size(cluster))
      return pdv_error_new(PDV_INVALID_ARGUMENT, "there is no process %d", process);
    here += process == pdv_cluster_rank(cluster);
  }
  if (pdvi_device_team_owner(device) == device && !device->fleet && here == device->replica_count)
    return NULL;
  return pdv_error_new(PDV_INVALID_ARGUMENT, "%s is not a new parallel device of %d replicas",
                       device->short_name.text, here);
}

pdv_error *pdvi_fleet_enrol(pdv_cluster *cluster, const pdvi_fleet_def *def, pdv_device *device) {
  pdv_error *error = check(cluster, def, device);
  if (error) return error;
  pdvi_squad *squad =
      pdvi_allocate_zeroed(sizeof *squad + (size_t)def->count * sizeof *squad->peers);
  if (!squad) return pdvi_out_of_memory();
  squad->fleet.release = release;
  squad->fleet.skip = pdvi_sitting_skip;
  squad->fleet.lose_count = lose_count;
  squad->fleet.linker = &pdvi_fleet_linker;
  squad->fleet.count = def->count;
  squad->fleet.process = pdv_cluster_rank(cluster);
  squad->id = def->id;
  squad->chunk_bytes = def->chunk_bytes;
  list_replicas(squad, def);

  pdvi_post_lock(cluster);
  pdvi_hub *hub = squad->hub = pdvi_hub_find(cluster);
  if (hub) {
    squad->next = hub->squads;
    hub->squads = squad;
    pdvi_hub_replay(hub, pdvi_notes_take(&hub->for_no_squad, is_of_fleet, &squad->id, true));
    hub->listener.notice_loss(&hub->listener);
  }
  pdvi_post_unlock(cluster);
  if (!hub) {
    pdvi_free(squad);
    return pdvi_out_of_memory();
  }
  pdvi_cluster_retain(cluster);
  pthread_mutex_lock(&device->context->lock); /* pdv_step_end looks at every device's */
  device->fleet = &squad->fleet;
  pthread_mutex_unlock(&device->context->lock);
  return NULL;
}

pdv_cluster *pdvi_fleet_cluster(pdvi_fleet *fleet) { return pdvi_squad_of(fleet)->hub->cluster; }
