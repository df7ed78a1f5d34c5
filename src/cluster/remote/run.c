#include "cluster/remote/client.h"
#include "runtime/buffer.h"
#include "runtime/executor.h"

typedef struct outcome {
  pdvi_question base;
  pdvi_errand *errand;
  bool is_at_odds; /* with what the rules gave here */
} outcome;

void pdvi_errand_place(pdvi_errand *errand, const pdv_call *call) {
  errand->order.replica = pdv_call_replica(call);
  errand->order.replica_count = pdv_call_is_nested(call) ? pdv_call_replica_count(call) : 0;
}

static bool is_variable(const pdvi_errand *errand, int input) {
  return errand->is_variable ? errand->is_variable[input]
                             : pdvi_has_bit(errand->updated_inputs, input);
}

static bool has_memory(const pdv_tensor *output) { return output->storage != PDVI_HOLDS_NOTHING; }

/* An output with no memory yet gets the id at its place among the `spare_ids`. */
static void put_order(pdvi_errand *errand, uint64_t spare_ids) {
  pdvi_writer *batch = &errand->outlet->batch;
  errand->order.kind = PDVI_ORDER_RUN;
  pdvi_put_order(batch, &errand->order);
  for (int i = 0; i < errand->order.input_count; i++) {
    const pdvi_far_block *block = pdvi_far_block_of(errand->inputs[i]);
    pdvi_put_operand(batch, block ? block->id : 0, is_variable(errand, i),
                     &errand->inputs[i]->array);
  }
  for (int i = 0; i < errand->order.output_count; i++) {
    pdvi_far_block *block = pdvi_far_block_of(errand->outputs[i]);
    bool is_spare = !has_memory(errand->outputs[i]);
    if (!is_spare && block) block->is_filled = true;
    pdvi_put_u64(batch, is_spare ? spare_ids + (uint64_t)i : block ? block->id : 0);
  }
}

pdv_error *pdvi_errand_queue(pdvi_errand *errand, const pdvi_job *job) {
  pdv_error *error = pdvi_outlet_begin(errand->outlet, errand->limit);
  if (error) return error;
  if (!pdvi_outlet_owe(errand->outlet, job, &errand->order.origin)) {
    pdvi_outlet_end(errand->outlet);
    return pdvi_out_of_memory();
  }
  put_order(errand, 0);
  pdvi_outlet_end_promptly(errand->outlet);
  return NULL;
}

/* Only the worker knows the dtypes of an op that this context lacks. */
static bool take_form(pdv_array *output, bool is_settled, pdvi_reader *answer) {
  pdv_array form = {.data = output->data};
  form.count = pdvi_get_form(answer, &form.dtype, &form.rank, form.dims);
  if (answer->failed || (output->dtype && output->dtype != form.dtype)) return false;
  if (!is_settled) *output = form;
  return output->count == form.count;
}

static void read_outcome(pdvi_question *base, pdvi_reader *answer, const pdv_error *error) {
  pdvi_errand *errand = ((outcome *)base)->errand;
  for (int i = 0; i < errand->order.input_count; i++) {
    uint64_t writes = is_variable(errand, i) ? pdvi_get_u64(answer) : 0;
    if (errand->out_writes) errand->out_writes[i] = writes;
  }
  for (int i = 0; !error && i < errand->order.output_count; i++) {
    pdv_tensor *output = errand->outputs[i];
    ((outcome *)base)->is_at_odds |= !take_form(&output->array, has_memory(output), answer);
  }
}

/* Gives the output the worker's block of that id, unless there is an error or nothing to hold. */
static pdv_error *adopt(pdvi_errand *errand, pdv_tensor *output, uint64_t id, pdv_error *error) {
  if (!error) error = pdvi_tensor_allocate(errand->executor, output);
  pdvi_far_block *block = error ? NULL : pdvi_far_block_of(output);
  if (block)
    *block = (pdvi_far_block){id, block->capacity, true};
  else
    pdvi_outlet_free(errand->outlet, id);
  return error;
}

pdv_error *pdvi_errand_run(pdvi_errand *errand) {
  pdvi_outlet *outlet = errand->outlet;
  /* The others are waiting for a replica of a crew, so only the worker may call it off. */
  pdv_error *error =
      pdvi_outlet_begin(outlet, errand->order.crew ? (pdvi_limit){0} : errand->limit);
  if (error) return error;
  uint64_t spare_ids = pdvi_client_new_ids(outlet->link->client, errand->order.output_count);
  outcome question = {{.read = read_outcome}, errand, false};
  put_order(errand, spare_ids);
  pdvi_outlet_end_asking(outlet, &question.base);
  error = pdvi_link_await(outlet->link, &question.base, errand->limit, errand->order.crew);
  if (!error && question.is_at_odds)
    error =
        pdv_error_new(PDV_FAILED_PRECONDITION,
                      "worker %d gave an output another dtype or size than this context's rules "
                      "do; the two define the op differently",
                      outlet->link->task);
  for (int i = 0; i < errand->order.output_count; i++)
    if (!has_memory(errand->outputs[i]))
      error = adopt(errand, errand->outputs[i], spare_ids + (uint64_t)i, error);
  return error;
}

pdv_error *pdvi_outlet_check_earlier(pdvi_outlet *outlet, const pdv_call *call) {
  const pdvi_job *job = call ? pdvi_job_outermost(call->job) : NULL;
  if (!job || !job->reporter) return NULL;
  pdv_error *error = atomic_load(&outlet->has_debts)
                         ? pdvi_outlet_drain(outlet, NULL, (pdvi_limit){.call = call})
                         : NULL;
  return error ? error : pdvi_call_earlier_failure(pdvi_job_call(job));
}
