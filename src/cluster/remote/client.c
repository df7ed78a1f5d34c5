/* Connecting a context, changing its members, and closing. */
#include <inttypes.h>

#include <pardev/remote.h>

#include "cluster/remote/crews.h"
#include "cluster/remote/exports.h"
#include "runtime/executor.h"

#define REFUSE(...) pdv_error_new(PDV_INVALID_ARGUMENT, __VA_ARGS__)

/* A question for one of several workers, which all get theirs before any is waited for. */
typedef struct summons {
  pdvi_question base;
  pdvi_link *link;
  bool leaves;
} summons;

static pdvi_link *member(const pdvi_client *client, int task) {
  pdvi_link *link = atomic_load(&client->links);
  while (link && (link->task != task || atomic_load(&link->error))) link = link->older;
  return link;
}

static void read_outlet(pdvi_outlet *outlet, pdvi_reader *answer) {
  const char *type = pdvi_get_text(answer, PDVI_WORD_BYTES - 1);
  outlet->name = (pdvi_name){.job = "worker", .task = outlet->link->task};
  memcpy(outlet->name.type, type, strlen(type));
  outlet->name.id = pdvi_get_between(answer, 0, INT32_MAX);
  outlet->description = pdvi_copy_string(pdvi_get_text(answer, SIZE_MAX));
  pdvi_reader_expect(answer, pdvi_name_is_word(type));
}

static void read_outlets(pdvi_question *base, pdvi_reader *answer, const pdv_error *error) {
  pdvi_link *link = ((summons *)base)->link;
  if (error) return;
  int count = pdvi_get_between(answer, 1, PDVI_MOST_WORKER_DEVICES);
  link->outlets = pdvi_allocate((size_t)count * sizeof *link->outlets);
  for (int i = 0; i < count; i++) {
    pdvi_outlet spare;
    pdvi_outlet *outlet = link->outlets ? &link->outlets[i] : &spare;
    pdvi_outlet_init(outlet, link, i);
    read_outlet(outlet, answer);
    if (!link->outlets) pdvi_outlet_destroy(outlet);
  }
  if (link->outlets) atomic_store(&link->outlet_count, count);
}

static pdv_error *invite(pdvi_client *client, int task, summons *out_summons) {
  pdvi_link *link = pdvi_allocate(sizeof *link);
  if (!link) return pdvi_out_of_memory();
  *link = (pdvi_link){.older = atomic_load(&client->links),
                      .client = client,
                      .task = task,
                      .process = task + (task >= pdv_cluster_rank(client->cluster)),
                      .joined = client->view_id,
                      .view_id = client->view_id,
                      .heard_at = pdvi_now()};
  pthread_mutex_init(&link->lock, NULL);
  *out_summons = (summons){{.read = read_outlets}, link, false};
  pdvi_writer message;
  pdvi_message_open(&message);
  pdvi_put_f64(&message, client->keep_alive_seconds);
  pdvi_post_lock(client->cluster);
  atomic_store(&client->links, link);
  pdvi_client_notice_loss(&client->party);
  pdvi_link_post(link, (pdvi_envelope){.kind = PDVI_SAY_OPEN}, &message, &out_summons->base);
  pdvi_post_unlock(client->cluster);
  return NULL;
}

static void summon(pdvi_link *link, bool leaves, summons *out_summons) {
  pdvi_client *client = link->client;
  *out_summons = (summons){.link = link, .leaves = leaves};
  pdvi_exports_sweep(link, true);
  pdvi_post_lock(client->cluster);
  if (!leaves) link->view_id = client->view_id;
  pdvi_link_tell(link, leaves ? PDVI_SAY_CLOSE : PDVI_SAY_UPDATE, &out_summons->base);
  /* Once told to close, it would refuse anything more in words of its own. */
  link->is_leaving = leaves;
  pdvi_post_unlock(client->cluster);
}

/* Takes `reason`. */
static void dismiss(pdvi_link *link, pdv_error *reason) {
  pdvi_post_lock(link->client->cluster);
  pdvi_link_tell(link, PDVI_SAY_CLOSE, NULL);
  pdvi_link_fail(link, reason);
  pdvi_post_unlock(link->client->cluster);
}

/* A new reference to the newest device that wraps `inner`, which no other can be wrapping; or NULL.
 */
static pdv_device *outermost_wrapper(pdv_context *context, const pdv_device *inner) {
  pdv_device *found = NULL;
  pthread_mutex_lock(&context->lock);
  for (int i = context->device_count; !found && i--;)
    if (pdvi_device_wraps(context->devices[i], inner)) found = context->devices[i];
  pdv_device_retain(found);
  pthread_mutex_unlock(&context->lock);
  return found;
}

