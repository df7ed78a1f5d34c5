/* The cheap check. Its kernel makes one small collective call, and more only after a mismatch.
 * Every replica sees the same answers, so all make the same calls and reach the same error. */
#include <pardev/drift.h>

#include "base/error.h"
#include "collective/blocking.h"
#include "io/digest.h"
#include "io/vote.h"
#include "runtime/context.h"
#include "runtime/executor.h"
#include "runtime/scope.h"
#include "runtime/transfer.h"

enum { CHUNK_BYTES = 1 << 20 };

static const char op_name[] = "assert_mirrored";

typedef struct checker {
  pdv_call *call;
  pdvi_member member;
  char *staging; /* a chunk, once a tensor is found off the host */
} checker;

/* Takes `error`, which fails the call on every replica. */
static pdv_error *exchange(checker *self, pdv_error *error, pdv_collective collective,
                           pdv_buffer buffer, int64_t *out_rows) {
  const pdvi_member *member = &self->member;
  pdvi_entry spare;
  pdvi_entry *entry = pdvi_entry_for(member, &spare);
  pdvi_entry_clear(entry);
  collective.prescale = collective.postscale = 1;
  if (!error)
    error = pdvi_entry_begin(entry, &collective, 1, &member->place, member->executor->records);
  if (!error) error = pdvi_entry_add_buffer(entry, 0, &buffer, &member->place);
  if (error) {
    pdv_error *located = pdvi_call_locate(self->call, pdv_error_retain(error));
    pdvi_circle_skip(member, located);
    pdv_error_release(located);
  } else {
    error = pdvi_make_call(member, entry, out_rows);
  }
  pdvi_entry_release(entry);
  return error;
}

static pdv_error *gather(checker *self, pdv_error *error, const void *in, size_t bytes, void *out,
                         size_t capacity, int64_t *out_rows) {
  return exchange(self, error, (pdv_collective){.kind = PDV_ALLGATHER},
                  (pdv_buffer){PDV_UINT8, (int64_t)bytes, in, out, (int64_t)capacity}, out_rows);
}

/* The greatest of the complements is the complement of the least. */
static pdv_error *agree_on(checker *self, pdv_error *error, uint64_t hash, bool *out_agreed) {
  uint64_t count = (uint64_t)self->call->job->input_count;
  uint64_t own[] = {hash, ~hash, count, ~count};
  uint64_t most[PDVI_COUNT_OF(own)];
  error = exchange(self, error, (pdv_collective){.kind = PDV_ALLREDUCE, .reduction = PDV_MAX},
                   (pdv_buffer){PDV_UINT64, PDVI_COUNT_OF(own), own, most, 0}, NULL);
  if (error) return error;
  *out_agreed = most[0] == ~most[1];
  if (most[2] == ~most[3]) return NULL;
  return pdv_error_new(PDV_FAILED_PRECONDITION, "some replicas give %d tensors, and some %d",
                       (int)~most[3], (int)most[2]);
}

static size_t chunk_at(const pdv_tensor *tensor, size_t offset) {
  size_t rest = pdvi_tensor_bytes(tensor) - offset;
  return rest < CHUNK_BYTES ? rest : CHUNK_BYTES;
}

static pdv_error *read_chunk(checker *self, const pdv_tensor *tensor, size_t offset,
                             const void **out_bytes) {
  if (pdvi_tensor_on_host(tensor)) {
    *out_bytes = (const char *)tensor->array.data + offset;
    return NULL;
  }
  pdv_executor *executor = self->call->executor;
  if (!self->staging) self->staging = pdvi_bytes_new(executor->records, CHUNK_BYTES);
  if (!(*out_bytes = self->staging)) return pdvi_out_of_memory();
  return pdvi_download(executor, self->staging, tensor, offset, chunk_at(tensor, offset));
}

static pdv_error *digest_tensor(checker *self, const pdv_tensor *tensor, uint64_t *hash) {
  *hash = pdvi_digest_type(*hash, &tensor->array);
  for (size_t offset = 0; offset < pdvi_tensor_bytes(tensor); offset += CHUNK_BYTES) {
    const void *bytes = NULL;
    pdv_error *error = read_chunk(self, tensor, offset, &bytes);
    if (error) return error;
    *hash = pdvi_digest_bytes(*hash, bytes, chunk_at(tensor, offset));
  }
  return NULL;
}

/* What a replica tells the others about the tensor that differs. */
typedef struct ballot {
  uint64_t hash;
  int64_t replica;
  pdv_array type;
} ballot;

