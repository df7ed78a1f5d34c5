/* libFuzzer's way into the readers of messages, for tools/fuzz. Process 0 of 3 is real, and the
 * input is what the other two send it.
 *
 * The input is a series of records: a byte, a length of two bytes (low first), and that much data.
 * In the byte, bits 0 and 1 are a topic, bit 2 picks the sender, and the rest are a `record_kind`.
 */
#include <err.h>
#include <stdlib.h>

#include "base/error.h"
#include "cluster/fuzz_fleet.h"
#include "cluster/fuzz_funnel.h"
#include "cluster/state.h"
#include "remote/fuzz.h"

#define REQUIRE(condition) ((condition) ? (void)0 : (warnx("not so: %s", #condition), abort()))

typedef enum record_kind {
  MESSAGE,  /* gets a head that is right */
  FRAME,    /* comes as it is */
  GATHER,   /* process 0 makes one, and the others agree unless they have spoken already */
  GREETING, /* as the first record, replaces the start of one */
  BODY,     /* is padded to the size that its frame gave, unless its topic is 3 */
  PLAYBACK, /* a byte picks a frame that process 0 sent; each two after it, a place and its value */
  RECORD_KINDS
} record_kind;

enum { PROCESSES = 3, LARGEST_BODY = 1 << 16 };

/* A listener for the wire's own readers. */

static void read_fields(pdvi_listener *self, int from, pdvi_reader *message) {
  (void)self, (void)from;
  pdv_dtype dtype;
  int rank;
  int64_t dims[PDV_MAX_RANK];
  while (message->left) {
    switch (pdvi_get_u8(message) % 4) {
    case 0: REQUIRE(pdvi_get_form(message, &dtype, &rank, dims) >= 0); break;
    case 1: REQUIRE(strlen(pdvi_get_text(message, 8)) <= 8); break;
    case 2: REQUIRE(pdvi_get_between(message, -1, 5) <= 5); break;
    default: pdv_error_release(pdvi_get_error(message));
    }
  }
}

static void ignore(pdvi_listener *self) { (void)self; }

static void *start_fields(pdv_cluster *cluster) {
  static pdvi_listener listener = {
      .receive = read_fields, .notice_loss = ignore, .destroy = ignore};
  pdvi_post_lock(cluster);
  for (pdvi_topic topic = PDVI_TOPIC_CLUSTER + 1; topic < PDVI_TOPICS; topic++)
    pdvi_post_listen(cluster, topic, &listener);
  pdvi_post_unlock(cluster);
  return NULL;
}

/* What listens while the input is played; its size picks one. `start` may gather, and finds that
 * the others say the same. `stop` is optional, and comes once the cluster is broken. `gather` takes
 * the place of a plain one, and gets the record's data. To add an audience, also name the files
 * that read its messages in fuzz.ninja. */
static const struct audience {
  void *(*start)(pdv_cluster *cluster);
  void (*stop)(void *started);
  void (*gather)(pdv_cluster *cluster, pdvi_reader data);
} audiences[] = {
    {start_fields, NULL, NULL},
    {start_worker, stop_worker, NULL},
    {start_fleet, stop_fleet, NULL},
    {start_funnel, stop_funnel, gather_by_funnel},
};

/* The channel. Its peers echo what they hear on the cluster's own topic, and transfers bring zeros.
 * The cluster's lock covers it. */

typedef struct packet {
  struct packet *next;
  int from;
  int tag;
  size_t bytes;
  bool is_padded;
  void *destination; /* of a receive */
  char data[];
} packet;

static packet *inbound;
static packet *receives;
static packet *sent; /* the frames to process 1 on other topics */
static pdvi_reader spoilt_greeting;

static packet *add_packet(packet **list, int from, int tag, const void *data, size_t bytes) {
  packet *added = malloc(sizeof *added + (data ? bytes : 0));
  *added = (packet){.from = from, .tag = tag, .bytes = bytes};
  if (data) memcpy(added->data, data, bytes);
  while (*list) list = &(*list)->next;
  return *list = added;
}

static void remove_packet(packet **list, packet *removed) {
  while (*list != removed) list = &(*list)->next;
  *list = removed->next;
  free(removed);
}

static size_t least(size_t a, size_t b) { return a < b ? a : b; }

