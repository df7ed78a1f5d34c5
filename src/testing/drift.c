/* Where recorded replicas, or runs, part. */
#include <pardev/drift.h>

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "io/digest.h"
#include "io/vote.h"
#include "runtime/tensor.h"
#include "testing/recording.h"

/* The first result in which they differ, or NULL. */
static const pdvi_kept_result *compare_results(const pdvi_noted_op *a, const pdvi_noted_op *b,
                                               pdvi_difference *out_difference) {
  for (int i = 0; i < a->result_count && i < b->result_count; i++)
    if (a->results[i].values.count && b->results[i].values.count &&
        pdvi_difference_of(&a->results[i].values.each[0].array, &b->results[i].values.each[0].array,
                           out_difference))
      return &a->results[i];
  return NULL;
}

static pdv_error *nothing_found(bool is_full, bool has_compared) {
  if (is_full)
    return pdv_error_new(PDV_RESOURCE_EXHAUSTED,
                         "nothing parts before a recording became full; raise its memory_bytes");
  return has_compared ? NULL
                      : pdv_error_new(PDV_FAILED_PRECONDITION, "no ops that can be compared were "
                                                               "recorded");
}

/* Among replicas, each op makes up to two claims: that whichever replicas have the same grounds,
 * for the same time, get the same results. */
typedef enum grounds { EQUAL_INPUTS, SAME_COLLECTIVE, EQUAL_VARIABLES } grounds;

typedef struct claim {
  uint64_t key; /* a hash of its grounds */
  int64_t turn; /* among its replica's claims with that key */
  grounds grounds;
  const pdvi_noted_op *op;
} claim;

typedef struct claims {
  claim *each;
  int64_t count;
  int replica_count;
} claims;

static bool has_part(const pdv_tensor *whole, const void *part) {
  pdv_tensor **parts = pdvi_tensor_parts(whole);
  for (int i = 0; parts && i < whole->device->component_count; i++)
    if (has_part(parts[i], part)) return true;
  return whole == part;
}

static bool updates_mirrored_variable(const pdvi_noted_op *op, const pdv_drift_options *options) {
  bool updates = false;
  for (int i = 0; i < op->result_count; i++) {
    updates |= op->results[i].variable != NULL;
    for (int j = 0; j < options->own_variable_count; j++)
      if (has_part(options->own_variables[j], op->results[i].variable)) return false;
  }
  return updates;
}

static bool is_own_op(const pdvi_noted_op *op, const pdv_drift_options *options) {
  for (int i = 0; i < options->own_op_count; i++)
    if (strcmp(op->view.op, options->own_ops[i]) == 0) return true;
  return op->expectation == PDVI_REPLICAS_OWN;
}

static void add_claim(claims *list, const pdvi_noted_op *op, grounds why, uint64_t hash) {
  uint64_t key = pdvi_digest_word(pdvi_digest_word(op->digests.op, why), hash);
  list->each[list->count++] = (claim){key, 0, why, op};
}

static void add_claims(claims *list, const pdvi_snapshot *run, const pdv_drift_options *options) {
  uint64_t joins = 0; /* a replica that joins misses calls, so they are counted afresh after one */
  for (int64_t i = 0; i < run->count; i++) {
    const pdvi_noted_op *op = run->ops[i];
    list->replica_count += op->index == 0;
    joins = op->index ? joins : 0;
    joins += strcmp(op->view.op, "join") == 0;
    if (op->view.code || !op->result_count) continue;
    if (updates_mirrored_variable(op, options))
      add_claim(list, op, EQUAL_VARIABLES, op->digests.updated_inputs);
    if (is_own_op(op, options)) continue;
    if (op->expectation == PDVI_SAME_EVERYWHERE)
      add_claim(list, op, SAME_COLLECTIVE, joins);
    else
      add_claim(list, op, EQUAL_INPUTS, op->digests.inputs);
  }
}

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static int compare_claims(const void *first, const void *second) {
  const claim *a = first;
  const claim *b = second;
  if (a->key != b->key) return COMPARE(a->key, b->key);
  if (a->turn != b->turn) return COMPARE(a->turn, b->turn);
  if (a->op->view.replica != b->op->view.replica)
    return COMPARE(a->op->view.replica, b->op->view.replica);
  return COMPARE(a->op->index, b->op->index);
}

