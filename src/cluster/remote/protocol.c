#include "cluster/remote/protocol.h"

/* Beyond any memory, and far enough from overflow that an offset and a length can be added. */
#define LARGEST_BLOCK (UINT64_C(1) << 62)

void pdvi_put_envelope(pdvi_writer *writer, const pdvi_envelope *envelope) {
  pdvi_put_u8(writer, (uint8_t)envelope->kind);
  pdvi_put_u64(writer, envelope->context_id);
  pdvi_put_i64(writer, envelope->view_id);
  pdvi_put_i32(writer, envelope->device);
  pdvi_put_u64(writer, envelope->ticket);
}

pdvi_envelope pdvi_get_envelope(pdvi_reader *reader) {
  pdvi_envelope envelope = {.kind = (pdvi_message_kind)pdvi_get_u8(reader)};
  envelope.context_id = pdvi_get_u64(reader);
  envelope.view_id = pdvi_get_i64(reader);
  envelope.device = pdvi_get_between(reader, 0, PDVI_MOST_WORKER_DEVICES - 1);
  envelope.ticket = pdvi_get_u64(reader);
  pdvi_reader_expect(reader, envelope.kind < PDVI_MESSAGE_KINDS && envelope.view_id >= 0);
  return envelope;
}

void pdvi_put_attrs(pdvi_writer *writer, const pdv_attr *attrs, int count) {
  pdvi_put_u8(writer, (uint8_t)count);
  for (const pdv_attr *attr = attrs; count--; attr++) {
    pdvi_put_text(writer, attr->name);
    pdvi_put_u8(writer, (uint8_t)attr->type);
    if (attr->type == PDV_ATTR_TEXT) {
      pdvi_put_text(writer, attr->text);
    } else if (attr->type == PDV_ATTR_INTS) {
      pdvi_put_i32(writer, attr->count);
      pdvi_put_bytes(writer, attr->ints, (size_t)attr->count * sizeof *attr->ints);
    } else {
      pdvi_put_i64(writer, attr->i);
    }
  }
}

static void get_text_into(pdvi_reader *reader, char *out_text, size_t capacity) {
  const char *text = pdvi_get_text(reader, capacity - 1);
  memcpy(out_text, text, strlen(text) + 1);
}

/* What they mean is checked with the op that they are for. */
int pdvi_get_attrs(pdvi_reader *reader, pdv_attr out_attrs[PDV_MAX_ATTRS]) {
  int count = pdvi_get_u8(reader);
  if (!pdvi_reader_expect(reader, count <= PDV_MAX_ATTRS)) return 0;
  for (pdv_attr *attr = out_attrs; attr < out_attrs + count; attr++) {
    memset(attr, 0, sizeof *attr);
    get_text_into(reader, attr->name, sizeof attr->name);
    attr->type = (pdv_attr_type)pdvi_get_u8(reader);
    if (attr->type == PDV_ATTR_TEXT) {
      get_text_into(reader, attr->text, sizeof attr->text);
    } else if (attr->type == PDV_ATTR_INTS) {
      attr->count = pdvi_get_between(reader, 0, PDV_MAX_RANK);
      for (int i = 0; i < attr->count; i++) attr->ints[i] = pdvi_get_i64(reader);
    } else {
      attr->i = pdvi_get_i64(reader);
    }
  }
  return count;
}

void pdvi_put_operand(pdvi_writer *writer, uint64_t id, bool is_variable, const pdv_array *form) {
  pdvi_put_u64(writer, id);
  pdvi_put_u8(writer, is_variable);
  pdvi_put_form(writer, form->dtype, form->rank, form->dims);
}

void pdvi_get_operand(pdvi_reader *reader, pdvi_operand *out_operand) {
  pdv_array *form = &out_operand->form;
  out_operand->id = pdvi_get_u64(reader);
  out_operand->is_variable = pdvi_get_u8(reader);
  form->count = pdvi_get_form(reader, &form->dtype, &form->rank, form->dims);
  pdvi_reader_expect(reader, !out_operand->id == !form->count);
}

/* The counts of an order to run. */
typedef struct tally {
  uint16_t inputs, outputs, replica, replicas;
} tally;

