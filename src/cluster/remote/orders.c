/* The store holds only plain tensors. One that an op updates is a variable for that op alone. */
#include "cluster/remote/orders.h"

#include <inttypes.h>

#include "base/error.h"
#include "runtime/buffer.h"
#include "runtime/context.h"
#include "runtime/executor.h"
#include "runtime/scope.h"
#include "runtime/transfer.h"
#include "runtime/variable.h"

pdv_error *pdvi_bench_open(pdvi_bench *bench, pdv_device *device) {
  static const pdvi_op op = {.def = {.name = "worker", .dtypes = UINT32_MAX},
                             .role = PDVI_RUNS_CALLBACK};
  *bench = (pdvi_bench){.scope = pdv_scope_open(device)};
  return pdvi_job_make_unattended(bench->scope, &op, &bench->stand_in);
}

void pdvi_bench_close(pdvi_bench *bench) {
  pdvi_store_clear(&bench->store);
  if (bench->stand_in) pdvi_call_drop_hold(pdvi_job_call(bench->stand_in));
  pdv_error_release(pdv_scope_close(bench->scope));
}

static pdv_tensor *new_tensor(const pdvi_bench *bench, pdv_dtype dtype) {
  return pdvi_tensor_new(bench->scope->runner->records, bench->scope->device, dtype, 0);
}

static void poison(pdvi_bench *bench, uint64_t id, pdv_error *error) {
  pdv_tensor *tensor = new_tensor(bench, PDV_NO_DTYPE);
  if (tensor) pdvi_tensor_settle(tensor, error);
  pdv_error_release(pdvi_store_put(&bench->store, id, tensor ? tensor : &pdvi_memory_poison));
}

/* Lends the block, which has at least `bytes`. */
static pdv_error *find(const pdvi_bench *bench, uint64_t id, uint64_t bytes,
                       pdv_tensor **out_block) {
  pdv_tensor *block = *out_block = pdvi_store_find(&bench->store, id);
  if (block && pdvi_tensor_poison(block)) return pdv_error_retain(block->poison);
  if (block && !block->is_variable && bytes <= pdvi_tensor_bytes(block)) return NULL;
  return pdv_error_new(PDV_FAILED_PRECONDITION, "%s has no tensor %" PRIu64 " of %" PRIu64 " bytes",
                       bench->scope->device->short_name.text, id, bytes);
}

static pdv_error *allocate(const pdvi_bench *bench, const pdv_array *form,
                           pdv_tensor **out_tensor) {
  pdv_tensor *tensor = new_tensor(bench, form->dtype);
  if (!tensor) return pdvi_out_of_memory();
  pdv_error *error = pdvi_tensor_set_shape(tensor, form->rank, form->dims);
  if (!error) error = pdvi_tensor_allocate(bench->scope->runner, tensor);
  pdvi_tensor_settle(tensor, NULL);
  if (error) pdvi_tensors_release(&tensor, 1);
  *out_tensor = tensor;
  return error;
}

static pdv_error *find_to_write(pdvi_bench *bench, const pdvi_order *order,
                                pdv_tensor **out_block) {
  if (!pdvi_store_find(&bench->store, order->to.id)) {
    pdv_array form = {.dtype = PDV_UINT8, .rank = 1, .dims = {(int64_t)order->to.capacity}};
    pdv_error *error = allocate(bench, &form, out_block);
    if (!error) error = pdvi_store_put(&bench->store, order->to.id, *out_block);
    if (error) return error;
  }
  return find(bench, order->to.id, order->to.offset + order->bytes, out_block);
}

static pdv_error *fill(pdvi_bench *bench, const pdvi_order *order) {
  pdv_executor *executor = bench->scope->runner;
  pdv_tensor *to = NULL;
  pdv_tensor *from = NULL;
  pdv_error *error = find_to_write(bench, order, &to);
  if (error) return error;
  if (order->kind == PDVI_ORDER_WRITE)
    return pdvi_upload(executor, to, order->to.offset, order->data, order->bytes);
  error = find(bench, order->from.id, order->from.offset + order->bytes, &from);
  return error ? error
               : pdvi_copy_range(executor, to, order->to.offset, from, order->from.offset,
                                 order->bytes);
}

void pdvi_bench_tend(pdvi_bench *bench, const pdvi_order *order) {
  if (order->kind == PDVI_ORDER_FREE) {
    pdvi_store_remove(&bench->store, order->to.id);
    return;
  }
  pdv_error *error = fill(bench, order);
  if (!error) return;
  error = pdvi_error_locate(error, "a copy", bench->scope->device->short_name.text, -1);
  poison(bench, order->to.id, error);
  pdv_error_release(error);
}

void pdvi_bench_read(pdvi_bench *bench, const pdvi_order *order, pdvi_writer *answer) {
  size_t start = answer->size;
  pdv_tensor *from = NULL;
  pdv_error *error =
      order->from.id ? find(bench, order->from.id, order->from.offset + order->bytes, &from) : NULL;
  if (!error) {
    pdvi_put_error(answer, NULL);
    void *room = pdvi_put_room(answer, order->bytes);
    error = room ? pdvi_download(bench->scope->runner, room, from, order->from.offset, order->bytes)
                 : pdvi_out_of_memory();
  }
  if (!error) return;
  answer->size = start;
  answer->failed = false;
  pdvi_put_error(answer, error);
  pdv_error_release(error);
}

static bool has_form(const pdv_array *array, const pdv_array *form) {
  bool is_same = array->dtype == form->dtype && array->rank == form->rank;
  for (int axis = 0; is_same && axis < form->rank; axis++)
    is_same = array->dims[axis] == form->dims[axis];
  return is_same;
}

