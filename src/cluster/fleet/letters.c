/* `send` and `recv` between processes. A letter is kept as it came, until its receiver fetches it
 * or the step, run or scope that it belongs to has ended here. */
#include "base/error.h"
#include "cluster/fleet/hub.h"
#include "runtime/buffer.h"
#include "runtime/context.h"
#include "runtime/executor.h"
#include "runtime/transfer.h"

enum { LARGEST_LETTER = PDVI_LARGEST_MESSAGE - 4096 };

typedef struct pdvi_alias {
  struct pdvi_alias *next;
  pdvi_mailbox *mailbox; /* a reference */
  uint64_t meeting;
} alias;

uint64_t pdvi_mailbox_alias(pdvi_squad *squad, pdvi_mailbox *mailbox, uint64_t meeting) {
  for (const alias *at = squad->aliases; at; at = at->next)
    if (at->mailbox == mailbox) return at->meeting;
  alias *added = pdvi_allocate(sizeof *added);
  if (added) {
    *added = (alias){squad->aliases, pdvi_mailbox_retain(mailbox), meeting};
    squad->aliases = added;
  } else {
    pdvi_post_break(squad->hub->cluster, pdvi_out_of_memory());
  }
  return meeting;
}

/* Takes the lock. The circle is the address's space, and the meeting says which one of that. */
static pdvi_heading heading_for(const pdvi_assembly *assembly, const pdvi_address *address) {
  pdvi_squad *squad = pdvi_squad_of(assembly->fleet);
  pdvi_heading heading = {PDVI_NEWS_LETTER, squad->id, assembly->number, address->space};
  if (address->space == PDVI_OF_STEP) heading.meeting = (uint64_t)address->step;
  if (address->space != PDVI_OF_SCOPE) return heading;
  pdvi_post_lock(squad->hub->cluster);
  heading.meeting = pdvi_mailbox_alias(squad, address->mailbox, assembly->number);
  pdvi_post_unlock(squad->hub->cluster);
  return heading;
}

pdv_error *pdvi_letter_send(pdvi_assembly *assembly, const pdvi_address *address,
                            const pdv_tensor *tensor, pdv_error *failure, pdv_executor *executor) {
  const pdvi_squad *squad = pdvi_squad_of(assembly->fleet);
  size_t bytes = tensor ? pdvi_tensor_bytes(tensor) : 0;
  if (bytes > LARGEST_LETTER)
    return pdv_error_new(PDV_RESOURCE_EXHAUSTED,
                         "x has %zu bytes, but at most %d can be sent to another process", bytes,
                         LARGEST_LETTER);
  pdvi_writer message;
  pdvi_message_begin(&message, heading_for(assembly, address));
  pdvi_put_i32(&message, address->key.from);
  pdvi_put_i32(&message, address->key.to);
  pdvi_put_text(&message, address->key.name);
  pdvi_put_u64(&message, assembly->number);
  pdvi_put_error(&message, failure);
  if (tensor) pdvi_put_form(&message, tensor->array.dtype, tensor->array.rank, tensor->array.dims);
  void *room = pdvi_put_room(&message, bytes);
  pdv_error *error = message.failed ? pdvi_out_of_memory()
                     : bytes        ? pdvi_download(executor, room, tensor, 0, bytes)
                                    : NULL;
  if (!error) {
    pdv_cluster *cluster = squad->hub->cluster;
    int to = squad->fleet.process_of[address->key.to];
    pdvi_post_lock(cluster);
    pdvi_post_send(cluster, to, PDVI_TOPIC_FLEETS, &message);
    error = pdv_error_retain(pdvi_post_check(cluster, squad->fleet.process));
    pdvi_post_unlock(cluster);
  }
  pdvi_writer_close(&message);
  return error;
}

