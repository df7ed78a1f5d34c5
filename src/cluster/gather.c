/* What the processes say on the cluster's own topic: their parts of a gather, and their goodbyes.
 */
#include "base/error.h"
#include "base/text.h"
#include "cluster/state.h"

typedef enum message_kind {
  PART,      /* the call's name, an error, and the caller's message */
  GOODBYE,   /* for how many seconds of silence the sender will wait; nothing follows it */
  STILL_HERE /* to those who wait for a goodbye */
} message_kind;

enum { LONGEST_CALL_NAME = 1024, REASSURANCES_A_WAIT = 4 };

typedef struct part {
  const char *what;
  pdv_error *error;
  pdvi_reader message;
} part;

static part read_part(pdvi_reader *reader) {
  part read = {.what = pdvi_get_text(reader, LONGEST_CALL_NAME)};
  read.error = pdvi_get_error(reader);
  read.message = *reader;
  return read;
}

static void hear_part(pdv_cluster *cluster, int from, pdvi_reader *message) {
  pdvi_reader whole = *message;
  pdv_error_release(read_part(message).error);
  pdvi_parcel *parcel = message->failed ? NULL : pdvi_parcel_new(cluster, whole.at, whole.left);
  if (parcel) pdvi_parcels_add(&cluster->peers[from].gathered, parcel);
}

static void hear_goodbye(pdv_cluster *cluster, int from, pdvi_reader *message) {
  double seconds = pdvi_get_f64(message) / REASSURANCES_A_WAIT;
  if (!pdvi_reader_expect(message, seconds >= 0) || !pdvi_reader_end(message)) return;
  cluster->peers[from].closed =
      pdv_error_new(PDV_UNAVAILABLE, "process %d has closed the cluster", from);
  cluster->has_new_loss = true;
  if (cluster->reassure_at == PDVI_NEVER || seconds < cluster->reassure_seconds)
    cluster->reassure_seconds = seconds;
  cluster->reassure_at = pdvi_sooner(cluster->reassure_at, pdvi_after(pdvi_now(), seconds));
}

void pdvi_cluster_receive(pdv_cluster *cluster, int from, pdvi_reader *message) {
  pdvi_peer *peer = &cluster->peers[from];
  uint8_t kind = pdvi_get_u8(message);
  if (!pdvi_reader_expect(message, kind <= STILL_HERE && !peer->closed)) return;
  peer->heard_at = pdvi_now();
  switch ((message_kind)kind) {
  case PART: hear_part(cluster, from, message); break;
  case GOODBYE: hear_goodbye(cluster, from, message); break;
  case STILL_HERE: pdvi_reader_end(message); break;
  }
}

void pdvi_cluster_reassure(pdv_cluster *cluster) {
  if (cluster->ended || !pdvi_is_past(cluster->reassure_at)) return;
  cluster->reassure_at = pdvi_after(pdvi_now(), cluster->reassure_seconds);
  pdvi_writer message;
  pdvi_writer_open(&message);
  pdvi_put_u8(&message, STILL_HERE);
  for (int to = 0; to < cluster->facts.size; to++)
    if (cluster->peers[to].closed) pdvi_post_send_anyway(cluster, to, PDVI_TOPIC_CLUSTER, &message);
  pdvi_writer_close(&message);
}

/* Takes `error`. The process keeps its own part as it does the others'. */
static void send_part(pdv_cluster *cluster, const char *what, const pdvi_writer *message,
                      pdv_error *error, bool is_for_all) {
  if (!error && message->failed) error = pdvi_out_of_memory();
  pdvi_writer writer;
  pdvi_writer_open(&writer);
  pdvi_put_u8(&writer, PART);
  pdvi_put_text(&writer, what);
  pdvi_put_error(&writer, error);
  size_t heading_bytes = writer.size;
  if (!error) pdvi_put_bytes(&writer, message->data, message->size);
  pdv_error_release(error);

  int rank = cluster->facts.rank;
  if (writer.failed) pdvi_post_break(cluster, pdvi_out_of_memory());
  pdvi_parcel *own = NULL;
  for (int to = 0; to < cluster->facts.size; to++) {
    if (to == rank)
      own = pdvi_parcel_new(cluster, writer.data + 1, writer.size - 1);
    else
      pdvi_post_send(cluster, to, PDVI_TOPIC_CLUSTER, &writer);
    if (!is_for_all) writer.size = heading_bytes;
  }
  if (own) pdvi_parcels_add(&cluster->peers[rank].gathered, own);
  pdvi_writer_close(&writer);
}

/* A late process would go on as if the call had been made, so lateness breaks the cluster. */
static void blame_the_late(pdv_cluster *cluster) {
  char names[256];
  pdvi_text list = pdvi_text_in(names, sizeof names);
  for (int process = 0; process < cluster->facts.size; process++)
    if (!cluster->peers[process].gathered.first)
      pdvi_text_add(&list, "%sprocess %d", list.length ? ", " : "", process);
  pdvi_post_break(cluster, pdv_error_new(PDV_DEADLINE_EXCEEDED, "%s did not arrive within %g s",
                                         names, cluster->options.seconds));
}

/* Gives up the lock while it waits. The error is lent. */
static pdv_error *await_parts(pdv_cluster *cluster) {
  int64_t deadline = pdvi_after(pdvi_now(), cluster->options.seconds);
  pdvi_waiter waiter = pdvi_waiter_at(cluster->peers, true);
  for (;;) {
    bool is_whole = true;
    for (int process = 0; process < cluster->facts.size; process++) {
      if (cluster->peers[process].gathered.first) continue;
      if (pdvi_post_check(cluster, process)) return pdvi_post_check(cluster, process);
      is_whole = false;
    }
    if (is_whole) return NULL;
    if (pdvi_is_past(deadline)) blame_the_late(cluster);
    pdvi_post_unlock(cluster);
    pdvi_post_pause(cluster, &waiter, deadline);
    pdvi_post_lock(cluster);
  }
}