/* Leaves those that must agree side by side, one a replica. */
static void line_up(claims *list) {
  qsort(list->each, (size_t)list->count, sizeof *list->each, compare_claims);
  for (claim *at = list->each + 1; at < list->each + list->count; at++)
    if (at->key == at[-1].key && at->op->view.replica == at[-1].op->view.replica)
      at->turn = at[-1].turn + 1;
  qsort(list->each, (size_t)list->count, sizeof *list->each, compare_claims);
}

typedef struct parting {
  const claim *odd;
  const claim *usual;
  pdvi_vote vote;
} parting;

/* By place in a replica, which timing cannot change. At one op, equal inputs say the most. */
static bool is_earlier(const claim *a, const claim *b) {
  return a->op->index != b->op->index ? a->op->index < b->op->index : a->grounds < b->grounds;
}

static parting find_parting(const claims *list, bool *out_has_compared) {
  parting first = {0};
  uint64_t hashes[PDV_MAX_REPLICAS];
  const claim *end = list->each + list->count;
  int size = 0;
  for (const claim *set = list->each; set < end; set += size) {
    for (size = 0; set + size < end && set[size].key == set->key && set[size].turn == set->turn;
         size++)
      hashes[size] = set[size].op->digests.results;
    if (size < (set->grounds == EQUAL_VARIABLES ? list->replica_count : 2)) continue;
    *out_has_compared |= size > 1;
    pdvi_vote vote = pdvi_vote_on(hashes, size);
    if (vote.odd >= 0 && (!first.odd || is_earlier(&set[vote.odd], first.odd)))
      first = (parting){&set[vote.odd], &set[vote.usual], vote};
  }
  return first;
}

static pdv_error *tell_parting(parting found) {
  static const char *const causes[] = {
      [EQUAL_INPUTS] = "equal inputs gave different results",
      [SAME_COLLECTIVE] = "the replicas received different results",
      [EQUAL_VARIABLES] = "a mirrored variable got unequal updates, as when a sum is skipped"};
  const pdvi_noted_op *odd = found.odd->op;
  const pdvi_noted_op *usual = found.usual->op;
  pdvi_difference difference;
  const pdvi_kept_result *result = compare_results(odd, usual, &difference);
  return pdvi_error_located(
      PDV_DATA_LOSS, odd->view.replica, "replicas part at op %" PRId64 ", %s on %s: %s: %s: %s",
      odd->index, odd->view.op, odd->view.device, causes[found.odd->grounds],
      result ? result->name : "outputs",
      result ? pdvi_tell_vote(&difference, found.vote, odd->view.replica, usual->view.replica).text
             : "their numbers differ");
}

static pdv_error *check_options(const pdv_drift_options *options) {
  bool are_sound = options->own_variable_count >= 0 && options->own_op_count >= 0;
  for (int i = 0; are_sound && i < options->own_variable_count; i++)
    are_sound = options->own_variables && options->own_variables[i] &&
                options->own_variables[i]->is_variable;
  for (int i = 0; are_sound && i < options->own_op_count; i++)
    are_sound = options->own_ops && options->own_ops[i];
  return are_sound ? NULL
                   : pdv_error_new(PDV_INVALID_ARGUMENT,
                                   "own_variables and own_ops must hold as many variables and "
                                   "names as their counts say");
}

static pdv_error *compare_replicas(const pdvi_snapshot *run, const pdv_drift_options *options) {
  claims list = {.each = pdvi_allocate((size_t)(2 * run->count + 1) * sizeof *list.each)};
  if (!list.each) return pdvi_out_of_memory();
  add_claims(&list, run, options);
  line_up(&list);
  bool has_compared = list.replica_count == 1 && !run->ops[0]->has_peers; /* so it cannot part */
  parting first = find_parting(&list, &has_compared);
  pdv_error *error = first.odd ? tell_parting(first) : nothing_found(run->is_full, has_compared);
  pdvi_free(list.each);
  return error;
}

