#include "runtime/registry.h"

#include <string.h>

#include "base/error.h"
#include "base/hash.h"
#include "runtime/context.h"

static void free_op(pdvi_op *op) {
  for (pdvi_kernel *kernel = atomic_load(&op->kernels), *next; kernel; kernel = next) {
    next = kernel->next;
    pdvi_free(kernel);
  }
  pdvi_free(op);
}

void pdvi_registry_destroy(pdvi_registry *registry) {
  for (int i = 0; i < atomic_load(&registry->op_count); i++) free_op(registry->by_age[i]);
}

pdv_error *pdvi_registry_type_id(pdvi_registry *registry, const char *type, int *out_id) {
  int id = 0;
  while (id < registry->type_count && strcmp(registry->types[id], type) != 0) id++;
  if (id == PDVI_MAX_TYPES)
    return pdv_error_new(PDV_RESOURCE_EXHAUSTED, "a context holds at most %d device types",
                         PDVI_MAX_TYPES);
  if (id == registry->type_count)
    memcpy(registry->types[registry->type_count++], type, strlen(type) + 1);
  *out_id = id;
  return NULL;
}

/* The slot that holds `name`, or the empty one where it belongs. The table is never half full. */
static size_t probe(const pdvi_registry *registry, const char *name, pdvi_op **out_op) {
  for (size_t slot = pdvi_hash_text(name) % PDVI_OP_SLOTS;; slot = (slot + 1) % PDVI_OP_SLOTS) {
    *out_op = atomic_load_explicit(&registry->by_name[slot], memory_order_acquire);
    if (!*out_op || strcmp((*out_op)->def.name, name) == 0) return slot;
  }
}

pdvi_op *pdvi_registry_find(const pdvi_registry *registry, const char *name) {
  pdvi_op *op = NULL;
  probe(registry, name, &op);
  return op;
}

const pdvi_kernel *pdvi_op_kernel(const pdvi_op *op, int type_id, pdv_dtype dtype) {
  const pdvi_kernel *best = NULL;
  const pdvi_kernel *general = NULL;
  for (const pdvi_kernel *kernel = atomic_load_explicit(&op->kernels, memory_order_acquire); kernel;
       kernel = kernel->next) {
    if (!(kernel->def.dtypes & PDV_DTYPE_BIT(dtype))) continue;
    const pdvi_kernel **rival = kernel->type_id == type_id         ? &best
                                : kernel->type_id == PDVI_ANY_TYPE ? &general
                                                                   : NULL;
    if (rival && (!*rival || kernel->def.priority > (*rival)->def.priority)) *rival = kernel;
  }
  return best ? best : general;
}

static const char *bad_op(const pdv_op_def *def) {
  if (!def->name || !def->name[0]) return "it has no name";
  if (def->min_inputs < 0 || def->max_inputs < def->min_inputs || def->max_inputs > PDV_MAX_INPUTS)
    return "min_inputs and max_inputs must be in order, from 0 to 4096";
  if (def->output_count < PDV_ANY_COUNT || def->output_count > PDV_MAX_OUTPUTS)
    return "output_count is outside 0 to 4096";
  if (def->attr_count < 0 || def->attr_count > PDV_MAX_ATTRS || (def->attr_count && !def->attrs))
    return "attrs must be a list of 0 to 32";
  if (def->min_inputs < 32 && def->updated_inputs >> def->min_inputs)
    return "updated_inputs names an input that may be absent";
  for (int i = 0; i < def->attr_count; i++) {
    const pdv_attr_def *attr = &def->attrs[i];
    if (!attr->name || !attr->name[0] || strlen(attr->name) >= sizeof((pdv_attr){0}.name))
      return "an attribute's name must have 1 to 23 bytes";
    if (attr->type < PDV_ATTR_INT || attr->type > PDV_ATTR_TEXT)
      return "an attribute's type is not a type";
  }
  return NULL;
}

static size_t string_bytes(const char *text) { return text ? strlen(text) + 1 : 0; }

static void move_string(const char **text, char **space) {
  if (!*text) return;
  size_t bytes = string_bytes(*text);
  *text = memcpy(*space, *text, bytes);
  *space += bytes;
}

/* One allocation holds the op, its attribute definitions and all their strings. */
static pdvi_op *copy_op(const pdv_op_def *def) {
  size_t bytes = sizeof(pdvi_op) + string_bytes(def->name) + string_bytes(def->summary);
  for (int i = 0; i < PDVI_COUNT_OF(def->inputs); i++) bytes += string_bytes(def->inputs[i]);
  for (int i = 0; i < def->attr_count; i++)
    bytes += sizeof(pdv_attr_def) + string_bytes(def->attrs[i].name);
  pdvi_op *op = pdvi_allocate(bytes);
  if (!op) return NULL;
  *op = (pdvi_op){.def = *def, .role = PDVI_ORDINARY_OP};
  pdv_attr_def *attrs = (pdv_attr_def *)(op + 1);
  char *space = (char *)(attrs + def->attr_count);
  op->def.attrs = attrs;
  move_string(&op->def.name, &space);
  move_string(&op->def.summary, &space);
  for (int i = 0; i < PDVI_COUNT_OF(def->inputs); i++) move_string(&op->def.inputs[i], &space);
  for (int i = 0; i < def->attr_count; i++) {
    attrs[i] = def->attrs[i];
    move_string(&attrs[i].name, &space);
  }
  return op;
}