/* Two replicas show everyone their values, a chunk at a time. */
static pdv_error *find_difference(checker *self, const pdv_tensor *tensor, const ballot *odd,
                                  const ballot *usual, pdvi_difference *out_difference) {
  *out_difference = (pdvi_difference){.types = {odd->type, usual->type}, .index = -1};
  if (!pdvi_arrays_are_alike(&odd->type, &usual->type)) return NULL;
  int replica = self->member.place.replica;
  bool shows = replica == odd->replica || replica == usual->replica;
  size_t total = pdvi_bytes_of(&odd->type);
  size_t size = pdv_dtype_size(odd->type.dtype);
  char *both = pdvi_allocate((size_t)2 * CHUNK_BYTES);
  pdv_error *error = both ? NULL : pdvi_out_of_memory();
  for (size_t offset = 0; offset < total && out_difference->index < 0; offset += CHUNK_BYTES) {
    size_t bytes = total - offset < CHUNK_BYTES ? total - offset : CHUNK_BYTES;
    const void *own = NULL;
    if (!error && shows) error = read_chunk(self, tensor, offset, &own);
    error = gather(self, error, own, shows ? bytes : 0, both, 2 * bytes, NULL);
    if (error) break;
    pdv_array halves[2];
    for (int i = 0; i < 2; i++)
      halves[i] = (pdv_array){both + i * bytes, odd->type.dtype, .count = (int64_t)(bytes / size)};
    bool is_second = odd > usual; /* ballots and chunks both come in the members' order */
    pdvi_difference_find(out_difference, &halves[is_second], &halves[!is_second],
                         (int64_t)(offset / size));
  }
  pdvi_free(both);
  return error;
}

static pdv_error *explain(checker *self, int index, uint64_t hash) {
  const pdv_tensor *tensor = self->call->tensors[index];
  ballot own = {hash, self->member.place.replica, tensor->array};
  size_t capacity = (size_t)self->member.place.size * sizeof own;
  ballot *ballots = pdvi_allocate(capacity);
  int64_t bytes_from[PDV_MAX_REPLICAS];
  pdv_error *error = gather(self, ballots ? NULL : pdvi_out_of_memory(), &own, sizeof own, ballots,
                            capacity, bytes_from);
  if (!error) {
    uint64_t hashes[PDV_MAX_REPLICAS];
    int count = 0; /* of the members that have not joined */
    for (int rank = 0; rank < self->member.place.size; rank++) count += bytes_from[rank] > 0;
    for (int i = 0; i < count; i++) hashes[i] = ballots[i].hash;
    pdvi_vote vote = pdvi_vote_on(hashes, count);
    const ballot *odd = &ballots[vote.odd];
    const ballot *usual = &ballots[vote.usual];
    pdvi_difference difference;
    error = find_difference(self, tensor, odd, usual, &difference);
    if (!error)
      error = pdvi_error_located(
          PDV_DATA_LOSS, (int)odd->replica, "%s: tensors[%d] has drifted: %s", op_name, index,
          pdvi_tell_vote(&difference, vote, (int)odd->replica, (int)usual->replica).text);
  }
  pdvi_free(ballots);
  return error;
}

static pdv_error *check(checker *self) {
  pdv_tensor *const *tensors = self->call->tensors;
  int count = self->call->job->input_count;
  uint64_t hash = 0;
  bool agreed = false;
  pdv_error *error = NULL;
  for (int i = 0; !error && i < count; i++) error = digest_tensor(self, tensors[i], &hash);
  error = agree_on(self, error, hash, &agreed);
  if (error || agreed) return error;
  for (int i = 0; i < count; i++) {
    hash = 0;
    error = digest_tensor(self, tensors[i], &hash);
    error = agree_on(self, error, hash, &agreed);
    if (error || !agreed) return error ? error : explain(self, i, hash);
  }
  return pdv_error_new(PDV_DATA_LOSS, "the tensors differed, and changed while they were compared");
}

static pdv_error *run(pdv_call *call) {
  checker self = {.call = call};
  pdv_error *error = pdvi_member_of_call(call, pdv_call_int(call, "group", 0), &self.member);
  if (error || !self.member.circle) return error;
  pdvi_job_note_met(call->job);
  error = check(&self);
  pdvi_bytes_free(self.staging);
  return error;
}

static pdv_error *take_any_dtypes(pdv_call *call) {
  (void)call;
  return NULL;
}

/* Takes `error`. Another thread may have registered the same a moment ago. */
static pdv_error *unless_there(pdv_error *error) {
  if (pdv_error_code(error) != PDV_ALREADY_EXISTS) return error;
  pdv_error_release(error);
  return NULL;
}

/* On first use, since a context is made by a layer that knows nothing of the test kit. */
static pdv_error *define(pdv_context *context) {
  const pdvi_op *defined = pdvi_registry_find(&context->registry, op_name);
  if (defined && atomic_load(&defined->kernels)) return NULL;
  pdv_op_def op = {.size = sizeof op,
                   .name = op_name,
                   .summary = "Fails unless each tensor is the same on all replicas",
                   .inputs = {"tensors"},
                   .min_inputs = 1,
                   .max_inputs = PDV_MAX_INPUTS,
                   .attrs = &(pdv_attr_def){"group", PDV_ATTR_INT, false},
                   .attr_count = 1,
                   .flags = PDV_OP_COLLECTIVE,
                   .dtype_rule = take_any_dtypes};
  pdv_kernel_def kernel = {.size = sizeof kernel, .op = op_name, .run = run};
  pdv_error *error = unless_there(pdv_op_register(context, &op));
  return error ? error : unless_there(pdv_kernel_register(context, &kernel));
}

void pdv_assert_mirrored(pdv_scope *scope, pdv_tensor *const *tensors, int count) {
  if (!scope || !scope->context) return;
  pdv_error *error = define(scope->context);
  if (error) pdvi_scope_fail_replica(scope, error);
  pdv_scope_fail(scope, error);
  pdv_attr group = {"group", PDV_ATTR_INT, .i = scope->group};
  pdv_apply(scope, op_name, tensors, count, &group, scope->group != 0);
}