static const char *echo(pdv_channel *channel, int to, int tag, const void *data, size_t bytes,
                        uint64_t *out_request) {
  (void)channel;
  static int topic; /* of the last frame, which a body follows at once */
  REQUIRE(to > 0 && to < PROCESSES && tag >= 0 && tag <= INT16_MAX);
  *out_request = 0;
  if (tag == PDVI_FRAME_TAG) topic = ((const uint8_t *)data)[PDVI_HEAD_BYTES - 1];
  if (tag == PDVI_GREETING_TAG) {
    packet *greeting = add_packet(&inbound, to, tag, data, bytes);
    if (spoilt_greeting.left && to == 1)
      memcpy(greeting->data, spoilt_greeting.at, least(bytes, spoilt_greeting.left));
  } else if (tag < PDVI_FIRST_TRANSFER_TAG && topic == PDVI_TOPIC_CLUSTER) {
    add_packet(&inbound, to, tag, data, bytes);
  } else if (tag == PDVI_FRAME_TAG && to == 1) {
    add_packet(&sent, to, tag, data, bytes);
  }
  return NULL;
}

static const char *receive(pdv_channel *channel, int from, int tag, void *data, size_t bytes,
                           uint64_t *out_request) {
  (void)channel;
  packet *request = add_packet(&receives, from, tag, NULL, bytes);
  request->destination = data;
  *out_request = (uintptr_t)request;
  return NULL;
}

static const char *sum(pdv_channel *channel, void *data, size_t bytes, pdv_dtype dtype,
                       uint64_t *out_request) {
  (void)dtype;
  return receive(channel, 1, PDVI_FIRST_TRANSFER_TAG, data, bytes, out_request);
}

static packet *request_of(uint64_t handle) {
  return (packet *)(uintptr_t)handle; /* NOLINT(performance-no-int-to-ptr) */
}

static const char *test(pdv_channel *channel, uint64_t handle, bool *out_is_done,
                        pdv_channel_arrival *out_arrival) {
  (void)channel;
  packet *request = request_of(handle);
  packet *match = request ? inbound : NULL;
  while (match && (match->tag != request->tag ||
                   (request->from != PDV_CHANNEL_ANY_PROCESS && request->from != match->from)))
    match = match->next;
  *out_is_done = !request || match || request->tag >= PDVI_FIRST_TRANSFER_TAG;
  if (!request || !*out_is_done) return NULL;
  if (match && match->bytes > request->bytes) return "message truncated";

  pdv_channel_arrival arrival = {match ? match->from : request->from,
                                 match && !match->is_padded ? match->bytes : request->bytes};
  memset(request->destination, 0, arrival.bytes);
  if (match) {
    memcpy(request->destination, match->data, match->bytes);
    remove_packet(&inbound, match);
  }
  if (out_arrival) *out_arrival = arrival;
  remove_packet(&receives, request);
  return NULL;
}

static const char *open_channel(const void *communicator, double seconds,
                                pdv_channel_facts *out_facts, pdv_channel **out_channel) {
  (void)communicator, (void)seconds;
  *out_facts = (pdv_channel_facts){0, PROCESSES, PROCESSES, "host"};
  *out_channel = (pdv_channel *)&inbound;
  return NULL;
}

static const char *close_channel(pdv_channel *channel, bool is_orderly) {
  (void)channel, (void)is_orderly;
  while (inbound) remove_packet(&inbound, inbound);
  while (receives) remove_packet(&receives, receives);
  while (sent) remove_packet(&sent, sent);
  return NULL;
}

static const pdv_channel_table table = {.size = sizeof table,
                                        .version = PDV_CHANNEL_VERSION,
                                        .name = "the fuzzer",
                                        .open = open_channel,
                                        .close = close_channel,
                                        .send = echo,
                                        .receive = receive,
                                        .sum = sum,
                                        .test = test};

/* Every run ends broken, and this channel touches nothing after that. */
void __wrap_pdvi_post_forsake(void *memory);                       /* NOLINT */
void __wrap_pdvi_post_forsake(void *memory) { pdvi_free(memory); } /* NOLINT */

/* The input. */

typedef struct record {
  record_kind kind;
  int from;
  uint8_t topic;
  pdvi_reader data;
} record;