typedef struct contents {
  int from;
  int to;
  const char *name;
  uint64_t sent_in; /* that meeting */
  pdv_error *failure;
  pdv_dtype dtype;
  int rank;
  int64_t dims[PDV_MAX_RANK];
  const void *data;
} contents;

/* As far as `sent_in`. */
static contents read_envelope(pdvi_reader *body) {
  contents letter = {.from = pdvi_get_between(body, 0, PDV_MAX_REPLICAS - 1)};
  letter.to = pdvi_get_between(body, 0, PDV_MAX_REPLICAS - 1);
  letter.name = pdvi_get_text(body, sizeof((pdvi_key){0}.name) - 1);
  letter.sent_in = pdvi_get_u64(body);
  return letter;
}

static contents envelope_of(const pdvi_note *note) {
  pdvi_reader body = pdvi_reader_of(note->body, note->bytes);
  return read_envelope(&body);
}

static contents open_letter(pdvi_reader *body) {
  contents letter = read_envelope(body);
  letter.failure = pdvi_get_error(body);
  if (!letter.failure) {
    int64_t count = pdvi_get_form(body, &letter.dtype, &letter.rank, letter.dims);
    letter.data = pdvi_get_bytes(body, (size_t)count * pdv_dtype_size(letter.dtype));
  }
  return letter;
}

/* Of a run or a scope. */
static bool has_ended(const pdvi_squad *squad, const pdvi_heading *heading) {
  for (const alias *at = squad->aliases; heading->circle == PDVI_OF_SCOPE && at; at = at->next)
    if (at->meeting == heading->meeting) return false;
  return heading->circle != PDVI_OF_STEP && pdvi_meeting_is_over(squad, heading->meeting);
}

static bool precedes_end_of_step(const pdvi_squad *squad, int64_t step, uint64_t sent_in) {
  for (uint64_t age = 1; age <= squad->steps_ended && age <= PDVI_REMEMBERED_STEPS; age++) {
    const struct pdvi_ended_step *ended =
        &squad->ended_steps[(squad->steps_ended - age) % PDVI_REMEMBERED_STEPS];
    if (pdvi_meeting_is_after(sent_in, ended->until)) return false;
    if (ended->step == step) return true;
  }
  return false;
}

void pdvi_letter_keep(pdvi_squad *squad, int from, const pdvi_heading *heading, pdvi_reader *body) {
  pdvi_reader whole = *body;
  contents letter = open_letter(body);
  pdv_error_release(letter.failure);
  const pdvi_fleet *fleet = &squad->fleet;
  pdvi_reader_expect(body, letter.from < fleet->count && letter.to < fleet->count &&
                               fleet->process_of[letter.from] == from &&
                               pdvi_fleet_is_here(fleet, letter.to));
  if (!pdvi_reader_expect(body, heading->circle <= PDVI_OF_SCOPE) || !pdvi_reader_end(body)) return;
  bool is_too_late = heading->circle == PDVI_OF_STEP
                         ? precedes_end_of_step(squad, (int64_t)heading->meeting, letter.sent_in)
                         : has_ended(squad, heading);
  if (!is_too_late) pdvi_notes_add(squad->hub, &squad->letters, from, heading, &whole);
}

static void drop_letters(pdvi_squad *squad, pdvi_note_test *is_dropped, const void *arg) {
  pdvi_notes_free(pdvi_notes_take(&squad->letters, is_dropped, arg, true));
}

static bool is_left_over(const pdvi_note *note, const void *squad) {
  return has_ended(squad, &note->heading);
}

/* A mailbox that was aborted is empty, so its release runs no user's code. */
static void forget(alias **link) {
  alias *gone = *link;
  *link = gone->next;
  pdvi_mailbox_release(gone->mailbox);
  pdvi_free(gone);
}