/* A block was written as bytes, or the client has reshaped its tensor. */
static pdv_error *view(pdvi_bench *bench, const pdvi_operand *input, pdv_tensor **out_view) {
  const pdv_array *form = &input->form;
  if (!input->id) return allocate(bench, form, out_view);
  pdv_tensor *block = NULL;
  pdv_error *error =
      find(bench, input->id, (uint64_t)form->count * pdv_dtype_size(form->dtype), &block);
  if (error) return error;
  if (has_form(&block->array, form)) {
    *out_view = pdv_tensor_retain(block);
    return NULL;
  }
  bool is_alone = pdvi_is_unique(&block->refs);
  pdv_tensor *tensor = is_alone ? pdv_tensor_retain(block) : new_tensor(bench, form->dtype);
  if (!(*out_view = tensor)) return pdvi_out_of_memory();
  if (!is_alone) {
    pdvi_tensor_share(tensor, block);
    pdvi_tensor_settle(tensor, NULL);
  }
  tensor->array.dtype = form->dtype;
  return pdvi_tensor_set_shape(tensor, form->rank, form->dims);
}

/* The variable stands in the store meanwhile, so that it alone holds the value, and so that an
 * input given twice is one variable. */
static pdv_error *make_variable(pdvi_bench *bench, const pdvi_operand *input,
                                pdv_tensor **out_handle) {
  pdv_tensor *made = pdvi_store_find(&bench->store, input->id);
  if (made && made->is_variable) {
    *out_handle = pdv_tensor_retain(made);
    return NULL;
  }
  pdv_tensor *value = NULL;
  pdv_error *error = view(bench, input, &value);
  if (!error) error = pdv_execute(bench->scope, "variable", &value, 1, NULL, 0, out_handle, 1);
  pdv_tensor_release(value);
  return error ? error : pdvi_store_put(&bench->store, input->id, pdv_tensor_retain(*out_handle));
}

pdv_error *pdvi_bench_fetch(pdvi_bench *bench, const pdvi_order *order, pdv_tensor **tensors) {
  for (int i = 0; i < order->input_count + order->output_count; i++) tensors[i] = NULL;
  pdvi_reader operands = order->operands;
  pdv_error *error = NULL;
  for (int i = 0; !error && i < order->input_count; i++) {
    pdvi_operand input;
    pdvi_get_operand(&operands, &input);
    error = input.is_variable ? make_variable(bench, &input, &tensors[i])
                              : view(bench, &input, &tensors[i]);
  }
  return error;
}

pdv_scope *pdvi_bench_open_scope(pdvi_bench *bench, const pdvi_order *order) {
  if (!order->replica_count) return pdv_scope_nest(bench->scope);
  pdv_call *call = pdvi_job_call(bench->stand_in);
  call->in_team = true;
  call->replica = (int16_t)order->replica;
  bench->stand_in->replica_count = (int16_t)order->replica_count;
  return pdvi_scope_open_within(call);
}

pdv_error *pdvi_order_execute(const pdvi_order *order, pdv_scope *scope, pdv_tensor **tensors) {
  if (pdv_scope_error(scope)) return pdv_error_retain(pdv_scope_error(scope));
  pdvi_request request = {.op = pdvi_registry_find(&scope->context->registry, order->op),
                          .name = order->op,
                          .inputs = tensors,
                          .input_count = order->input_count,
                          .attrs = order->attrs,
                          .attr_count = order->attr_count,
                          .outputs = tensors + order->input_count,
                          .output_count = order->output_count,
                          .has_captures = true};
  return pdvi_execute(scope, &request);
}

static void restore_variables(pdvi_bench *bench, const pdvi_order *order, pdv_tensor **inputs,
                              pdvi_writer *answer) {
  pdvi_reader operands = order->operands;
  for (int i = 0; i < order->input_count; i++) {
    pdvi_operand input;
    pdvi_get_operand(&operands, &input);
    if (!input.is_variable) continue;
    if (answer) pdvi_put_u64(answer, inputs[i] ? pdvi_variable_writes(inputs[i]) : 0);
    if (inputs[i] && pdvi_store_find(&bench->store, input.id) == inputs[i])
      pdv_error_release(pdvi_store_put(&bench->store, input.id,
                                       pdv_tensor_retain(*pdvi_variable_slot(inputs[i]))));
  }
}

pdv_error *pdvi_bench_finish(pdvi_bench *bench, const pdvi_order *order, pdv_tensor **tensors,
                             pdv_error *error, pdvi_writer *answer) {
  pdv_tensor **outputs = tensors + order->input_count;
  pdvi_reader ids = order->output_ids;
  for (int i = 0; !error && i < order->output_count; i++)
    error = outputs[i]->is_variable || pdvi_device_is_custom(outputs[i]->device)
                ? pdv_error_new(PDV_UNIMPLEMENTED, "output %d of %s is not a plain tensor", i,
                                order->op)
                : pdvi_store_put(&bench->store, pdvi_get_u64(&ids), pdv_tensor_retain(outputs[i]));
  ids = order->output_ids;
  for (int i = 0; error && i < order->output_count; i++) poison(bench, pdvi_get_u64(&ids), error);

  if (answer) pdvi_put_error(answer, error);
  if (order->has_variables) restore_variables(bench, order, tensors, answer);
  for (int i = 0; answer && !error && i < order->output_count; i++)
    pdvi_put_form(answer, outputs[i]->array.dtype, outputs[i]->array.rank, outputs[i]->array.dims);
  pdvi_tensors_release(tensors, order->input_count + order->output_count);
  return error;
}
