#include "collective/group.h"

#include <string.h>

#include "base/error.h"
#include "base/wait.h"
#include "runtime/context.h"
#include "runtime/fleet.h"

/* A device's groups by id, and the free ids in the order that they were freed. */
typedef struct group_table {
  pdvi_extension base;
  int next_id;
  int first_free;
  int free_count;
  int16_t free_ids[PDV_MAX_GROUPS];
  pdvi_group *by_id[PDV_MAX_GROUPS + 1];
} group_table;

int pdvi_rank_of_root(const pdvi_place_in_group *place, int root) {
  const pdvi_group *group = place->group;
  if (root < 0 || root >= (group ? group->replica_count : place->size)) return -1;
  if (!group) return root;
  return group->of[root].size && group->of[root].rank < place->size ? group->of[root].rank : -1;
}

void pdvi_group_release(pdvi_group *group) {
  if (group && pdvi_unref(&group->refs)) pdvi_free(group);
}

static void destroy_table(pdvi_extension *base) {
  group_table *table = (group_table *)base;
  for (int id = 1; id < table->next_id; id++) pdvi_group_release(table->by_id[id]);
  pdvi_free(table);
}

/* The caller holds the context's lock. */
static pdvi_group *look_up(const pdv_device *device, int64_t id) {
  const group_table *table = (const group_table *)device->groups;
  return table && id > 0 && id < table->next_id ? table->by_id[id] : NULL;
}

pdvi_group *pdvi_group_find(pdv_device *device, int64_t id) {
  pthread_mutex_lock(&device->context->lock);
  pdvi_group *group = look_up(device, id);
  if (group) pdvi_ref(&group->refs);
  pthread_mutex_unlock(&device->context->lock);
  return group;
}

static pdvi_group *new_group(int replica_count, int level) {
  size_t each = sizeof(struct pdvi_membership) + sizeof(int16_t);
  pdvi_group *group = pdvi_allocate_zeroed(sizeof *group + (size_t)replica_count * each);
  if (!group) return NULL;
  atomic_init(&group->refs, 1);
  group->level = level;
  group->replica_count = replica_count;
  group->members = (int16_t *)(group->of + replica_count);
  return group;
}

/* Appends the replicas that are `chosen` as one set, after the `*placed` members so far. */
static void add_set(pdvi_group *group, const bool *chosen, int *placed) {
  int16_t start = (int16_t)*placed;
  for (int replica = 0; replica < group->replica_count; replica++)
    if (chosen[replica]) group->members[(*placed)++] = (int16_t)replica;
  for (int at = start; at < *placed; at++)
    group->of[group->members[at]] =
        (struct pdvi_membership){start, (int16_t)(*placed - start), (int16_t)(at - start)};
}

static pdv_error *insert(pdv_device *device, pdvi_group *group) {
  group_table *table = (group_table *)device->groups;
  if (!table) {
    table = pdvi_allocate_zeroed(sizeof *table);
    if (!table) return pdvi_out_of_memory();
    table->base.destroy = destroy_table;
    table->next_id = 1;
    device->groups = &table->base;
  }
  for (int id = 1; id < table->next_id; id++) {
    const pdvi_group *other = table->by_id[id];
    if (other && other->level == group->level &&
        memcmp(other->of, group->of, (size_t)group->replica_count * sizeof *group->of) == 0)
      return pdv_error_new(PDV_ALREADY_EXISTS, "group %d has the same members", id);
  }
  if (table->free_count) {
    group->id = table->free_ids[table->first_free];
    table->first_free = (table->first_free + 1) % PDV_MAX_GROUPS;
    table->free_count--;
  } else if (table->next_id <= PDV_MAX_GROUPS) {
    group->id = table->next_id++;
  } else {
    return pdv_error_new(PDV_RESOURCE_EXHAUSTED, "a device has at most %d groups", PDV_MAX_GROUPS);
  }
  table->by_id[group->id] = group;
  return NULL;
}

/* Takes `group` and `error`. */
static pdv_error *publish(const char *function, pdv_device *device, pdvi_group *group,
                          pdv_error *error, int *out_group) {
  if (!error) {
    pthread_mutex_lock(&device->context->lock);
    error = insert(device, group);
    if (!error) *out_group = group->id;
    pthread_mutex_unlock(&device->context->lock);
  }
  if (!error) return NULL;
  pdvi_group_release(group);
  return pdvi_error_locate(error, function, device->short_name.text, -1);
}

static pdv_error *find_owner(const char *function, pdv_device **device, const int *out_group) {
  if (!*device || !out_group) return pdvi_null_argument(function, "device or out_group");
  pdv_device *owner = pdvi_device_team_owner(*device);
  if (!owner)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "%s: %s is not a parallel device", function,
                         (*device)->short_name.text);
  *device = owner;
  return NULL;
}

