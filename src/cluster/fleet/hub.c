#include "cluster/fleet/hub.h"

#include "base/error.h"
#include "cluster/fleet/ballot.h"

void pdvi_message_begin(pdvi_writer *message, pdvi_heading heading) {
  pdvi_writer_open(message);
  pdvi_put_u8(message, (uint8_t)heading.kind);
  pdvi_put_u64(message, heading.fleet);
  pdvi_put_u64(message, heading.meeting);
  pdvi_put_u64(message, heading.circle);
}

void pdvi_squad_broadcast(const pdvi_squad *squad, const pdvi_writer *message) {
  for (int i = 0; i < squad->peer_count; i++)
    pdvi_post_send(squad->hub->cluster, squad->peers[i].process, PDVI_TOPIC_FLEETS, message);
}

void pdvi_notes_add(pdvi_hub *hub, pdvi_notes *notes, int from, const pdvi_heading *heading,
                    pdvi_reader *body) {
  size_t bytes = body->left;
  pdvi_note *note = pdvi_allocate(sizeof *note + bytes);
  if (!note) {
    pdvi_post_break(hub->cluster, pdvi_out_of_memory());
    return;
  }
  *note = (pdvi_note){NULL, *heading, from, bytes};
  const void *rest = pdvi_get_bytes(body, bytes);
  if (rest) memcpy(note->body, rest, bytes);
  *(notes->last ? &notes->last->next : &notes->first) = note;
  notes->last = note;
}

pdvi_note *pdvi_notes_take(pdvi_notes *notes, pdvi_note_test *is_chosen, const void *arg,
                           bool all) {
  pdvi_note *taken = NULL;
  pdvi_note **end = &taken;
  pdvi_note *before = NULL;
  for (pdvi_note *note = notes->first, *next; note && (all || !taken); note = next) {
    next = note->next;
    if (!is_chosen(note, arg)) {
      before = note;
      continue;
    }
    *(before ? &before->next : &notes->first) = next;
    if (!next) notes->last = before;
    note->next = NULL;
    *end = note;
    end = &note->next;
  }
  return taken;
}

void pdvi_notes_free(pdvi_note *first) {
  for (pdvi_note *next; first; first = next) {
    next = first->next;
    pdvi_free(first);
  }
}

void pdvi_hub_replay(pdvi_hub *hub, pdvi_note *first) {
  for (const pdvi_note *note = first; note; note = note->next) {
    pdvi_reader body = pdvi_reader_of(note->body, note->bytes);
    pdvi_hub_deliver(hub, note->from, &note->heading, &body);
    if (body.failed) pdvi_post_refuse(hub->cluster, note->from);
  }
  if (first) pdvi_notes_free(first);
}

static bool has_ended(const pdvi_hub *hub, uint64_t id) {
  for (size_t i = 0; i < hub->ended_count; i++)
    if (hub->ended_ids[i] == id) return true;
  return false;
}

void pdvi_hub_deliver(pdvi_hub *hub, int from, const pdvi_heading *heading, pdvi_reader *body) {
  pdvi_squad *squad = hub->squads;
  while (squad && squad->id != heading->fleet) squad = squad->next;
  if (!squad) {
    if (has_ended(hub, heading->fleet)) return;
    if (heading->kind == PDVI_NEWS_DOUBT) pdvi_ballot_say_not_here(hub, from, heading, *body);
    pdvi_notes_add(hub, &hub->for_no_squad, from, heading, body);
  } else if (heading->kind == PDVI_NEWS_LETTER) {
    pdvi_letter_keep(squad, from, heading, body);
  } else if (heading->kind != PDVI_NEWS_END) {
    pdvi_sitting_deliver(squad, from, heading, body);
  } else if (pdvi_reader_end(body)) {
    pdvi_squad_lose(squad, from,
                    pdv_error_new(PDV_UNAVAILABLE, "process %d has closed its device", from));
  }
}

static void receive(pdvi_listener *self, int from, pdvi_reader *message) {
  pdvi_heading heading = {.kind = pdvi_get_u8(message)};
  heading.fleet = pdvi_get_u64(message);
  heading.meeting = pdvi_get_u64(message);
  heading.circle = pdvi_get_u64(message);
  if (pdvi_reader_expect(message, heading.kind < PDVI_NEWS_KINDS))
    pdvi_hub_deliver((pdvi_hub *)self, from, &heading, message);
}

static void notice_loss(pdvi_listener *self) {
  pdvi_hub *hub = (pdvi_hub *)self;
  for (pdvi_squad *squad = hub->squads; squad; squad = squad->next) {
    for (int i = 0; i < squad->peer_count; i++) {
      pdv_error *loss = pdvi_post_check(hub->cluster, squad->peers[i].process);
      if (loss) pdvi_squad_lose(squad, squad->peers[i].process, pdv_error_retain(loss));
    }
  }
}

static bool work(pdvi_listener *self) { return pdvi_ballot_run_errands((pdvi_hub *)self); }

static void destroy(pdvi_listener *self) {
  pdvi_hub *hub = (pdvi_hub *)self;
  pdvi_notes_free(hub->for_no_squad.first);
  pdvi_recycler_close(hub->records);
  pdvi_free(hub->ended_ids);
  pdvi_free(hub);
}

pdvi_hub *pdvi_hub_find(pdv_cluster *cluster) {
  pdvi_hub *hub = (pdvi_hub *)pdvi_post_listener(cluster, PDVI_TOPIC_FLEETS);
  if (hub) return hub;
  hub = pdvi_allocate_zeroed(sizeof *hub);
  if (!hub || !(hub->records = pdvi_records_create())) {
    pdvi_free(hub);
    return NULL;
  }
  hub->listener = (pdvi_listener){
      .receive = receive, .notice_loss = notice_loss, .work = work, .destroy = destroy};
  hub->cluster = cluster;
  pdvi_post_listen(cluster, PDVI_TOPIC_FLEETS, &hub->listener);
  return hub;
}
