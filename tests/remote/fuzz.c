/* Orders are carried out, on one thread. Those that could rightly take much memory or time are only
 * read. */
#include "remote/fuzz.h"

#include <stdlib.h>

#include "cluster/post.h"
#include "cluster/remote/function_wire.h"
#include "cluster/remote/orders.h"

enum { LARGEST_BLOCK = 1024 };

static pdv_context *context;
static pdvi_bench bench;

static bool is_cheap(const char *op) {
  return !strcmp(op, "add") || !strcmp(op, "neg") || !strcmp(op, "assign_add");
}

static void run(const pdvi_order *order, pdvi_writer *answer) {
  static pdv_tensor *tensors[PDV_MAX_INPUTS + PDV_MAX_OUTPUTS];
  pdv_scope *scope = pdvi_bench_open_scope(&bench, order);
  pdv_error *error = pdvi_bench_fetch(&bench, order, tensors);
  for (int i = 0; !error && i < order->input_count; i++)
    if (!is_cheap(order->op) || tensors[i]->array.count > LARGEST_BLOCK)
      error = pdvi_out_of_memory();
  if (!error)
    error = order->input_count ? pdvi_order_execute(order, scope, tensors) : pdvi_out_of_memory();
  pdv_error_release(pdvi_bench_finish(&bench, order, tensors, error, answer));
  pdv_error_release(pdv_scope_close(scope));
}

static void read_batch(pdvi_reader *message) {
  pdv_attr attrs[PDV_MAX_ATTRS];
  pdvi_order order;
  pdvi_writer answer;
  pdvi_writer_open(&answer);
  while (message->left && pdvi_get_order(message, attrs, &order)) {
    if (order.kind == PDVI_ORDER_RUN)
      run(&order, &answer);
    else if (order.kind == PDVI_ORDER_READ)
      pdvi_bench_read(&bench, &order, &answer);
    else if (order.kind == PDVI_ORDER_FREE || order.to.capacity <= LARGEST_BLOCK)
      pdvi_bench_tend(&bench, &order);
  }
  pdvi_writer_close(&answer);
}

static void receive(pdvi_listener *self, int from, pdvi_reader *message) {
  (void)self, (void)from;
  pdvi_envelope envelope = pdvi_get_envelope(message);
  if (envelope.kind == PDVI_SAY_BATCH) read_batch(message);
  if (envelope.kind == PDVI_SAY_ADD_FUNCTION)
    pdv_error_release(pdvi_get_function(message, context));
}

static void ignore(pdvi_listener *self) { (void)self; }

void *start_worker(pdv_cluster *cluster) {
  static pdvi_listener listener = {.receive = receive, .notice_loss = ignore, .destroy = ignore};
  pdv_context_options options = {sizeof options, .cpu_count = 1, .gpu_count = PDV_NO_GPUS};
  if (!context && pdv_context_create(&options, &context)) abort();
  if (pdvi_bench_open(&bench, pdv_context_device(context, 0))) abort();
  pdvi_post_lock(cluster);
  pdvi_post_listen(cluster, PDVI_TOPIC_REMOTE, &listener);
  pdvi_post_unlock(cluster);
  return NULL;
}

void stop_worker(void *started) {
  (void)started;
  pdvi_bench_close(&bench);
  for (char name[PDV_FUNCTION_NAME_BYTES]; pdv_function_list(context, &name, 1);)
    if (pdv_function_remove(context, name)) abort();
}
