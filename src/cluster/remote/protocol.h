/* What a client and its workers say to each other.
 *
 * The client names each block of a worker's memory, and so need not wait for one. Work for a device
 * travels as *orders*, in *batches*, which the device runs in their order. A message that wants an
 * answer has a ticket. In a batch, only the last order can be the one that is answered. */
#ifndef PDVI_CLUSTER_REMOTE_PROTOCOL_H
#define PDVI_CLUSTER_REMOTE_PROTOCOL_H

#include <pardev/kernel.h>

#include "cluster/wire.h"

typedef enum pdvi_message_kind {
  /* To a worker. */
  PDVI_SAY_OPEN,   /* the keep-alive's seconds; answered with the devices */
  PDVI_SAY_UPDATE, /* to the next view */
  PDVI_SAY_CLOSE,
  PDVI_SAY_PING,
  PDVI_SAY_DESCRIBE,
  PDVI_SAY_ADD_FUNCTION,    /* see function_wire.h */
  PDVI_SAY_REMOVE_FUNCTION, /* its name */
  PDVI_SAY_ADD_CREW,        /* its id, and each replica's process and device */
  PDVI_SAY_REMOVE_CREW,     /* its id */
  PDVI_SAY_BATCH,           /* orders */
  PDVI_SAY_CANCEL,          /* how much of the order of that device and ticket */

  /* To the client. */
  PDVI_SAY_PONG,
  PDVI_SAY_REFUSAL, /* an error: the worker has no such context, or is in another view */
  PDVI_SAY_ANSWER,  /* an error, and then what was asked for */
  PDVI_SAY_DONE,    /* with a batch; if it has a ticket, an answer follows */
  PDVI_SAY_FAILURE, /* the origin and the error of an order that is not answered */
  PDVI_MESSAGE_KINDS
} pdvi_message_kind;

/* As in one process, another replica's failure ends only an op's waits, so that which replicas fail
 * does not depend on timing. */
typedef enum pdvi_cancellation {
  PDVI_CANCEL_NOTHING,
  PDVI_CANCEL_WAITS,
  PDVI_CANCEL_ALL
} pdvi_cancellation;

enum { PDVI_MOST_WORKER_DEVICES = 4096, PDVI_LARGEST_COPY = 1 << 20 };

typedef struct pdvi_envelope {
  pdvi_message_kind kind;
  uint64_t context_id;
  int64_t view_id;
  int device;      /* among the worker's */
  uint64_t ticket; /* or 0 */
} pdvi_envelope;

enum { PDVI_ENVELOPE_BYTES = 29 };

void pdvi_put_envelope(pdvi_writer *writer, const pdvi_envelope *envelope);
pdvi_envelope pdvi_get_envelope(pdvi_reader *reader);

typedef enum pdvi_order_kind {
  PDVI_ORDER_FREE,
  PDVI_ORDER_WRITE,
  PDVI_ORDER_READ, /* answered with the bytes */
  PDVI_ORDER_MOVE,
  /* Answered with how often each variable was written, and if it did not fail the outputs' forms.
   */
  PDVI_ORDER_RUN,
  PDVI_ORDER_KINDS
} pdvi_order_kind;

/* A place in a block, which is made on its first write. Id 0 is that of every empty tensor. */
typedef struct pdvi_address {
  uint64_t id;
  uint64_t capacity;
  uint64_t offset;
} pdvi_address;

/* The async job that an order came from. A worker only hands it back. */
typedef struct pdvi_origin {
  uint64_t debt;
  uint64_t sequence;
  uint64_t ticket;
} pdvi_origin;

typedef struct pdvi_operand {
  uint64_t id;
  bool is_variable; /* the op may change what the block holds */
  pdv_array form;
} pdvi_operand;

typedef struct pdvi_order {
  pdvi_order_kind kind;

  pdvi_address to; /* or what is freed */
  pdvi_address from;
  size_t bytes;
  const void *data;

  const char *op;
  const pdv_attr *attrs;
  int attr_count;
  int input_count;
  int output_count;
  int replica;
  int replica_count; /* 0 outside a parallel device */
  uint64_t crew;     /* with which all the replicas run it together, or 0 */
  pdvi_origin origin;

  /* Set only by reading, which has checked them. */
  pdvi_reader operands;
  pdvi_reader output_ids;
  bool has_variables;
} pdvi_order;

/* An order to run must be followed by its inputs as operands, and then its outputs' ids. */
void pdvi_put_order(pdvi_writer *writer, const pdvi_order *order);
void pdvi_put_operand(pdvi_writer *writer, uint64_t id, bool is_variable, const pdv_array *form);

/* False if it is malformed. The order borrows from the message, and from `attrs`. */
bool pdvi_get_order(pdvi_reader *reader, pdv_attr attrs[PDV_MAX_ATTRS], pdvi_order *out_order);
void pdvi_get_operand(pdvi_reader *reader, pdvi_operand *out_operand);

void pdvi_put_attrs(pdvi_writer *writer, const pdv_attr *attrs, int count);
int pdvi_get_attrs(pdvi_reader *reader, pdv_attr out_attrs[PDV_MAX_ATTRS]);

#endif
