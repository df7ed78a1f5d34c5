/* Every member's result counts towards what is differentiated. So a rule first finds the *total*,
 * the gradient of the value that the members share, and then this member's part in that value. No
 * rule waits for a device's data, except where its op does. */
#include "collective/gradients.h"

#include <string.h>

#include <pardev/pardev.h>

#include "base/error.h"
#include "ops/gradients.h"
#include "runtime/job.h"
#include "runtime/scope.h"

typedef struct rule {
  pdv_scope *scope;
  const pdv_backward *backward;
  const char *kind;
  const char *reduction;
  pdv_tensor *weight; /* or NULL */
  double prescale;
  double scale; /* both scales together */
} rule;

static bool is(const char *text, const char *wanted) { return strcmp(text, wanted) == 0; }

static const char *text_or(const pdv_backward *backward, const char *name, const char *fallback) {
  const pdv_attr *attr = pdv_backward_attr(backward, name);
  return attr ? attr->text : fallback;
}

static void enter_group(pdv_scope *scope, const pdv_backward *backward) {
  pdv_scope_set_group(scope, (int)pdvi_backward_int(backward, "group", 0));
}

static pdv_tensor *times(pdv_scope *scope, pdv_tensor *x, double factor) {
  return factor == 1 ? x : pdv_mul(scope, x, pdvi_number_like(scope, x, factor));
}

/* Every float takes part in a rule's calls, wanted or not, so that the members agree on them. */
static int list_upstreams(const pdv_backward *backward, pdv_tensor **out_list) {
  int count = 0;
  for (int i = 0; i < backward->output_count; i++)
    if (backward->upstreams[i]) out_list[count++] = backward->upstreams[i];
  return count;
}

/* Moves the results for such a list to the places of their upstreams, with NULL between them. */
static void spread_out(const pdv_backward *backward, pdv_tensor **list, int count) {
  for (int i = backward->output_count; i--;)
    list[i] = backward->upstreams[i] ? list[--count] : NULL;
}

/* One call on the upstreams, and on `extra` unless that is NULL. */
static void collect_upstreams(const rule *r, pdv_collective how, pdv_tensor **extra,
                              pdv_tensor **list) {
  int count = list_upstreams(r->backward, list);
  if (extra) list[count] = *extra;
  how.size = sizeof how;
  pdv_collect(r->scope, &how, list, count + (extra != NULL), list);
  if (extra) *extra = list[count];
  spread_out(r->backward, list, count);
}

static void find_totals(const rule *r, pdv_tensor **out_totals) {
  pdv_collective how = {.kind = PDV_ALLGATHER};
  if (!is(r->kind, "reducescatter"))
    how = (pdv_collective){.any_order = pdvi_backward_int(r->backward, "any_order", false)};
  collect_upstreams(r, how, NULL, out_totals);
}

/* A root is a replica, or in a group over a level stands for one, so it is asked who it is. */
static void keep_on_root(const rule *r, pdv_tensor *const *totals) {
  pdv_scope *scope = r->scope;
  pdv_tensor *self = pdv_replica_id(scope);
  pdv_tensor *root = pdv_broadcast(scope, self, (int)pdvi_backward_int(r->backward, "root", 0));
  pdv_tensor *is_root = pdv_equal(scope, self, root);
  for (int i = 0; i < r->backward->output_count; i++)
    if (totals[i])
      r->backward->gradients[i] =
          pdv_where(scope, is_root, totals[i], pdvi_number_like(scope, totals[i], 0));
}

/* Element [rank, i] of the members' sum is the row at which that member's input i was put. */
static pdv_tensor *rows_before_later_members(const rule *r, int rank) {
  pdv_scope *scope = r->scope;
  int64_t count = r->backward->output_count;
  int64_t *rows = pdvi_allocate((size_t)count * sizeof *rows);
  if (!rows) return pdv_scope_fail(scope, pdvi_out_of_memory());
  for (int i = 0; i < count; i++) rows[i] = pdvi_shape_now(scope, r->backward->inputs[i]).dims[0];
  pdv_tensor *own = pdv_constant(scope, PDV_INT64, 1, &count, rows);
  pdvi_free(rows);
  pdv_tensor *ranks = pdv_arange(scope, PDV_INT64, 0, pdv_scope_group_size(scope), 1);
  pdv_tensor *is_later = pdv_greater(scope, pdv_reshape(scope, ranks, 2, (int64_t[]){-1, 1}),
                                     pdvi_number_like(scope, ranks, rank));
  return pdv_where(scope, is_later, own, pdvi_number_like(scope, own, 0));
}