static part first_part_of(const pdv_cluster *cluster, int process) {
  const pdvi_parcel *parcel = cluster->peers[process].gathered.first;
  pdvi_reader reader = pdvi_reader_of(parcel->data, parcel->bytes);
  return read_part(&reader);
}

/* Every process that made the same call finds the same error. */
static pdv_error *judge_parts(const pdv_cluster *cluster, const char *what, size_t *out_bytes) {
  pdv_error *mismatch = NULL;
  pdv_error *failure = NULL;
  for (int process = 0; process < cluster->facts.size; process++) {
    part given = first_part_of(cluster, process);
    *out_bytes += given.message.left;
    if (!mismatch && strcmp(given.what, what) != 0)
      mismatch = pdv_error_new(PDV_FAILED_PRECONDITION, "%s: process %d is in %s instead", what,
                               process, given.what);
    if (!failure && given.error)
      failure =
          pdvi_error_located(pdv_error_code(given.error), pdv_error_replica(given.error),
                             "%s: process %d: %s", what, process, pdv_error_message(given.error));
    pdv_error_release(given.error);
  }
  return pdvi_error_first(mismatch, failure);
}

static pdv_error *copy_parts(pdv_cluster *cluster, size_t bytes, pdvi_reader **out_messages) {
  int size = cluster->facts.size;
  pdvi_reader *messages = pdvi_allocate(size * sizeof *messages + bytes);
  if (!messages) {
    /* The others go on as if all were well. */
    pdvi_post_break(cluster, pdvi_out_of_memory());
    return pdvi_out_of_memory();
  }
  char *next = (char *)(messages + size);
  for (int process = 0; process < size; process++) {
    pdvi_reader message = first_part_of(cluster, process).message;
    messages[process] = pdvi_reader_of(memcpy(next, message.at, message.left), message.left);
    next += message.left;
  }
  *out_messages = messages;
  return NULL;
}

static pdv_error *gather(pdv_cluster *cluster, const char *what, const pdvi_writer *message,
                         pdv_error *error, bool is_for_all, pdvi_reader **out_messages) {
  *out_messages = NULL;
  pdvi_post_lock(cluster);
  send_part(cluster, what, message, error, is_for_all);
  pdv_error *loss = cluster->ended ? cluster->ended : await_parts(cluster);
  size_t bytes = 0;
  error = loss ? pdvi_error_prefix(pdv_error_retain(loss), "%s", what)
               : judge_parts(cluster, what, &bytes);
  if (!error) error = copy_parts(cluster, bytes, out_messages);
  for (int process = 0; process < cluster->facts.size; process++)
    pdvi_free(pdvi_parcels_take(&cluster->peers[process].gathered));
  pdvi_post_unlock(cluster);
  return error;
}

pdv_error *pdvi_cluster_gather(pdv_cluster *cluster, const char *what, const pdvi_writer *message,
                               pdv_error *error, pdvi_reader **out_messages) {
  return gather(cluster, what, message, error, true, out_messages);
}

pdv_error *pdvi_cluster_gather_at_0(pdv_cluster *cluster, const char *what,
                                    const pdvi_writer *message, pdv_error *error,
                                    pdvi_reader **out_messages) {
  return gather(cluster, what, message, error, false, out_messages);
}

/* When the first of those that are still awaited will have been silent for too long; or never. */
static int64_t goodbye_deadline(const pdv_cluster *cluster, int *out_process) {
  int64_t earliest = PDVI_NEVER;
  *out_process = -1;
  for (int process = 0; process < cluster->facts.size; process++) {
    const pdvi_peer *peer = &cluster->peers[process];
    bool is_awaited = process != cluster->facts.rank && (!peer->closed || peer->leaving.first);
    if (!is_awaited || peer->heard_at >= earliest) continue;
    earliest = peer->heard_at;
    *out_process = process;
  }
  return *out_process < 0 ? PDVI_NEVER : pdvi_after(earliest, cluster->options.seconds);
}

static void send_goodbyes(pdv_cluster *cluster) {
  pdvi_writer message;
  pdvi_writer_open(&message);
  pdvi_put_u8(&message, GOODBYE);
  pdvi_put_f64(&message, cluster->options.seconds);
  for (int to = 0; to < cluster->facts.size; to++) {
    cluster->peers[to].heard_at = pdvi_now();
    if (to != cluster->facts.rank) pdvi_post_send_anyway(cluster, to, PDVI_TOPIC_CLUSTER, &message);
  }
  pdvi_writer_close(&message);
}

void pdvi_cluster_say_goodbye(pdv_cluster *cluster) {
  pdvi_post_lock(cluster);
  if (!cluster->ended)
    cluster->ended = pdv_error_new(PDV_FAILED_PRECONDITION, "the cluster has been closed");
  cluster->has_new_loss = true;
  send_goodbyes(cluster);
  pdvi_waiter waiter = pdvi_waiter_at(cluster->peers, true);
  while (!cluster->broken) {
    int awaited = -1;
    int64_t deadline = goodbye_deadline(cluster, &awaited);
    if (awaited < 0) break;
    if (pdvi_is_past(deadline))
      pdvi_post_break(cluster,
                      pdv_error_new(PDV_DEADLINE_EXCEEDED, "process %d has been silent for %g s",
                                    awaited, cluster->options.seconds));
    pdvi_post_unlock(cluster);
    pdvi_post_pause(cluster, &waiter, deadline);
    pdvi_post_lock(cluster);
  }
  pdvi_post_unlock(cluster);
}
