#include "cluster/funnel.h"

#include "base/error.h"
#include "cluster/post.h"

enum { PIECE_BYTES = 1 << 20 };

pdv_error *pdvi_cluster_malformed(int process) {
  return pdv_error_new(PDV_DATA_LOSS, "a message from process %d is malformed", process);
}

pdv_error *pdvi_cluster_agree(pdv_cluster *cluster, const char *what, pdv_error *error) {
  pdvi_writer nothing;
  pdvi_writer_open(&nothing);
  pdvi_reader *messages = NULL;
  error = pdvi_cluster_gather(cluster, what, &nothing, error, &messages);
  pdvi_free(messages);
  return error;
}

static size_t piece_at(size_t total, size_t offset) {
  size_t rest = total > offset ? total - offset : 0;
  return rest < PIECE_BYTES ? rest : PIECE_BYTES;
}

/* Leaves each reader's `left` as the size that it held. */
static pdv_error *read_sizes(pdvi_reader *sizes, int count, size_t *out_total, size_t *out_most) {
  for (int process = 0; process < count; process++) {
    uint64_t size = pdvi_get_u64(&sizes[process]);
    if (!pdvi_reader_end(&sizes[process]) || size > SIZE_MAX / 2 - *out_total)
      return pdvi_cluster_malformed(process);
    sizes[process].left = size;
    *out_total += size;
    if (size > *out_most) *out_most = size;
  }
  return NULL;
}

static pdvi_reader *make_room(const pdvi_reader *sizes, int count, size_t total) {
  pdvi_reader *messages = pdvi_allocate((size_t)count * sizeof *messages + total);
  if (!messages) return NULL;
  const char *next = (const char *)(messages + count);
  for (int process = 0; process < count; next += sizes[process++].left)
    messages[process] = pdvi_reader_of(next, sizes[process].left);
  return messages;
}

static pdv_error *keep_pieces(const pdvi_reader *messages, const pdvi_reader *pieces, int count,
                              size_t offset) {
  for (int process = 0; process < count; process++) {
    size_t bytes = piece_at(messages[process].left, offset);
    if (pieces[process].left != bytes) return pdvi_cluster_malformed(process);
    if (bytes) memcpy((char *)messages[process].at + offset, pieces[process].at, bytes);
  }
  return NULL;
}

/* Takes `error`. What process 0 finds in one round, the others hear of in the next. */
static pdv_error *pour(pdv_cluster *cluster, const char *what, const pdvi_writer *message,
                       size_t most, pdv_error *error, const pdvi_reader *messages) {
  for (size_t offset = 0; offset < most; offset += PIECE_BYTES) {
    size_t bytes = piece_at(message->size, offset);
    pdvi_writer piece = {.data = message->data + (bytes ? offset : 0), .size = bytes};
    pdvi_reader *pieces = NULL;
    if ((error = pdvi_cluster_gather_at_0(cluster, what, &piece, error, &pieces))) return error;
    if (messages) error = keep_pieces(messages, pieces, pdv_cluster_size(cluster), offset);
    pdvi_free(pieces);
  }
  return pdvi_cluster_agree(cluster, what, error);
}

pdv_error *pdvi_cluster_funnel(pdv_cluster *cluster, const char *what, const pdvi_writer *message,
                               pdv_error *error, pdvi_reader **out_messages) {
  *out_messages = NULL;
  if (!error && message->failed) error = pdvi_out_of_memory();
  pdvi_writer size;
  pdvi_writer_open(&size);
  pdvi_put_u64(&size, message->size);
  pdvi_reader *sizes = NULL;
  if ((error = pdvi_cluster_gather(cluster, what, &size, error, &sizes))) return error;

  size_t total = 0;
  size_t most = 0;
  pdvi_reader *messages = NULL;
  error = read_sizes(sizes, pdv_cluster_size(cluster), &total, &most);
  if (!error && pdv_cluster_rank(cluster) == 0 &&
      !(messages = make_room(sizes, pdv_cluster_size(cluster), total)))
    error = pdvi_out_of_memory();
  pdvi_free(sizes);
  error = pour(cluster, what, message, most, error, messages);
  if (error)
    pdvi_free(messages);
  else
    *out_messages = messages;
  return error;
}