static pdv_error *remove_device(pdvi_client *client, pdv_device *device) {
  if (!device || atomic_load(&device->removed)) return NULL;
  for (pdv_device *wrapper; (wrapper = outermost_wrapper(client->context, device));) {
    pdv_device **list = pdvi_grow(client->wrappers, &client->wrapper_capacity,
                                  client->wrapper_count + 1, sizeof *list);
    if (!list) {
      pdv_device_release(wrapper);
      return pdvi_out_of_memory();
    }
    client->wrappers = list;
    list[client->wrapper_count++] = wrapper;
    pdv_error *error = pdv_device_remove(wrapper);
    if (error) return error;
  }
  return pdv_device_remove(device);
}

static pdv_error *remove_past_members(pdvi_client *client) {
  pdv_error *error = NULL;
  for (pdvi_link *link = atomic_load(&client->links); link; link = link->older)
    for (int i = 0; atomic_load(&link->error) && i < atomic_load(&link->outlet_count); i++)
      error = pdvi_error_first(error, remove_device(client, link->outlets[i].device));
  return error;
}

static pdv_error *add_devices(pdvi_link *link) {
  const pdvi_client *client = link->client;
  pdv_error *error = link->outlets ? NULL : pdvi_out_of_memory();
  for (int i = 0; !error && i < atomic_load(&link->outlet_count); i++)
    if (pdvi_filter_admits(&client->filters[client->task_count], &link->outlets[i].name))
      error = pdvi_outlet_register(&link->outlets[i]);
  return error;
}

static pdv_error *hear(pdvi_client *client, summons *asked) {
  pdvi_link *link = asked->link;
  pdv_error *error = pdvi_link_await(link, &asked->base, (pdvi_limit){0}, true);
  if (asked->leaves) {
    dismiss(link, pdv_error_new(PDV_FAILED_PRECONDITION,
                                "it left the context in view %" PRId64
                                ", and its devices and tensors of view %" PRId64 " are gone",
                                client->view_id, link->view_id));
    pdv_error_release(error); /* a worker that is lost has left too */
    return remove_past_members(client);
  }
  if (!error && link->joined == client->view_id) error = add_devices(link);
  if (error) dismiss(link, pdv_error_retain(error));
  return error;
}

static pdv_error *check_tasks(int task_limit, const int *tasks, int count) {
  if (count < 0 || (count && !tasks)) return REFUSE("task_count is negative, or tasks is NULL");
  for (int i = 0; i < count; i++) {
    if (tasks[i] < 0 || tasks[i] >= task_limit)
      return REFUSE("there is no task %d; the cluster has %d workers", tasks[i], task_limit);
    for (int j = 0; j < i; j++)
      if (tasks[j] == tasks[i]) return REFUSE("task %d is given twice", tasks[i]);
  }
  return NULL;
}

static bool is_listed(int task, const int *tasks, int count) {
  while (count && tasks[count - 1] != task) count--;
  return count;
}

/* A negative `count` stands for every task. */
static pdv_error *begin_view(pdvi_client *client, const int *tasks, int count) {
  summons *asked = pdvi_allocate_zeroed((size_t)client->task_count * sizeof *asked);
  if (!asked) return pdvi_out_of_memory();
  client->view_id++;
  pdvi_crews_sweep(client, true);
  pdv_error *error = NULL;
  for (int task = 0; task < client->task_count; task++) {
    bool is_wanted = count < 0 || is_listed(task, tasks, count);
    pdvi_link *link = member(client, task);
    if (link)
      summon(link, !is_wanted, &asked[task]);
    else if (is_wanted)
      error = pdvi_error_first(error, invite(client, task, &asked[task]));
  }
  error = pdvi_error_first(error, remove_past_members(client));
  for (int task = 0; task < client->task_count; task++)
    if (asked[task].link) error = pdvi_error_first(error, hear(client, &asked[task]));
  error = pdvi_error_first(error, remove_past_members(client));
  /* One may have been lost since it answered. */
  for (int task = 0; !error && task < client->task_count; task++)
    if (asked[task].link && !asked[task].leaves) error = pdvi_link_check(asked[task].link);
  pdvi_free(asked);
  pdv_context_clear_caches(client->context);
  return error;
}

/* Called when a function or a device has been removed. */
static void forget_removed(pdvi_extension *base) {
  pdvi_client *client = (pdvi_client *)base;
  pdvi_crews_sweep(client, false);
  for (pdvi_link *link = atomic_load(&client->links); link; link = link->older)
    pdvi_exports_sweep(link, false);
}