static void take_own_rows(const rule *r, pdv_tensor **totals) {
  pdv_scope *scope = r->scope;
  int rank = pdv_scope_rank(scope);
  pdv_tensor *starts = rows_before_later_members(r, rank);
  collect_upstreams(r, (pdv_collective){.kind = PDV_ALLREDUCE}, &starts, totals);
  for (int i = 0; i < r->backward->output_count; i++) {
    if (!totals[i] || !r->backward->is_wanted[i]) continue;
    pdv_tensor *start =
        pdv_slice(scope, starts, 2, (int64_t[]){rank, i}, (int64_t[]){rank + 1, i + 1}, NULL, NULL);
    double rows = (double)pdvi_shape_now(scope, r->backward->inputs[i]).dims[0];
    pdv_tensor *own = pdv_add(scope, pdv_arange(scope, PDV_INT64, 0, rows, 1),
                              pdv_reshape(scope, start, 0, NULL));
    r->backward->gradients[i] = pdv_gather(scope, totals[i], own, 0);
  }
}

/* A tie is shared evenly. */
static pdv_tensor *slope_of_extreme(pdv_scope *scope, pdv_tensor *x, pdv_reduction reduction) {
  pdv_tensor *hit =
      pdvi_cast_like(scope, pdv_equal(scope, x, pdv_allreduce(scope, x, reduction)), x);
  return pdv_div(scope, hit, pdv_allreduce(scope, hit, PDV_SUM));
}

/* The product of the other members' values, without dividing by a zero. */
static pdv_tensor *slope_of_product(pdv_scope *scope, pdv_tensor *x) {
  pdv_tensor *zero = pdvi_number_like(scope, x, 0);
  pdv_tensor *is_zero = pdvi_cast_like(scope, pdv_equal(scope, x, zero), x);
  pdv_tensor *nonzero = pdv_add(scope, x, is_zero);
  pdv_tensor *has_other_zero = pdv_greater(scope, pdv_allreduce(scope, is_zero, PDV_SUM), is_zero);
  pdv_tensor *others = pdv_div(scope, pdv_allreduce(scope, nonzero, PDV_PROD), nonzero);
  return pdv_where(scope, has_other_zero, zero, others);
}

static pdv_tensor *through_reduction(const rule *r, pdv_tensor *x, pdv_tensor *total) {
  pdv_scope *scope = r->scope;
  pdv_tensor *scaled = pdvi_widen(scope, total);
  if (is(r->reduction, "sum")) return times(scope, scaled, r->scale);
  if (is(r->reduction, "mean")) return times(scope, scaled, r->scale / pdv_scope_group_size(scope));
  x = times(scope, pdvi_widen(scope, x), r->prescale);
  pdv_tensor *slope = is(r->reduction, "prod")
                          ? slope_of_product(scope, x)
                          : slope_of_extreme(scope, x, is(r->reduction, "min") ? PDV_MIN : PDV_MAX);
  return pdv_mul(scope, times(scope, scaled, r->scale), slope);
}

/* How much the mean would gain from more of this member, times the sum of the weights. */
static pdv_tensor *pull_of(const rule *r, int index, pdv_tensor *total) {
  pdv_scope *scope = r->scope;
  pdv_tensor *mean = r->backward->outputs[index];
  if (is(r->kind, "reducescatter")) mean = pdv_allgather(scope, mean);
  pdv_tensor *own = times(scope, pdvi_widen(scope, r->backward->inputs[index]), r->scale);
  pdv_tensor *excess = pdv_sub(scope, own, pdvi_widen(scope, mean));
  return pdv_cast(scope, pdv_sum_all(scope, pdv_mul(scope, total, excess)), PDV_FLOAT64);
}