pdv_error *pdvi_op_stage(pdv_op_def def, pdvi_op **out_op) {
  if (!def.max_inputs) def.max_inputs = def.min_inputs;
  if (!def.dtypes) def.dtypes = UINT32_MAX;
  if (!def.summary) def.summary = "";
  if (def.updated_inputs || def.flags & PDV_OP_COLLECTIVE) def.flags |= PDV_OP_STATEFUL;
  const char *problem = bad_op(&def);
  if (problem) return pdv_error_new(PDV_INVALID_ARGUMENT, "%s", problem);
  *out_op = copy_op(&def);
  return *out_op ? NULL : pdvi_out_of_memory();
}

pdv_error *pdvi_kernel_stage(pdv_kernel_def def, pdvi_kernel **out_kernel) {
  if (!def.op || !def.run) return pdv_error_new(PDV_INVALID_ARGUMENT, "op or run is NULL");
  if (def.device_type && !pdvi_name_is_word(def.device_type))
    return pdv_error_new(PDV_INVALID_ARGUMENT, "\"%.80s\" is not a device type", def.device_type);
  if (!def.dtypes) def.dtypes = UINT32_MAX;
  *out_kernel = pdvi_allocate(sizeof **out_kernel);
  if (!*out_kernel) return pdvi_out_of_memory();
  **out_kernel = (pdvi_kernel){.type_id = PDVI_ANY_TYPE, .def = def};
  return NULL;
}

void pdvi_entries_discard(const pdvi_entries *entries) {
  for (int i = 0; i < entries->op_count; i++) free_op(entries->ops[i]);
  for (int i = 0; i < entries->kernel_count; i++) pdvi_free(entries->kernels[i]);
}

/* Looks among the first `count` of `ops`, and then in the registry. */
static pdvi_op *find_op(const pdvi_registry *registry, pdvi_op *const *ops, int count,
                        const char *name) {
  for (int i = 0; i < count; i++)
    if (strcmp(ops[i]->def.name, name) == 0) return ops[i];
  return pdvi_registry_find(registry, name);
}

static pdv_error *admit_op(const pdvi_registry *registry, const pdvi_entries *entries, int index) {
  if (find_op(registry, entries->ops, index, entries->ops[index]->def.name))
    return pdv_error_new(PDV_ALREADY_EXISTS, "the name is taken");
  if (atomic_load(&registry->op_count) + index == PDV_MAX_OPS)
    return pdv_error_new(PDV_RESOURCE_EXHAUSTED, "a context holds at most %d ops", PDV_MAX_OPS);
  return NULL;
}

static bool are_rivals(const pdvi_kernel *a, const pdvi_kernel *b) {
  return a->type_id == b->type_id && a->def.priority == b->def.priority &&
         a->def.dtypes & b->def.dtypes && a->def.op == b->def.op;
}

static bool has_rival(const pdvi_op *op, const pdvi_entries *entries, int index) {
  const pdvi_kernel *kernel = entries->kernels[index];
  for (const pdvi_kernel *other = atomic_load(&op->kernels); other; other = other->next)
    if (are_rivals(kernel, other)) return true;
  for (int i = 0; i < index; i++)
    if (are_rivals(kernel, entries->kernels[i])) return true;
  return false;
}

/* Also trades the kernel's borrowed strings for the op's and the registry's. */
static pdv_error *admit_kernel(pdvi_registry *registry, const pdvi_entries *entries, int index) {
  pdvi_kernel *kernel = entries->kernels[index];
  pdv_kernel_def *def = &kernel->def;
  const pdvi_op *op = find_op(registry, entries->ops, entries->op_count, def->op);
  if (!op) return pdv_error_new(PDV_NOT_FOUND, "no such op is registered");
  if (op->perform) return pdv_error_new(PDV_INVALID_ARGUMENT, "that op runs without a kernel");
  if (def->host_inputs & op->def.updated_inputs)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "an updated input cannot be in host_inputs");
  def->op = op->def.name;
  if (def->device_type) {
    pdv_error *error = pdvi_registry_type_id(registry, def->device_type, &kernel->type_id);
    if (error) return error;
    def->device_type = registry->types[kernel->type_id];
  }
  if (!has_rival(op, entries, index)) return NULL;
  return pdv_error_new(PDV_ALREADY_EXISTS,
                       "it has a kernel for %s at priority %d; give this one a higher priority",
                       def->device_type ? def->device_type : "any device", def->priority);
}