static void close_client(pdvi_extension *base) {
  pdvi_client *client = (pdvi_client *)base;
  pdvi_link *links = atomic_load(&client->links);
  for (pdvi_link *link = links; link; link = link->older) {
    summons asked;
    if (atomic_load(&link->error)) continue;
    if (!pdvi_on_library_thread()) {
      summon(link, true, &asked);
      pdv_error_release(pdvi_link_await(link, &asked.base, (pdvi_limit){0}, true));
    }
    dismiss(link, pdv_error_new(PDV_FAILED_PRECONDITION,
                                "the context is closed, and its tensors there are gone"));
  }
  pdvi_keeper_stop(client);
  pdvi_station_leave(client->cluster, &client->party);
  pdvi_crews_sweep(client, true);
  pdvi_devices_release(client->wrappers, client->wrapper_count);
  for (pdvi_link *link = links; link; link = link->older) {
    pdvi_exports_sweep(link, true);
    for (int i = 0; i < atomic_load(&link->outlet_count); i++)
      pdv_device_release(link->outlets[i].device);
  }
}

static void destroy_client(pdvi_extension *base) {
  pdvi_client *client = (pdvi_client *)base;
  for (pdvi_link *link = atomic_load(&client->links), *older; link; link = older) {
    older = link->older;
    for (int i = 0; i < atomic_load(&link->outlet_count); i++)
      pdvi_outlet_destroy(&link->outlets[i]);
    pdvi_free(link->outlets);
    pdv_error_release(atomic_load(&link->error));
    pthread_mutex_destroy(&link->lock);
    pdvi_free(link);
  }
  for (int i = 0; client->filters && i <= client->task_count; i++)
    pdvi_free(client->filters[i].patterns);
  pdvi_free(client->filters);
  pthread_mutex_destroy(&client->crew_lock);
  pdvi_cluster_release(client->cluster);
  pdvi_free(client);
}

/* Unique in the cluster, and never 0. */
static uint64_t new_context_id(const pdv_cluster *cluster) {
  static atomic_uint connected;
  return (uint64_t)pdv_cluster_rank(cluster) << 32 | (atomic_fetch_add(&connected, 1) + 1);
}

static pdv_error *set_up(pdvi_client *client, const pdv_remote_options *options) {
  int tasks = client->task_count;
  if (!tasks)
    return pdv_error_new(PDV_FAILED_PRECONDITION,
                         "the cluster has no other process to be a worker; launch at least two");
  if (!(options->keep_alive_seconds >= 0)) return REFUSE("keep_alive_seconds is negative or NaN");
  int filters = options->worker_filter_count;
  if (options->worker_filters ? filters < 1 || filters > tasks : filters)
    return REFUSE("worker_filter_count is %d, but must be 1 to %d with worker_filters, and else 0",
                  filters, tasks);
  client->keep_alive_seconds = options->keep_alive_seconds > 0
                                   ? options->keep_alive_seconds
                                   : pdvi_cluster_options(client->cluster)->seconds;
  client->filters = pdvi_allocate_zeroed((size_t)(tasks + 1) * sizeof *client->filters);
  if (!client->filters) return pdvi_out_of_memory();
  pdvi_client_find_own_ops(client);
  pdv_error *error = check_tasks(tasks, options->tasks, options->task_count);
  if (!error) error = pdvi_filter_parse(options->filter, &client->filters[tasks]);
  for (int i = 0; !error && i < filters; i++)
    error = pdvi_filter_parse(options->worker_filters[i], &client->filters[i]);
  return error;
}

static pdv_error *install(pdvi_client *client) {
  pdv_error *error = pdvi_station_enter(client->cluster, &client->party);
  if (error) return error;
  error = pdvi_keeper_start(client);
  pdvi_extension *none = NULL;
  if (!error && !atomic_compare_exchange_strong(&client->context->workers, &none, &client->base)) {
    pdvi_keeper_stop(client);
    error = pdv_error_new(PDV_ALREADY_EXISTS, "the context is connected; use pdv_remote_update");
  }
  if (error) pdvi_station_leave(client->cluster, &client->party);
  return error;
}

static pdv_error *connect_context(pdv_context *context, pdv_cluster *cluster,
                                  const pdv_remote_options *options) {
  pdvi_client *client = pdvi_allocate(sizeof *client);
  if (!client) return pdvi_out_of_memory();
  *client = (pdvi_client){
      .base = {destroy_client, close_client, forget_removed},
      .party = {NULL, new_context_id(cluster), pdvi_client_receive, pdvi_client_notice_loss},
      .context = context,
      .cluster = pdvi_cluster_retain(cluster),
      .task_count = pdv_cluster_size(cluster) - 1,
      .is_updating = true,
      .view_id = -1};
  pthread_mutex_init(&client->crew_lock, NULL);
  pdv_error *error = set_up(client, options);
  if (!error) error = install(client);
  if (error) {
    destroy_client(&client->base);
    return error;
  }
  error = begin_view(client, options->tasks, options->tasks ? options->task_count : -1);
  atomic_store(&client->is_updating, false);
  return error;
}

