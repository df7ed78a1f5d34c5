/* `send` and `recv` between processes. A letter is kept as it came, until its receiver fetches it.
 */
#include "base/error.h"
#include "cluster/fleet/hub.h"
#include "runtime/buffer.h"
#include "runtime/context.h"
#include "runtime/executor.h"
#include "runtime/transfer.h"

enum { LARGEST_LETTER = PDVI_LARGEST_MESSAGE - 4096 };

/* An address's id travels as the heading's meeting, and its space as the circle. */
static pdvi_heading heading_for(const pdvi_squad *squad, const pdvi_address *address) {
  return (pdvi_heading){PDVI_NEWS_LETTER, squad->id, address->id, address->space};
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
  pdvi_message_begin(&message, heading_for(squad, address));
  pdvi_put_i32(&message, address->key.from);
  pdvi_put_i32(&message, address->key.to);
  pdvi_put_text(&message, address->key.name);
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
  pdv_error *failure;
  pdv_dtype dtype;
  int rank;
  int64_t dims[PDV_MAX_RANK];
  const void *data;
} contents;

static void get_key(pdvi_reader *body, contents *letter) {
  letter->from = pdvi_get_between(body, 0, PDV_MAX_REPLICAS - 1);
  letter->to = pdvi_get_between(body, 0, PDV_MAX_REPLICAS - 1);
  letter->name = pdvi_get_text(body, sizeof((pdvi_key){0}.name) - 1);
}

static contents open_letter(pdvi_reader *body) {
  contents letter = {0};
  get_key(body, &letter);
  letter.failure = pdvi_get_error(body);
  if (!letter.failure) {
    int64_t count = pdvi_get_form(body, &letter.dtype, &letter.rank, letter.dims);
    letter.data = pdvi_get_bytes(body, (size_t)count * pdv_dtype_size(letter.dtype));
  }
  return letter;
}

void pdvi_letter_keep(pdvi_squad *squad, int from, const pdvi_heading *heading, pdvi_reader *body) {
  pdvi_reader whole = *body;
  contents letter = open_letter(body);
  pdv_error_release(letter.failure);
  const pdvi_fleet *fleet = &squad->fleet;
  pdvi_reader_expect(body, letter.from < fleet->count && letter.to < fleet->count &&
                               fleet->process_of[letter.from] == from &&
                               pdvi_fleet_is_here(fleet, letter.to));
  if (pdvi_reader_end(body) &&
      !(heading->circle == PDVI_OF_RUN && pdvi_meeting_is_over(squad, heading->meeting)))
    pdvi_notes_add(squad->hub, &squad->letters, from, heading, &whole);
}

static bool is_of_run(const pdvi_note *note, const void *meeting) {
  return note->heading.circle == PDVI_OF_RUN && note->heading.meeting == *(const uint64_t *)meeting;
}

void pdvi_letters_drop(pdvi_squad *squad, uint64_t meeting) {
  pdvi_notes_free(pdvi_notes_take(&squad->letters, is_of_run, &meeting, true));
}

static bool is_for(const pdvi_note *note, const void *arg) {
  const pdvi_address *address = arg;
  if (note->heading.circle != address->space || note->heading.meeting != address->id) return false;
  pdvi_reader body = pdvi_reader_of(note->body, note->bytes);
  contents letter;
  get_key(&body, &letter);
  return letter.from == address->key.from && letter.to == address->key.to &&
         strcmp(letter.name, address->key.name) == 0;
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
                             pdvi_mailbox *mailbox, pdv_executor *executor, bool *out_has_come) {
  pdvi_squad *squad = pdvi_squad_of(assembly->fleet);
  pdvi_post_lock(squad->hub->cluster);
  pdvi_note *note = pdvi_notes_take(&squad->letters, is_for, address, false);
  pdvi_post_unlock(squad->hub->cluster);
  *out_has_come = note;
  if (!note) return NULL;
  pdvi_reader body = pdvi_reader_of(note->body, note->bytes);
  contents letter = open_letter(&body);
  pdv_tensor *tensor = NULL;
  if (!letter.failure) letter.failure = make_tensor(&letter, executor, &tensor);
  pdv_error *error = pdvi_mailbox_send(mailbox, &address->key, letter.failure ? NULL : tensor,
                                       letter.failure, executor->records);
  pdv_error_release(letter.failure);
  pdv_tensor_release(tensor);
  pdvi_notes_free(note);
  return error;
}