/* A member of weight 0 may hold NaN, which reaches no gradient. */
static void through_weighted_mean(const rule *r, pdv_tensor *const *totals) {
  pdv_scope *scope = r->scope;
  const pdv_backward *backward = r->backward;
  int count = backward->output_count;
  pdv_tensor *weight = pdv_reshape(scope, pdv_cast(scope, r->weight, PDV_FLOAT64), 0, NULL);
  pdv_tensor *all = pdv_allreduce(scope, weight, PDV_SUM);
  pdv_tensor *share = times(scope, pdv_div(scope, weight, all), r->scale);
  pdv_tensor *zero = pdvi_number_like(scope, weight, 0);
  pdv_tensor *pull = zero;
  for (int i = 0; i < count; i++) {
    pdv_tensor *total = pdvi_widen(scope, totals[i]);
    pdv_tensor *gradient = pdv_mul(scope, total, pdvi_cast_like(scope, share, total));
    backward->gradients[i] = pdvi_cast_like(scope, gradient, totals[i]);
    if (backward->is_wanted[count]) pull = pdv_add(scope, pull, pull_of(r, i, total));
  }
  if (!backward->is_wanted[count]) return;
  pdv_tensor *if_absent = pdv_where(scope, pdv_equal(scope, pull, pull), pull, zero);
  pull = pdv_where(scope, pdv_greater(scope, weight, zero), pull, if_absent);
  pdv_tensor *gradient = pdvi_cast_like(scope, pdv_div(scope, pull, all), r->weight);
  backward->gradients[count] = pdv_reshape_like(scope, gradient, r->weight);
}

/* A sum or mean for all is its own transpose. As the same op, the planner can bucket it. */
static void repeat_on_upstreams(const rule *r, pdv_tensor **list) {
  const pdv_backward *backward = r->backward;
  int count = list_upstreams(backward, list);
  pdvi_apply_many(r->scope, backward->op, list, count, backward->attrs, backward->attr_count,
                  backward->gradients, count);
  spread_out(backward, backward->gradients, count);
}

static void apply_rule(const rule *r, pdv_tensor **totals) {
  const pdv_backward *backward = r->backward;
  bool is_linear = !r->weight && (is(r->reduction, "sum") || is(r->reduction, "mean"));
  if (is(r->kind, "allreduce") && is_linear) {
    repeat_on_upstreams(r, totals);
    return;
  }
  if (is(r->kind, "allgather")) {
    take_own_rows(r, totals);
    return;
  }
  find_totals(r, totals);
  if (is(r->kind, "broadcast")) {
    keep_on_root(r, totals);
  } else if (r->weight) {
    through_weighted_mean(r, totals);
  } else {
    for (int i = 0; i < backward->output_count; i++)
      if (totals[i])
        backward->gradients[i] = pdvi_cast_like(
            r->scope, through_reduction(r, backward->inputs[i], totals[i]), totals[i]);
  }
}

void pdvi_collective_gradient(pdv_scope *scope, const pdv_backward *backward) {
  int count = backward->output_count;
  double prescale = pdvi_backward_float(backward, "prescale", 1);
  rule r = {.scope = scope,
            .backward = backward,
            .kind = text_or(backward, "collective", backward->op),
            .reduction = text_or(backward, "reduce", "sum"),
            .weight = backward->input_count > count ? backward->inputs[count] : NULL,
            .prescale = prescale,
            .scale = prescale * pdvi_backward_float(backward, "postscale", 1)};
  if (is(r.reduction, "adasum"))
    pdv_scope_fail(scope, pdv_error_new(PDV_UNIMPLEMENTED, "the op %s has no gradient for adasum",
                                        backward->op));
  pdv_tensor **totals = pdvi_scope_list(scope, count + (size_t)1);
  enter_group(scope, backward);
  if (totals)
    apply_rule(&r, totals);
  else
    pdvi_scope_fail_replica(scope, pdv_scope_error(scope));
  pdvi_bytes_free(totals);
}

/* Each row goes back to where it came from. */
void pdvi_alltoall_gradient(pdv_scope *scope, const pdv_backward *backward) {
  enter_group(scope, backward);
  backward->gradients[0] = pdv_alltoall(scope, backward->upstreams[0], backward->outputs[1], NULL);
}
