#include "graph/session_signature.h"

#include <stdlib.h>
#include <string.h>

#include "graph/nodes.h"

/* It also orders rewires, by their first field. */
static int compare(const void *a, const void *b) {
  return (*(const int *)a > *(const int *)b) - (*(const int *)a < *(const int *)b);
}

void pdvi_sort_indexes(int *indexes, int count) {
  qsort(indexes, (size_t)count, sizeof *indexes, compare);
}

int pdvi_set_find(pdvi_set set, int member) {
  const int *found = bsearch(&member, set.members, (size_t)set.count, sizeof member, compare);
  return found ? (int)(found - set.members) : PDVI_NONE;
}

/* Returns a member that was there twice, or PDVI_NONE. */
static int normalise(pdvi_set *set) {
  pdvi_sort_indexes(set->members, set->count);
  int repeated = PDVI_NONE;
  int kept = 0;
  for (int i = 0; i < set->count; i++) {
    if (kept && set->members[kept - 1] == set->members[i])
      repeated = set->members[i];
    else
      set->members[kept++] = set->members[i];
  }
  set->count = kept;
  return repeated;
}

void pdvi_subgraph_release(pdvi_subgraph *subgraph) {
  if (!subgraph || !pdvi_unref(&subgraph->refs)) return;
  for (int i = 0; i < PDVI_PLAN_USES; i++) pdvi_plan_destroy(subgraph->plans[i]);
  pdvi_free(subgraph);
}

void pdvi_binding_release(pdvi_binding *binding) {
  if (!binding || !pdvi_unref(&binding->refs)) return;
  pdvi_subgraph_release(binding->subgraph);
  pdvi_free(binding);
}

static pdv_error *check_list(const char *name, const void *list, int count) {
  if ((unsigned)count <= PDV_MAX_NODES && (list || !count)) return NULL;
  return PDVI_REFUSE("%s must be a list of 0 to %d", name, PDV_MAX_NODES);
}

pdv_error *pdvi_signature_read(const pdv_signature *given, pdv_signature *out_signature) {
  pdv_signature *read = out_signature;
  pdv_error *error = pdvi_read_sized("the signature", given, read, sizeof *read);
  if (!error) error = check_list("feeds", read->feeds, read->feed_count);
  if (!error) error = check_list("fetches", read->fetches, read->fetch_count);
  if (!error) error = check_list("targets", read->targets, read->target_count);
  if (!error) error = check_list("rewires", read->rewires, read->rewire_count);
  return error;
}

/* With room for all that the signature names. NULL without memory. */
static pdvi_binding *new_binding(const pdv_signature *signature) {
  size_t feeds = (size_t)signature->feed_count;
  size_t places = feeds + (size_t)signature->fetch_count;
  pdvi_binding *binding = pdvi_allocate(sizeof *binding + places * sizeof(int));
  pdvi_subgraph *subgraph = pdvi_allocate(sizeof *subgraph + feeds * sizeof(pdvi_port) +
                                          (size_t)signature->rewire_count * sizeof(pdvi_rewire) +
                                          (places + (size_t)signature->target_count) * sizeof(int));
  if (!binding || !subgraph) {
    pdvi_free(binding);
    pdvi_free(subgraph);
    return NULL;
  }
  pdvi_port *ports = (pdvi_port *)(subgraph + 1);
  pdvi_rewire *rewires = (pdvi_rewire *)(ports + feeds);
  int *members = (int *)(rewires + signature->rewire_count);
  *subgraph = (pdvi_subgraph){.refs = 1,
                              .feeds = {members, signature->feed_count},
                              .fetches = {members + feeds, signature->fetch_count},
                              .targets = {members + places, signature->target_count},
                              .rewires = rewires,
                              .rewire_count = signature->rewire_count,
                              .ports = ports};
  *binding = (pdvi_binding){1, subgraph, signature->fetch_count};
  return binding;
}

static pdv_error *refuse_value(const pdvi_sketch *sketch, int value, const char *problem) {
  pdvi_port port = pdvi_port_of(sketch->recording.graph, value);
  return PDVI_REFUSE("\"%.200s:%d\" %s", port.node->name, port.output, problem);
}