pdv_error *pdv_remote_connect(pdv_context *context, pdv_cluster *cluster,
                              const pdv_remote_options *options) {
  if (!context || !cluster) return pdvi_null_argument(__func__, "context or cluster");
  pdv_remote_options chosen;
  pdv_error *error = pdvi_read_sized(__func__, options, &chosen, sizeof chosen);
  if (error) return error;
  error = pdvi_context_check_process(context);
  if (!error) error = connect_context(context, cluster, &chosen);
  return error ? pdvi_error_locate(error, __func__, NULL, -1) : NULL;
}

static pdv_error *find_client(pdv_context *context, pdvi_client **out_client) {
  *out_client = (pdvi_client *)atomic_load(&context->workers);
  if (*out_client) return pdvi_context_check_process(context);
  return pdv_error_new(PDV_FAILED_PRECONDITION, "the context is not connected to workers");
}

pdv_error *pdv_remote_update(pdv_context *context, const int *tasks, int task_count) {
  if (!context) return pdvi_null_argument(__func__, "context");
  pdvi_client *client = NULL;
  pdv_error *error = find_client(context, &client);
  if (!error) error = check_tasks(client->task_count, tasks, task_count);
  if (!error && atomic_exchange(&client->is_updating, true)) {
    error = pdv_error_new(PDV_FAILED_PRECONDITION, "another thread is changing the members");
  } else if (!error) {
    error = begin_view(client, tasks, task_count);
    atomic_store(&client->is_updating, false);
  }
  return error ? pdvi_error_locate(error, __func__, NULL, -1) : NULL;
}

typedef struct inquiry {
  pdvi_question base;
  pdv_worker_info info;
} inquiry;

static void read_info(pdvi_question *base, pdvi_reader *answer, const pdv_error *error) {
  pdv_worker_info *info = &((inquiry *)base)->info;
  if (error) return;
  info->context_id = pdvi_get_u64(answer);
  info->view_id = pdvi_get_i64(answer);
  info->function_count = pdvi_get_between(answer, 0, INT32_MAX);
  info->tensor_count = pdvi_get_i64(answer);
  info->tensor_bytes = pdvi_get_i64(answer);
  info->batch_count = pdvi_get_i64(answer);
}

static int count_devices_seen(const pdvi_link *viewer) {
  const pdvi_filter *filter = &viewer->client->filters[viewer->task];
  int count = 0;
  for (const pdvi_link *link = atomic_load(&viewer->client->links); link; link = link->older)
    for (int i = 0; !atomic_load(&link->error) && i < atomic_load(&link->outlet_count); i++)
      count += link == viewer || pdvi_filter_admits(filter, &link->outlets[i].name);
  return count;
}

static pdv_error *describe(pdvi_client *client, int task, inquiry *question) {
  pdvi_link *link = atomic_load(&client->links);
  while (link && link->task != task) link = link->older;
  if (!link) return pdv_error_new(PDV_NOT_FOUND, "task %d has never been a member", task);
  for (int i = 0; i < atomic_load(&link->outlet_count); i++) {
    pdv_error *error = pdvi_outlet_drain(&link->outlets[i], NULL, (pdvi_limit){0});
    if (error) return error;
  }
  question->info.device_count = count_devices_seen(link);
  pdvi_post_lock(client->cluster);
  pdvi_link_tell(link, PDVI_SAY_DESCRIBE, &question->base);
  pdvi_post_unlock(client->cluster);
  return pdvi_link_await(link, &question->base, (pdvi_limit){0}, true);
}

pdv_error *pdv_remote_describe(pdv_context *context, int task, pdv_worker_info *out_info) {
  if (!context || !out_info) return pdvi_null_argument(__func__, "context or out_info");
  inquiry question = {.base.read = read_info};
  pdv_error *error = pdvi_read_sized(__func__, out_info, &question.info, sizeof question.info);
  if (error) return error;
  pdvi_client *client = NULL;
  error = find_client(context, &client);
  if (!error) error = describe(client, task, &question);
  if (error) return pdvi_error_locate(error, __func__, NULL, -1);
  size_t size = question.info.size = out_info->size;
  memcpy(out_info, &question.info, size < sizeof question.info ? size : sizeof question.info);
  return NULL;
}
