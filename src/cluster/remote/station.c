#include "cluster/remote/station.h"

#include "base/error.h"

typedef struct station {
  pdvi_listener base;
  pdv_cluster *cluster;
  pdvi_party *parties;
} station;

void pdvi_station_send(pdv_cluster *cluster, int to, pdvi_envelope envelope,
                       const pdv_error *error) {
  pdvi_writer message;
  pdvi_writer_open(&message);
  pdvi_put_envelope(&message, &envelope);
  if (error) pdvi_put_error(&message, error);
  pdvi_post_send(cluster, to, PDVI_TOPIC_REMOTE, &message);
  pdvi_writer_close(&message);
}

static pdvi_party *find(const station *self, uint64_t context_id) {
  pdvi_party *party = self->parties;
  while (party && party->context_id != context_id) party = party->next;
  return party;
}

static void receive(pdvi_listener *base, int from, pdvi_reader *message) {
  station *self = (station *)base;
  pdvi_envelope envelope = pdvi_get_envelope(message);
  if (!pdvi_reader_expect(message, envelope.context_id)) return;
  bool is_for_worker = envelope.kind < PDVI_SAY_PONG;
  pdvi_party *party = find(self, is_for_worker ? 0 : envelope.context_id);
  if (party) {
    party->receive(party, from, &envelope, message);
  } else if (is_for_worker) {
    pdv_error *error = pdv_error_new(PDV_UNAVAILABLE, "it is not serving as a worker");
    envelope.kind = PDVI_SAY_REFUSAL;
    pdvi_station_send(self->cluster, from, envelope, error);
    pdv_error_release(error);
  }
}

static void notice_loss(pdvi_listener *base) {
  for (pdvi_party *party = ((station *)base)->parties; party; party = party->next)
    party->notice_loss(party);
}

static void destroy(pdvi_listener *base) { pdvi_free(base); }

static pdv_error *enter(pdv_cluster *cluster, pdvi_party *party) {
  station *self = (station *)pdvi_post_listener(cluster, PDVI_TOPIC_REMOTE);
  if (self && find(self, party->context_id))
    return pdv_error_new(PDV_FAILED_PRECONDITION, "this process is serving already");
  if (self) {
    party->next = self->parties;
    self->parties = party;
    return NULL;
  }
  if (!(self = pdvi_allocate(sizeof *self))) return pdvi_out_of_memory();
  party->next = NULL;
  *self = (station){
      {.receive = receive, .notice_loss = notice_loss, .destroy = destroy}, cluster, party};
  pdvi_post_listen(cluster, PDVI_TOPIC_REMOTE, &self->base);
  return NULL;
}

pdv_error *pdvi_station_enter(pdv_cluster *cluster, pdvi_party *party) {
  pdvi_post_lock(cluster);
  pdv_error *error = enter(cluster, party);
  pdvi_post_unlock(cluster);
  return error;
}

void pdvi_station_leave(pdv_cluster *cluster, pdvi_party *party) {
  pdvi_post_lock(cluster);
  pdvi_party **link = &((station *)pdvi_post_listener(cluster, PDVI_TOPIC_REMOTE))->parties;
  while (*link != party) link = &(*link)->next;
  *link = party->next;
  pdvi_post_unlock(cluster);
}