static pdv_error *find_rewire(const pdvi_sketch *sketch, pdv_rewire given, pdvi_rewire *out) {
  pdv_error *error = pdvi_find_value(sketch, given.output, &out->value);
  if (error) return error;
  if ((error = pdvi_find_value(sketch, given.replacement, &out->replacement)))
    return pdvi_error_first(
        PDVI_REFUSE("the replacement for \"%.200s\": %s", given.output, pdv_error_message(error)),
        error);
  if (out->value == out->replacement)
    return refuse_value(sketch, out->value, "is rewired to itself, which makes a cycle");
  const pdvi_value *old = &sketch->recording.graph->values[out->value];
  const pdvi_value *replacement = &sketch->recording.graph->values[out->replacement];
  if (old->dtype == replacement->dtype && (!old->is_variable || replacement->is_variable))
    return NULL;
  return PDVI_REFUSE("\"%.200s\" is a %s %s, which \"%.200s\" is not", given.output,
                     pdv_dtype_name(old->dtype), old->is_variable ? "variable" : "tensor",
                     given.replacement);
}

static pdv_error *find_rewires(const pdvi_sketch *sketch, const pdv_signature *signature,
                               pdvi_subgraph *subgraph) {
  pdvi_rewire *rewires = subgraph->rewires;
  for (int i = 0; i < subgraph->rewire_count; i++) {
    pdv_error *error = find_rewire(sketch, signature->rewires[i], &rewires[i]);
    if (error) return error;
  }
  qsort(rewires, (size_t)subgraph->rewire_count, sizeof *rewires, compare);
  for (int i = 0; i < subgraph->rewire_count; i++) {
    if (i && rewires[i - 1].value == rewires[i].value)
      return refuse_value(sketch, rewires[i].value, "is rewired twice");
    if (pdvi_set_find(subgraph->feeds, rewires[i].value) != PDVI_NONE)
      return refuse_value(sketch, rewires[i].value, "is both fed and rewired");
  }
  return NULL;
}

/* Fills the set with the values that are named, and `out_places` with where each is in it. */
static pdv_error *find_values(const pdvi_sketch *sketch, const char *const *names, pdvi_set *set,
                              int *out_places, int *out_repeated) {
  int count = set->count;
  for (int i = 0; i < count; i++) {
    pdv_error *error = pdvi_find_value(sketch, names[i], &out_places[i]);
    if (error) return error;
    set->members[i] = out_places[i];
  }
  *out_repeated = normalise(set);
  for (int i = 0; i < count; i++) out_places[i] = pdvi_set_find(*set, out_places[i]);
  return NULL;
}

static pdv_error *resolve(const pdvi_sketch *sketch, const pdv_signature *signature,
                          pdvi_binding *binding) {
  pdvi_subgraph *subgraph = binding->subgraph;
  int fed_twice = PDVI_NONE;
  pdv_error *error =
      find_values(sketch, signature->feeds, &subgraph->feeds, binding->places, &fed_twice);
  if (!error)
    error = find_values(sketch, signature->fetches, &subgraph->fetches,
                        binding->places + signature->feed_count, &(int){0});
  for (int i = 0; !error && i < signature->target_count; i++)
    error = pdvi_find_node(sketch, signature->targets[i], &subgraph->targets.members[i]);
  if (error) return error;
  normalise(&subgraph->targets);
  if (fed_twice != PDVI_NONE) return refuse_value(sketch, fed_twice, "is fed twice");
  for (int i = 0; i < subgraph->feeds.count; i++) {
    int value = subgraph->feeds.members[i];
    if (pdvi_set_find(subgraph->fetches, value) != PDVI_NONE)
      return refuse_value(sketch, value, "is both fed and fetched");
    subgraph->ports[i] = pdvi_port_of(sketch->recording.graph, value);
  }
  return find_rewires(sketch, signature, subgraph);
}

static bool same_set(pdvi_set a, pdvi_set b) {
  return a.count == b.count && memcmp(a.members, b.members, (size_t)a.count * sizeof(int)) == 0;
}

static bool same_key(const pdvi_subgraph *a, const pdvi_subgraph *b) {
  return same_set(a->fetches, b->fetches) && same_set(a->targets, b->targets) &&
         same_set(a->feeds, b->feeds) && a->rewire_count == b->rewire_count &&
         memcmp(a->rewires, b->rewires, (size_t)a->rewire_count * sizeof *a->rewires) == 0;
}

