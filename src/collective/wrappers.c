/* The typed forms of the collective ops. They leave every check to the op, since a call that is
 * refused must still take its number. */
#include <string.h>

#include "base/error.h"
#include "collective/entry.h"
#include "runtime/executor.h"
#include "runtime/job.h"
#include "runtime/scope.h"
#include "runtime/tensor.h"

typedef struct attr_list {
  int count;
  pdv_attr attrs[8];
} attr_list;

static pdv_attr *add(attr_list *list, const char *name, pdv_attr_type type) {
  pdv_attr *attr = &list->attrs[list->count++];
  *attr = (pdv_attr){.type = type};
  memcpy(attr->name, name, strlen(name));
  return attr;
}

/* Text that is too long is left without its NUL, which the op refuses. */
static void add_text(attr_list *list, const char *name, const char *text) {
  pdv_attr *attr = add(list, name, PDV_ATTR_TEXT);
  memcpy(attr->text, text, strnlen(text, sizeof attr->text));
}

static void begin(attr_list *list, const pdv_scope *scope) {
  list->count = 0;
  if (scope && scope->group) add(list, "group", PDV_ATTR_INT)->i = scope->group;
}

static void add_reduction(attr_list *list, pdv_reduction reduction) {
  const char *name = pdvi_reduction_name(reduction);
  if (reduction != PDV_SUM) add_text(list, "reduce", name ? name : "unknown");
}

static pdv_tensor *reduce(pdv_scope *scope, const char *op, pdv_tensor *x,
                          pdv_reduction reduction) {
  attr_list list;
  begin(&list, scope);
  add_reduction(&list, reduction);
  return pdv_apply(scope, op, &x, 1, list.attrs, list.count);
}

static pdv_tensor *apply(pdv_scope *scope, const char *op, pdv_tensor *const *inputs, int count) {
  attr_list list;
  begin(&list, scope);
  return pdv_apply(scope, op, inputs, count, list.attrs, list.count);
}

pdv_tensor *pdv_allreduce(pdv_scope *scope, pdv_tensor *x, pdv_reduction reduction) {
  return reduce(scope, "allreduce", x, reduction);
}

pdv_tensor *pdv_allreduce_weighted(pdv_scope *scope, pdv_tensor *x, pdv_tensor *weight) {
  return apply(scope, "allreduce", (pdv_tensor *[]){x, weight}, 2);
}

pdv_tensor *pdv_reducescatter(pdv_scope *scope, pdv_tensor *x, pdv_reduction reduction) {
  return reduce(scope, "reducescatter", x, reduction);
}

pdv_tensor *pdv_allgather(pdv_scope *scope, pdv_tensor *x) {
  return apply(scope, "allgather", &x, 1);
}

pdv_tensor *pdv_broadcast(pdv_scope *scope, pdv_tensor *x, int root) {
  attr_list list;
  begin(&list, scope);
  add(&list, "root", PDV_ATTR_INT)->i = root;
  return pdv_apply(scope, "broadcast", &x, 1, list.attrs, list.count);
}

void pdv_barrier(pdv_scope *scope) { apply(scope, "barrier", NULL, 0); }

pdv_tensor *pdv_join(pdv_scope *scope) { return apply(scope, "join", NULL, 0); }

pdv_tensor *pdv_alltoall(pdv_scope *scope, pdv_tensor *x, pdv_tensor *splits,
                         pdv_tensor **out_received) {
  attr_list list;
  begin(&list, scope);
  pdv_tensor *outputs[2];
  pdvi_apply_many(scope, "alltoall", (pdv_tensor *[]){x, splits}, splits ? 2 : 1, list.attrs,
                  list.count, outputs, 2);
  if (out_received) *out_received = outputs[1];
  return outputs[0];
}

static void add_options(attr_list *list, const pdv_collective *collective) {
  add_text(list, "collective", pdvi_kind_name(collective->kind));
  add_reduction(list, collective->reduction);
  if (collective->root) add(list, "root", PDV_ATTR_INT)->i = collective->root;
  if (collective->prescale != 1) add(list, "prescale", PDV_ATTR_FLOAT)->f = collective->prescale;
  if (collective->postscale != 1) add(list, "postscale", PDV_ATTR_FLOAT)->f = collective->postscale;
  if (collective->mean_over_all) add(list, "mean_over_all", PDV_ATTR_BOOL)->i = true;
  if (collective->any_order) add(list, "any_order", PDV_ATTR_BOOL)->i = true;
}

/* The inputs with any weight after them, or NULL once the scope has failed. */
static pdv_tensor **copy_inputs(pdv_scope *scope, const pdv_collective *collective,
                                pdv_tensor *const *inputs, int count) {
  pdv_tensor *weight = collective->weights;
  if (collective->is_weighted && !weight)
    weight = pdv_scalar(scope, PDV_FLOAT64, collective->weight);
  if (pdv_scope_fail(scope, pdvi_scope_check(scope))) return NULL;
  pdv_tensor **all = pdvi_bytes_new(scope->runner->records, (size_t)(count + 1) * sizeof *all);
  if (!all) {
    pdv_scope_fail(scope, pdvi_out_of_memory());
    return NULL;
  }
  memcpy(all, inputs, (size_t)count * sizeof *all);
  all[count] = weight;
  return all;
}

void pdv_collect(pdv_scope *scope, const pdv_collective *collective, pdv_tensor *const *inputs,
                 int count, pdv_tensor **out_tensors) {
  pdv_collective chosen;
  pdv_error *error = pdvi_read_collective(collective, &chosen);
  if (!error) error = pdvi_check_collective(&chosen, count);
  if (!error && (chosen.out_rows || !inputs))
    error = pdv_error_new(PDV_INVALID_ARGUMENT, "inputs must be given, and out_rows must not");
  if (error) pdv_scope_fail(scope, pdvi_error_locate(error, __func__, NULL, -1));
  /* The results may replace the inputs in their array. */
  pdv_tensor **copy = !error && inputs ? copy_inputs(scope, &chosen, inputs, count) : NULL;
  attr_list list;
  begin(&list, scope);
  add_options(&list, &chosen);
  pdvi_apply_many(scope, "grouped", copy ? copy : inputs, count + (copy && chosen.is_weighted),
                  list.attrs, list.count, out_tensors, count);
  pdvi_bytes_free(copy);
}

static void address(attr_list *list, const pdv_scope *scope, int peer, const char *key) {
  list->count = 0;
  add(list, "peer", PDV_ATTR_INT)->i = peer;
  if (key) add_text(list, "key", key);
  if (scope && scope->step) add(list, "step", PDV_ATTR_INT)->i = scope->step;
}

void pdv_send(pdv_scope *scope, pdv_tensor *x, int to, const char *key) {
  attr_list list;
  address(&list, scope, to, key);
  pdv_apply(scope, "send", &x, 1, list.attrs, list.count);
}

pdv_tensor *pdv_recv(pdv_scope *scope, pdv_dtype dtype, int from, const char *key) {
  attr_list list;
  address(&list, scope, from, key);
  add(&list, "dtype", PDV_ATTR_DTYPE)->i = dtype;
  return pdv_apply(scope, "recv", NULL, 0, list.attrs, list.count);
}