void pdvi_letters_sweep(pdvi_squad *squad, bool after_a_run) {
  bool is_due = after_a_run;
  for (alias **link = &squad->aliases; *link;) {
    if (pdvi_mailbox_check((*link)->mailbox)) {
      forget(link);
      is_due = true;
    } else {
      link = &(*link)->next;
    }
  }
  if (is_due && squad->letters.first) drop_letters(squad, is_left_over, squad);
}

void pdvi_letters_destroy(pdvi_squad *squad) {
  pdvi_notes_free(squad->letters.first);
  while (squad->aliases) forget(&squad->aliases);
}

static bool is_of_ended_step(const pdvi_note *note, const void *arg) {
  const struct pdvi_ended_step *ended = arg;
  return note->heading.circle == PDVI_OF_STEP && note->heading.meeting == (uint64_t)ended->step &&
         !pdvi_meeting_is_after(envelope_of(note).sent_in, ended->until);
}

/* A letter of a later meeting belongs to the step's next use. So does one that has yet to come from
 * a meeting that is open, as when a replica ends the step and uses it again. */
void pdvi_letters_end_step(pdvi_fleet *fleet, int64_t step) {
  pdvi_squad *squad = pdvi_squad_of(fleet);
  pdvi_post_lock(squad->hub->cluster);
  drop_letters(squad, is_of_ended_step, &(struct pdvi_ended_step){step, squad->last_meeting});
  squad->ended_steps[squad->steps_ended++ % PDVI_REMEMBERED_STEPS] =
      (struct pdvi_ended_step){step, pdvi_meetings_over_until(squad)};
  pdvi_post_unlock(squad->hub->cluster);
}

typedef struct wanted {
  pdvi_heading heading;
  const pdvi_key *key;
} wanted;

static bool is_wanted(const pdvi_note *note, const void *arg) {
  const wanted *of = arg;
  if (note->heading.circle != of->heading.circle || note->heading.meeting != of->heading.meeting)
    return false;
  contents letter = envelope_of(note);
  return letter.from == of->key->from && letter.to == of->key->to &&
         strcmp(letter.name, of->key->name) == 0;
}

static pdv_error *make_tensor(const contents *letter, pdv_executor *executor,
                              pdv_tensor **out_tensor) {
  pdv_device *host = pdvi_context_retain_host(executor->context);
  if (!host) return pdvi_context_closed_error();
  pdv_tensor *tensor = *out_tensor = pdvi_tensor_new(executor->records, host, letter->dtype, 0);
  pdv_device_release(host);
  if (!tensor) return pdvi_out_of_memory();
  pdv_error *error = pdvi_tensor_set_shape(tensor, letter->rank, letter->dims);
  if (!error) error = pdvi_tensor_allocate(executor, tensor);
  if (!error) error = pdvi_upload(executor, tensor, 0, letter->data, pdvi_tensor_bytes(tensor));
  if (!error) pdvi_tensor_settle(tensor, NULL);
  return error;
}

pdv_error *pdvi_letter_fetch(pdvi_assembly *assembly, const pdvi_address *address,
                             pdv_executor *executor, bool *out_has_come) {
  pdvi_squad *squad = pdvi_squad_of(assembly->fleet);
  wanted next = {heading_for(assembly, address), &address->key};
  pdvi_post_lock(squad->hub->cluster);
  pdvi_note *note = pdvi_notes_take(&squad->letters, is_wanted, &next, false);
  pdvi_post_unlock(squad->hub->cluster);
  *out_has_come = note;
  if (!note) return NULL;
  pdvi_reader body = pdvi_reader_of(note->body, note->bytes);
  contents letter = open_letter(&body);
  pdv_tensor *tensor = NULL;
  if (!letter.failure) letter.failure = make_tensor(&letter, executor, &tensor);
  pdv_error *error =
      pdvi_mailbox_send(address->mailbox, &address->key, letter.failure ? NULL : tensor,
                        letter.failure, executor->records);
  pdv_error_release(letter.failure);
  pdv_tensor_release(tensor);
  pdvi_notes_free(note);
  return error;
}