pdv_error *pdvi_subgraph_plan(pdvi_session *session, pdvi_subgraph *subgraph, pdvi_plan_use use) {
  static const unsigned flags[PDVI_PLAN_USES] = {[PDVI_FOR_THREADS] = PDVI_PLAN_PARTITIONED,
                                                 [PDVI_FOR_RECORDING] = PDVI_PLAN_VERBATIM,
                                                 [PDVI_FOR_PIECES] =
                                                     PDVI_PLAN_VERBATIM | PDVI_PLAN_PIECEMEAL};
  if (subgraph->plans[use]) return NULL;
  pdvi_plan_request request = {.graph = session->sketch->recording.graph,
                               .kind = "session",
                               .name = session->name,
                               .flags = flags[use],
                               .feeds = subgraph->feeds.members,
                               .feed_count = subgraph->feeds.count,
                               .fetches = subgraph->fetches.members,
                               .fetch_count = subgraph->fetches.count,
                               .targets = subgraph->targets.members,
                               .target_count = subgraph->targets.count,
                               .rewires = subgraph->rewires,
                               .rewire_count = subgraph->rewire_count};
  pdv_error *error = pdvi_plan_create(session->context, &request, &subgraph->plans[use]);
  session->plans_made += !error;
  return error;
}

/* Makes `subgraph` the first, in place of the one at `index`. */
static void put_first(pdvi_session *session, int index, pdvi_subgraph *subgraph) {
  memmove(session->subgraphs + 1, session->subgraphs, (size_t)index * sizeof subgraph);
  session->subgraphs[0] = subgraph;
}

static pdv_error *add_to_cache(pdvi_session *session, pdvi_subgraph *subgraph, pdvi_plan_use use,
                               pdvi_subgraph **out_dropped) {
  if (session->is_finalized)
    return pdv_error_new(PDV_FAILED_PRECONDITION,
                         "session %s has been finalized, and has no plan for that signature",
                         session->name);
  pdvi_subgraph **subgraphs = pdvi_grow(session->subgraphs, &session->subgraph_capacity,
                                        session->subgraph_count + 1, sizeof *subgraphs);
  if (!subgraphs) return pdvi_out_of_memory();
  session->subgraphs = subgraphs;
  pdv_error *error = pdvi_subgraph_plan(session, subgraph, use);
  if (error) return error;
  if (session->subgraph_count == session->options.cached_signatures)
    *out_dropped = subgraphs[--session->subgraph_count];
  pdvi_ref(&subgraph->refs);
  put_first(session, session->subgraph_count++, subgraph);
  return NULL;
}

/* Gives the binding the cache's subgraph for its own. `out_dropped` is for the caller to release.
 */
static pdv_error *look_up(pdvi_session *session, pdvi_binding *binding, pdvi_plan_use use,
                          pdvi_subgraph **out_dropped) {
  for (int i = 0; i < session->subgraph_count; i++) {
    pdvi_subgraph *cached = session->subgraphs[i];
    if (!same_key(cached, binding->subgraph)) continue;
    *out_dropped = binding->subgraph;
    binding->subgraph = cached;
    pdvi_ref(&cached->refs);
    put_first(session, i, cached);
    return pdvi_subgraph_plan(session, cached, use);
  }
  return add_to_cache(session, binding->subgraph, use, out_dropped);
}

pdv_error *pdvi_session_bind(pdvi_session *session, const pdv_signature *signature,
                             pdvi_plan_use use, pdvi_binding **out_binding) {
  if (!signature->fetch_count && !signature->target_count)
    return PDVI_REFUSE("the signature has no fetch and no target");
  pdvi_binding *binding = new_binding(signature);
  if (!binding) return pdvi_out_of_memory();
  pdvi_subgraph *dropped = NULL;
  pthread_mutex_lock(&session->lock);
  pdv_error *error = resolve(session->sketch, signature, binding);
  if (!error) error = look_up(session, binding, use, &dropped);
  pthread_mutex_unlock(&session->lock);
  pdvi_subgraph_release(dropped);
  if (error) pdvi_binding_release(binding);
  *out_binding = error ? NULL : binding;
  return error;
}