/* Kernels first, so that no reader finds a new op without them. */
static void publish(pdvi_registry *registry, const pdvi_entries *entries) {
  for (int i = 0; i < entries->kernel_count; i++) {
    pdvi_kernel *kernel = entries->kernels[i];
    pdvi_op *op = find_op(registry, entries->ops, entries->op_count, kernel->def.op);
    kernel->next = atomic_load(&op->kernels);
    atomic_store(&op->kernels, kernel);
  }
  for (int i = 0; i < entries->op_count; i++) {
    pdvi_op *op = entries->ops[i];
    size_t slot = probe(registry, op->def.name, &(pdvi_op *){NULL});
    registry->by_age[atomic_load(&registry->op_count)] = op;
    atomic_fetch_add(&registry->op_count, 1);
    atomic_store(&registry->by_name[slot], op);
  }
}

pdv_error *pdvi_registry_add(pdv_context *context, const pdvi_entries *entries,
                             const char **out_culprit) {
  pdvi_registry *registry = &context->registry;
  pdv_error *error = NULL;
  for (int i = 0; !error && i < entries->op_count; i++) {
    *out_culprit = entries->ops[i]->def.name;
    error = admit_op(registry, entries, i);
  }
  for (int i = 0; !error && i < entries->kernel_count; i++) {
    *out_culprit = entries->kernels[i]->def.op;
    error = admit_kernel(registry, entries, i);
  }
  if (error) return error;
  publish(registry, entries);
  pdvi_placement_forget(&context->placements);
  return NULL;
}

static pdv_error *add_or_discard(pdv_context *context, pdvi_entries entries) {
  pthread_mutex_lock(&context->lock);
  pdv_error *error = pdvi_registry_add(context, &entries, &(const char *){NULL});
  pthread_mutex_unlock(&context->lock);
  if (error) pdvi_entries_discard(&entries);
  return error;
}

static pdv_error *register_op(pdv_context *context, pdv_op_def def, pdvi_op_role role,
                              pdvi_perform_fn *perform) {
  pdvi_op *op = NULL;
  pdv_error *error = pdvi_op_stage(def, &op);
  if (error) return error;
  op->role = role;
  op->perform = perform;
  return add_or_discard(context, (pdvi_entries){.ops = &op, .op_count = 1});
}

pdv_error *pdv_op_register(pdv_context *context, const pdv_op_def *op) {
  if (!context || !op) return pdvi_null_argument(__func__, "context or op");
  pdv_op_def def;
  pdv_error *error = pdvi_read_sized(__func__, op, &def, sizeof def);
  if (error) return error;
  error = register_op(context, def, PDVI_ORDINARY_OP, NULL);
  return error ? pdvi_error_locate(error, __func__, def.name, -1) : NULL;
}

static pdv_error *register_kernel(pdv_context *context, pdv_kernel_def def) {
  pdvi_kernel *kernel = NULL;
  pdv_error *error = pdvi_kernel_stage(def, &kernel);
  if (error) return error;
  return add_or_discard(context, (pdvi_entries){.kernels = &kernel, .kernel_count = 1});
}

pdv_error *pdv_kernel_register(pdv_context *context, const pdv_kernel_def *kernel) {
  if (!context || !kernel) return pdvi_null_argument(__func__, "context or kernel");
  pdv_kernel_def def;
  pdv_error *error = pdvi_read_sized(__func__, kernel, &def, sizeof def);
  if (error) return error;
  error = register_kernel(context, def);
  return error ? pdvi_error_locate(error, __func__, def.op, -1) : NULL;
}

pdv_error *pdvi_op_define(pdv_context *context, pdv_op_def op, pdvi_op_role role,
                          pdv_kernel_def kernel) {
  op.size = sizeof op;
  kernel.size = sizeof kernel;
  kernel.op = op.name;
  pdv_error *error = register_op(context, op, role, NULL);
  return error ? error : register_kernel(context, kernel);
}

pdv_error *pdvi_op_define_performed(pdv_context *context, pdv_op_def op, pdvi_op_role role,
                                    pdvi_perform_fn *perform) {
  op.size = sizeof op;
  return register_op(context, op, role, perform);
}

int pdv_op_count(pdv_context *context) {
  return context ? atomic_load(&context->registry.op_count) : 0;
}

const pdv_op_def *pdv_op_at(pdv_context *context, int index) {
  return index >= 0 && index < pdv_op_count(context) ? &context->registry.by_age[index]->def : NULL;
}

const pdv_op_def *pdv_op_find(pdv_context *context, const char *name) {
  const pdvi_op *op = context && name ? pdvi_registry_find(&context->registry, name) : NULL;
  return op ? &op->def : NULL;
}