static record read_record(pdvi_reader *input) {
  uint8_t first = pdvi_get_u8(input);
  size_t bytes = pdvi_get_u8(input);
  bytes += (size_t)pdvi_get_u8(input) << 8;
  bytes = least(bytes, input->left);
  const void *data = pdvi_get_bytes(input, bytes);
  return (record){(first >> 3) % RECORD_KINDS, 1 + (first >> 2 & 1), first & 3,
                  pdvi_reader_of(data ? data : "", bytes)};
}

static void add_message(record it) {
  bool fits = PDVI_HEAD_BYTES + it.data.left <= PDVI_FRAME_BYTES;
  pdvi_writer frame;
  pdvi_writer_open(&frame);
  pdvi_put_i32(&frame, (int32_t)it.data.left);
  pdvi_put_u8(&frame, it.topic);
  if (fits) pdvi_put_bytes(&frame, it.data.at, it.data.left);
  add_packet(&inbound, it.from, PDVI_FRAME_TAG, frame.data, frame.size);
  if (!fits) add_packet(&inbound, it.from, PDVI_BODY_TAG, it.data.at, it.data.left);
  pdvi_writer_close(&frame);
}

/* A frame may rightly announce a gibibyte, which the fuzzer would take for a fault. */
static void add_frame(record it) {
  pdvi_reader head = it.data;
  int32_t bytes = pdvi_get_i32(&head);
  if (bytes <= LARGEST_BODY || bytes > PDVI_LARGEST_MESSAGE)
    add_packet(&inbound, it.from, PDVI_FRAME_TAG, it.data.at, it.data.left);
}

static void play_back(record it) {
  const packet *chosen = sent;
  for (int left = pdvi_get_u8(&it.data); chosen && left; left--) chosen = chosen->next;
  if (!chosen || chosen->bytes == PDVI_HEAD_BYTES) return;
  packet *copy = add_packet(&inbound, it.from, PDVI_FRAME_TAG, chosen->data, chosen->bytes);
  while (it.data.left >= 2) {
    size_t place = pdvi_get_u8(&it.data) % (copy->bytes - PDVI_HEAD_BYTES);
    copy->data[PDVI_HEAD_BYTES + place] = (char)pdvi_get_u8(&it.data);
  }
}

static void gather(pdv_cluster *cluster, pdvi_reader data) {
  (void)data;
  pdvi_writer message;
  pdvi_writer_open(&message);
  pdvi_reader *messages = NULL;
  pdv_error *error = pdvi_cluster_gather(cluster, "fuzz", &message, NULL, &messages);
  REQUIRE(!error != !messages);
  pdv_error_release(error);
  pdvi_free(messages);
}

static void play(pdv_cluster *cluster, const struct audience *audience, record it) {
  pdvi_post_lock(cluster);
  if (it.kind == MESSAGE) add_message(it);
  if (it.kind == FRAME) add_frame(it);
  if (it.kind == PLAYBACK) play_back(it);
  if (it.kind == BODY)
    add_packet(&inbound, it.from, PDVI_BODY_TAG, it.data.at, it.data.left)->is_padded =
        it.topic < 3;
  /* Behind a body that never comes, it would wait for its deadline. */
  bool may_gather = !cluster->backlog;
  pdvi_post_unlock(cluster);
  if (it.kind == GATHER && may_gather)
    (audience->gather ? audience->gather : gather)(cluster, it.data);
  while (pdvi_post_poll(cluster)) continue;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  pdvi_reader input = pdvi_reader_of(data, size);
  record first = read_record(&(pdvi_reader){input.at, input.left, false});
  spoilt_greeting = first.kind == GREETING ? first.data : (pdvi_reader){0};
  pdv_cluster *cluster = NULL;
  pdv_cluster_options options = {.size = sizeof options, .seconds = 2};
  pdv_error *error = pdvi_cluster_open_on(&table, &options, &cluster);
  REQUIRE(!error || first.kind == GREETING);
  pdv_error_release(error);
  if (!cluster) return 0;

  const struct audience *audience = &audiences[size % PDVI_COUNT_OF(audiences)];
  void *started = audience->start(cluster);
  while (input.left) play(cluster, audience, read_record(&input));
  pdvi_post_lock(cluster);
  pdvi_post_break(cluster, pdv_error_new(PDV_CANCELLED, "the input has ended"));
  pdvi_post_unlock(cluster);
  pdvi_post_poll(cluster);
  if (audience->stop) audience->stop(started);
  error = pdv_cluster_close(cluster);
  REQUIRE(*pdv_error_message(error));
  pdv_error_release(error);
  return 0;
}
