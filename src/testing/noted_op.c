#include "testing/noted_op.h"

#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "io/digest.h"
#include "runtime/job.h"
#include "testing/results.h"

static uint64_t digest_text(uint64_t hash, const char *text) {
  return pdvi_digest_bytes(hash, text, strlen(text));
}

static uint64_t digest_attr(uint64_t hash, const pdv_attr *attr) {
  hash = pdvi_digest_word(digest_text(hash, attr->name), attr->type);
  if (attr->type == PDV_ATTR_TEXT) return digest_text(hash, attr->text);
  size_t count = attr->type == PDV_ATTR_INTS ? (size_t)attr->count : 1;
  return pdvi_digest_bytes(hash, attr->ints, count * sizeof *attr->ints);
}

static uint64_t digest_values(const pdvi_values *values) {
  uint64_t hash = 0;
  for (int i = 0; i < values->count; i++) {
    const pdv_array *array = &values->each[i].array;
    hash = pdvi_digest_bytes(pdvi_digest_type(hash, array), array->data, pdvi_bytes_of(array));
  }
  return hash;
}

pdv_error *pdvi_digest_call(pdv_call *call, pdvi_op_digests *out_digests) {
  const pdvi_job *job = call->job;
  *out_digests = (pdvi_op_digests){.op = digest_text(0, job->name)};
  for (int i = 0; i < job->attr_count; i++)
    out_digests->op = digest_attr(out_digests->op, &job->attrs[i]);
  for (int i = 0; i < job->input_count; i++) {
    pdvi_values values;
    pdv_error *error = pdvi_values_read(NULL, call->tensors[i], &values);
    /* A poisoned variable is the op's own business: it refuses one, or assigns it. */
    if (error && pdv_error_code(error) != PDV_FAILED_PRECONDITION) return error;
    pdv_error_release(error);
    uint64_t hash = digest_values(&values);
    pdvi_values_free(&values);
    out_digests->inputs = pdvi_digest_word(out_digests->inputs, hash);
    if (pdvi_has_bit(job->op->def.updated_inputs, i))
      out_digests->updated_inputs = pdvi_digest_word(out_digests->updated_inputs, hash);
  }
  return NULL;
}

static bool is_among(const char *name, const char *const *names) {
  while (*names && strcmp(name, *names) != 0) names++;
  return *names;
}

static enum pdvi_expectation expectation_of(const pdv_call *call) {
  static const char *const own[] = {"replica_id", "local_replica_id", "shard", NULL};
  static const char *const same[] = {"allreduce", "allgather", "broadcast", NULL};
  const pdvi_job *job = call->job;
  if (!(job->op->def.flags & PDV_OP_COLLECTIVE))
    return is_among(job->name, own) || pdv_call_int(call, "per_replica", false)
               ? PDVI_REPLICAS_OWN
               : PDVI_FOLLOWS_INPUTS;
  const pdv_attr *grouped = pdv_call_attr(call, "collective");
  bool is_same = is_among(grouped ? grouped->text : job->name, same);
  return is_same && !pdv_call_int(call, "group", 0) ? PDVI_SAME_EVERYWHERE : PDVI_REPLICAS_OWN;
}

static pdv_error *keep_results(pdv_call *call, pdvi_noted_op *op) {
  uint32_t updated = call->job->op->def.updated_inputs;
  op->expectation = expectation_of(call);
  pdv_error *error = pdvi_results_await(call);
  for (int i = 0; !error && i < pdvi_result_count(call); i++) {
    pdvi_kept_result *result = &op->results[op->result_count++];
    if (i < call->job->output_count) {
      snprintf(result->name, sizeof result->name, "output %d", i);
    } else {
      int input = __builtin_ctz(updated);
      updated &= updated - 1;
      result->variable = pdvi_result_at(call, i);
      snprintf(result->name, sizeof result->name, "input %d (%s)", input,
               pdv_call_input_name(call, input));
    }
    error = pdvi_result_read(call, i, &result->values);
    if (error) break;
    op->digests.results = pdvi_digest_word(op->digests.results, digest_values(&result->values));
    op->bytes += sizeof(pdvi_value) + pdvi_bytes_of(&result->values.each[0].array);
  }
  return error;
}

static void add_type(pdvi_text *text, int index, const pdv_tensor *tensor) {
  const pdv_array *array = &tensor->array;
  pdvi_text_add(text, "%s%s%s", index ? ", " : "", pdv_dtype_name(array->dtype),
                array->rank < 0 ? "" : pdvi_format_shape(array->rank, array->dims).text);
}

/* The value that an updated variable lent to the kernel may have been replaced and freed since. */
static const pdv_tensor *input_after_run(const pdv_call *call, int index) {
  return pdvi_has_bit(call->job->op->def.updated_inputs, index) ? pdvi_call_given_input(call, index)
                                                                : call->tensors[index];
}

/* Copies `text` to `*room`, and moves that on. */
static const char *put(char **room, const char *text) {
  const char *copy = *room;
  *room = stpcpy(*room, text) + 1;
  return copy;
}

pdv_error *pdvi_note_op(pdv_call *call, pdv_code code, const pdvi_op_digests *digests,
                        pdvi_noted_op **out_op) {
  const pdvi_job *job = call->job;
  const char *device = call->device->short_name.text;
  char signature[512];
  pdvi_text text = pdvi_text_in(signature, sizeof signature);
  for (int i = 0; i < job->input_count; i++) add_type(&text, i, input_after_run(call, i));
  if (job->output_count) pdvi_text_add(&text, "%s-> ", job->input_count ? " " : "");
  for (int i = 0; i < job->output_count; i++) add_type(&text, i, pdvi_call_outputs(call)[i]);

  int results = digests ? pdvi_result_count(call) : 0;
  size_t bytes = sizeof **out_op + (size_t)results * sizeof(pdvi_kept_result) + strlen(job->name) +
                 strlen(device) + strlen(signature) + 3;
  pdvi_noted_op *op = *out_op = pdvi_allocate_zeroed(bytes);
  if (!op) return pdvi_out_of_memory();
  char *room = (char *)&op->results[results];
  op->view = (pdv_recorded_op){.replica = call->replica, .code = code};
  op->view.op = put(&room, job->name);
  op->view.device = put(&room, device);
  op->view.signature = put(&room, signature);
  op->has_peers = pdv_call_replica_count(call) > 1;
  op->bytes = bytes;
  if (!digests) return NULL;
  op->digests = *digests;
  return keep_results(call, op);
}

void pdvi_noted_op_free(pdvi_noted_op *op) {
  for (int i = 0; op && i < op->result_count; i++) pdvi_values_free(&op->results[i].values);
  pdvi_free(op);
}
