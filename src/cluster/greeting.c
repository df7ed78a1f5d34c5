/* The first thing that processes say to each other. It is the same in every version of the
 * protocol, so that a difference can be named. */
#include "base/error.h"
#include "cluster/state.h"

#define BYTE_ORDER_MARK UINT32_C(0x01020304)

typedef struct greeting {
  char magic[8];
  uint32_t byte_order;
  int32_t protocol;
  char release[16];
  char host[256];
} greeting;

typedef struct exchange {
  pdvi_transfer sending;
  pdvi_transfer receiving;
  greeting heard;
} exchange;

static pdv_error *judge(const greeting *own, int rank, greeting *heard, int process) {
  heard->release[sizeof heard->release - 1] = heard->host[sizeof heard->host - 1] = '\0';
  bool is_swapped = heard->byte_order == __builtin_bswap32(BYTE_ORDER_MARK);
  if (memcmp(heard->magic, own->magic, sizeof own->magic) != 0 ||
      (heard->byte_order != BYTE_ORDER_MARK && !is_swapped))
    return pdv_error_new(PDV_DATA_LOSS, "the greeting of process %d is malformed", process);
  if (is_swapped)
    return pdv_error_new(PDV_FAILED_PRECONDITION,
                         "process %d has another byte order than process %d", process, rank);
  if (heard->protocol != own->protocol)
    return pdv_error_new(PDV_FAILED_PRECONDITION,
                         "process %d speaks version %d of the protocol (pardev %s), and process %d "
                         "version %d (pardev %s); all must load the same library",
                         process, heard->protocol, heard->release, rank, own->protocol,
                         own->release);
  return NULL;
}

/* The first process with which greetings are still on their way, or the cluster's size. */
static int first_unfinished(pdv_cluster *cluster, exchange *exchanges, int process) {
  while (process < cluster->facts.size && pdvi_post_test(cluster, &exchanges[process].receiving) &&
         pdvi_post_test(cluster, &exchanges[process].sending))
    process++;
  return process;
}

static void exchange_greetings(pdv_cluster *cluster, exchange *exchanges) {
  int rank = cluster->facts.rank;
  int size = cluster->facts.size;
  for (int process = 0; process < size; process++) {
    exchange *with = &exchanges[process];
    if (process == rank) continue;
    pdvi_transfer_receive(cluster, process, PDVI_GREETING_TAG, &with->heard, sizeof(greeting),
                          &with->receiving);
    pdvi_transfer_send(cluster, process, PDVI_GREETING_TAG, &exchanges[rank].heard,
                       sizeof(greeting), &with->sending);
  }
  int64_t deadline = pdvi_after(pdvi_now(), cluster->options.seconds);
  pdvi_waiter waiter = pdvi_waiter_at(exchanges, true);
  for (int next = 0;
       (next = first_unfinished(cluster, exchanges, next)) < size && !cluster->broken;) {
    if (pdvi_is_past(deadline))
      pdvi_post_break(cluster, pdv_error_new(PDV_DEADLINE_EXCEEDED,
                                             "process %d sent no greeting within %g s", next,
                                             cluster->options.seconds));
    pdvi_waiter_pause(&waiter, pdvi_sooner(deadline, pdvi_now() + PDVI_SECOND / 10000));
  }
}

static void find_hosts(pdv_cluster *cluster, const exchange *exchanges) {
  int rank = cluster->facts.rank;
  for (int process = 0; process < cluster->facts.size; process++) {
    const char *name = exchanges[process].heard.host;
    int host = 0;
    while (strcmp(exchanges[host].heard.host, name) != 0) host++;
    cluster->peers[process].host = host;
    if (strcmp(name, exchanges[rank].heard.host) != 0) continue;
    cluster->local_size++;
    cluster->local_rank += process < rank;
  }
}

/* No other thread knows of the cluster yet, so this takes no lock. */
pdv_error *pdvi_cluster_greet(pdv_cluster *cluster) {
  int rank = cluster->facts.rank;
  exchange *exchanges = pdvi_allocate_zeroed(cluster->facts.size * sizeof *exchanges);
  if (!exchanges) return pdvi_out_of_memory();
  greeting *own = &exchanges[rank].heard;
  *own = (greeting){"pardev", BYTE_ORDER_MARK, PDVI_PROTOCOL_VERSION, PDV_VERSION, ""};
  memcpy(own->host, cluster->facts.host, sizeof own->host - 1);

  exchange_greetings(cluster, exchanges);
  if (cluster->broken) {
    pdvi_post_forsake(exchanges);
    return pdv_error_retain(cluster->broken);
  }
  pdv_error *error = NULL;
  for (int process = 0; process < cluster->facts.size && !error; process++)
    error = judge(own, rank, &exchanges[process].heard, process);
  if (!error) find_hosts(cluster, exchanges);
  pdvi_free(exchanges);
  return error;
}