pdv_error *pdv_drift_among_replicas(pdv_device *recording, const pdv_drift_options *options) {
  pdv_drift_options chosen;
  pdv_error *error = pdvi_read_sized(__func__, options, &chosen, sizeof chosen);
  if (error) return error;
  pdvi_snapshot run = {0};
  error = check_options(&chosen);
  if (!error) error = pdvi_recording_snapshot(recording, "recording", &run);
  if (!error) error = compare_replicas(&run, &chosen);
  pdvi_free(run.ops);
  return error ? pdvi_error_locate(error, __func__, NULL, -1) : NULL;
}

/* One place in one replica's ops. Either run may have none there. */
typedef struct op_pair {
  const pdvi_noted_op *first;
  const pdvi_noted_op *second;
} op_pair;

static const pdv_recorded_op *view_of(op_pair pair) {
  return &(pair.first ? pair.first : pair.second)->view;
}

static int64_t index_of(op_pair pair) { return (pair.first ? pair.first : pair.second)->index; }

static bool do_the_same(const pdvi_noted_op *a, const pdvi_noted_op *b) {
  return strcmp(a->view.op, b->view.op) == 0 && a->view.code == b->view.code &&
         a->digests.results == b->digests.results;
}

static op_pair find_other_op(const pdvi_snapshot *first, const pdvi_snapshot *second) {
  op_pair found = {0};
  for (int64_t i = 0, j = 0; i < first->count || j < second->count;) {
    op_pair pair = {i < first->count ? first->ops[i] : NULL,
                    j < second->count ? second->ops[j] : NULL};
    int order =
        pair.first && pair.second ? pair.first->view.replica - pair.second->view.replica : 0;
    if (order < 0) pair.second = NULL;
    if (order > 0) pair.first = NULL;
    i += pair.first != NULL;
    j += pair.second != NULL;
    bool parts = pair.first && pair.second ? !do_the_same(pair.first, pair.second)
                                           : !(pair.first ? second : first)->is_full;
    if (parts && (!(found.first || found.second) || index_of(pair) < index_of(found))) found = pair;
  }
  return found;
}

static pdv_error *tell_other_op(op_pair pair) {
  const pdvi_noted_op *a = pair.first;
  const pdvi_noted_op *b = pair.second;
  pdvi_sentence sentence;
  pdvi_text text = pdvi_text_in(sentence.text, sizeof sentence.text);
  pdvi_difference difference;
  const pdvi_kept_result *result = NULL;
  if (!a || !b || strcmp(a->view.op, b->view.op) != 0)
    pdvi_text_add(&text, "the first run has %s, but the second %s", a ? a->view.op : "no more ops",
                  b ? b->view.op : "no more ops");
  else if (a->view.code == b->view.code && (result = compare_results(a, b, &difference)))
    pdvi_text_add(&text, "%s gave different results: %s: %s",
                  a->digests.inputs != b->digests.inputs ? "different inputs"
                  : a->digests.op != b->digests.op       ? "different attributes"
                                                         : "equal inputs",
                  result->name,
                  pdvi_tell_difference(&difference, "in the first run", "in the second").text);
  else
    pdvi_text_add(&text, "it is %s (%s) in the first run, but %s (%s) in the second",
                  pdv_code_name(a->view.code), a->view.signature, pdv_code_name(b->view.code),
                  b->view.signature);
  const pdv_recorded_op *view = view_of(pair);
  return pdvi_error_located(PDV_DATA_LOSS, view->replica,
                            "the runs part at op %" PRId64 " of replica %d, %s on %s: %s",
                            index_of(pair), view->replica, view->op, view->device, sentence.text);
}

pdv_error *pdv_drift_between_runs(pdv_device *first, pdv_device *second) {
  pdvi_snapshot a = {0};
  pdvi_snapshot b = {0};
  pdv_error *error = pdvi_recording_snapshot(first, "first", &a);
  if (!error) error = pdvi_recording_snapshot(second, "second", &b);
  if (!error) {
    op_pair pair = find_other_op(&a, &b);
    error = pair.first || pair.second ? tell_other_op(pair)
                                      : nothing_found(a.is_full || b.is_full, a.count > 0);
  }
  pdvi_free(a.ops);
  pdvi_free(b.ops);
  return error ? pdvi_error_locate(error, __func__, NULL, -1) : NULL;
}