static void put_run(pdvi_writer *writer, const pdvi_order *order) {
  tally counts = {(uint16_t)order->input_count, (uint16_t)order->output_count,
                  (uint16_t)order->replica, (uint16_t)order->replica_count};
  pdvi_put_bytes(writer, &counts, sizeof counts);
  pdvi_put_u64(writer, order->crew);
  pdvi_put_bytes(writer, &order->origin, sizeof order->origin);
  pdvi_put_text(writer, order->op);
  pdvi_put_attrs(writer, order->attrs, order->attr_count);
}

static void get_into(pdvi_reader *reader, void *out, size_t bytes) {
  const void *given = pdvi_get_bytes(reader, bytes);
  if (given)
    memcpy(out, given, bytes);
  else
    memset(out, 0, bytes);
}

static void get_run(pdvi_reader *reader, pdv_attr *attrs, pdvi_order *order) {
  tally counts;
  get_into(reader, &counts, sizeof counts);
  order->input_count = counts.inputs;
  order->output_count = counts.outputs;
  order->replica = counts.replica;
  order->replica_count = counts.replicas;
  pdvi_reader_expect(reader, counts.inputs <= PDV_MAX_INPUTS && counts.outputs <= PDV_MAX_OUTPUTS &&
                                 counts.replicas <= PDV_MAX_REPLICAS &&
                                 (!counts.replica || counts.replica < counts.replicas));
  order->crew = pdvi_get_u64(reader);
  get_into(reader, &order->origin, sizeof order->origin);
  order->op = pdvi_get_text(reader, SIZE_MAX);
  order->attrs = attrs;
  order->attr_count = pdvi_get_attrs(reader, attrs);
  order->operands = *reader;
  order->has_variables = false;
  for (int i = 0; !reader->failed && i < order->input_count; i++) {
    pdvi_operand input;
    pdvi_get_operand(reader, &input);
    order->has_variables |= input.is_variable;
  }
  order->output_ids = *reader;
  pdvi_get_bytes(reader, (size_t)order->output_count * sizeof(uint64_t));
}

static bool has_destination(pdvi_order_kind kind) { return kind != PDVI_ORDER_READ; }
static bool has_source(pdvi_order_kind kind) { return kind != PDVI_ORDER_WRITE; }

void pdvi_put_order(pdvi_writer *writer, const pdvi_order *order) {
  pdvi_put_u8(writer, (uint8_t)order->kind);
  if (order->kind == PDVI_ORDER_RUN) {
    put_run(writer, order);
  } else if (order->kind == PDVI_ORDER_FREE) {
    pdvi_put_u64(writer, order->to.id);
  } else {
    pdvi_put_u64(writer, order->bytes);
    if (has_destination(order->kind)) pdvi_put_bytes(writer, &order->to, sizeof order->to);
    if (has_source(order->kind))
      pdvi_put_bytes(writer, &order->from, sizeof order->from);
    else
      pdvi_put_bytes(writer, order->data, order->bytes);
  }
}

static void get_address(pdvi_reader *reader, size_t bytes, pdvi_address *out_address) {
  get_into(reader, out_address, sizeof *out_address);
  pdvi_reader_expect(reader, (out_address->id || !bytes) && out_address->capacity < LARGEST_BLOCK &&
                                 bytes <= out_address->capacity &&
                                 out_address->offset <= out_address->capacity - bytes);
}

static void get_copy(pdvi_reader *reader, pdvi_order *order) {
  order->bytes = pdvi_get_u64(reader);
  pdvi_reader_expect(reader, order->kind == PDVI_ORDER_MOVE || order->bytes <= PDVI_LARGEST_COPY);
  pdvi_reader_expect(reader, order->kind == PDVI_ORDER_READ || order->bytes);
  if (has_destination(order->kind)) get_address(reader, order->bytes, &order->to);
  if (has_source(order->kind))
    get_address(reader, order->bytes, &order->from);
  else
    order->data = pdvi_get_bytes(reader, order->bytes);
}

bool pdvi_get_order(pdvi_reader *reader, pdv_attr attrs[PDV_MAX_ATTRS], pdvi_order *out_order) {
  out_order->kind = (pdvi_order_kind)pdvi_get_u8(reader);
  if (!pdvi_reader_expect(reader, out_order->kind < PDVI_ORDER_KINDS)) return false;
  if (out_order->kind == PDVI_ORDER_RUN)
    get_run(reader, attrs, out_order);
  else if (out_order->kind == PDVI_ORDER_FREE)
    out_order->to.id = pdvi_get_u64(reader);
  else
    get_copy(reader, out_order);
  return !reader->failed;
}