static pdv_error *choose_subset(pdvi_group *group, const int *replicas, int count) {
  if (!replicas || count < 1)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "replicas is NULL or empty");
  bool chosen[PDV_MAX_REPLICAS] = {false};
  for (int i = 0; i < count; i++) {
    if (replicas[i] < 0 || replicas[i] >= group->replica_count || chosen[replicas[i]])
      return pdv_error_new(PDV_INVALID_ARGUMENT, "replica %d is given twice, or is outside 0 to %d",
                           replicas[i], group->replica_count - 1);
    chosen[replicas[i]] = true;
  }
  if (count == group->replica_count)
    return pdv_error_new(PDV_ALREADY_EXISTS, "group 0 has the same members");
  int placed = 0;
  add_set(group, chosen, &placed);
  return NULL;
}

pdv_error *pdv_group_create(pdv_device *device, const int *replicas, int count, int *out_group) {
  pdv_error *error = find_owner(__func__, &device, out_group);
  if (error) return error;
  pdvi_group *group = new_group(pdvi_device_total_replicas(device), -1);
  error = group ? choose_subset(group, replicas, count) : pdvi_out_of_memory();
  return publish(__func__, device, group, error, out_group);
}

/* A replica's component index at each level, and 0 below its leaf. */
typedef struct path {
  int16_t at[PDV_MAX_NESTING];
} path;

/* Lists the paths of the leaves under `device`, and returns how many levels the deepest has. */
static int list_paths(const pdv_device *device, path above, int level, path **next) {
  if (!device->component_count) *(*next)++ = above;
  bool is_level = device->component_count > 1 || device->table.flags & PDV_DEVICE_FANS_OUT;
  int levels = level;
  for (int i = 0; i < device->component_count; i++) {
    if (is_level) above.at[level] = (int16_t)i;
    int below = list_paths(device->components[i], above, level + is_level, next);
    levels = below > levels ? below : levels;
  }
  return levels;
}

/* How other processes nest their devices is not known here. */
static int list_fleet_paths(const pdvi_fleet *fleet, path *paths) {
  for (int replica = 0; replica < fleet->count; replica++)
    paths[replica] = (path){{(int16_t)fleet->process_of[replica], fleet->local_index[replica]}};
  return 2;
}

static pdv_error *choose_level(pdvi_group *group, const pdv_device *device, path *paths) {
  path *next = paths;
  int levels = device->fleet ? list_fleet_paths(device->fleet, paths)
                             : list_paths(device, (path){{0}}, 0, &next);
  if (group->level < 0 || group->level >= levels)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "level is %d, but the levels are 0 to %d",
                         group->level, levels - 1);
  for (int replica = 0; replica < group->replica_count; replica++)
    paths[replica].at[group->level] = 0;
  int placed = 0;
  for (int replica = 0; replica < group->replica_count; replica++) {
    if (group->of[replica].size) continue;
    bool chosen[PDV_MAX_REPLICAS];
    for (int other = 0; other < group->replica_count; other++)
      chosen[other] = memcmp(&paths[replica], &paths[other], sizeof(path)) == 0;
    add_set(group, chosen, &placed);
  }
  return NULL;
}

pdv_error *pdv_group_create_level(pdv_device *device, int level, int *out_group) {
  pdv_error *error = find_owner(__func__, &device, out_group);
  if (error) return error;
  pdvi_group *group = new_group(pdvi_device_total_replicas(device), level);
  path *paths = pdvi_allocate_zeroed((size_t)pdvi_device_total_replicas(device) * sizeof *paths);
  error = group && paths ? choose_level(group, device, paths) : pdvi_out_of_memory();
  pdvi_free(paths);
  return publish(__func__, device, group, error, out_group);
}

pdv_error *pdv_group_remove(pdv_device *device, int group) {
  pdv_error *error = find_owner(__func__, &device, &group);
  if (error) return error;
  pthread_mutex_lock(&device->context->lock);
  group_table *table = (group_table *)device->groups;
  pdvi_group *removed = look_up(device, group);
  if (removed) {
    table->by_id[group] = NULL;
    table->free_ids[(table->first_free + table->free_count++) % PDV_MAX_GROUPS] = (int16_t)group;
    atomic_store(&removed->removed, true);
  }
  pthread_mutex_unlock(&device->context->lock);
  if (!removed)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "%s: %s has no group %d that can be removed",
                         __func__, device->short_name.text, group);
  pdvi_wake_all();
  pdvi_group_release(removed);
  return NULL;
}
