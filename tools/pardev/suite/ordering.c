/* Order within a queue and between queues. The earlier work is always late, and the later work's
 * result is read first, since a read of the earlier one's would hide a missing wait. */
#include "contract.h"

#define NO_WAIT "`wait_fence` does not hold the queue back"

static void one_queue(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  pdv_tensor *x = upload(s, p);
  pdv_tensor *sum = late(s, t, x);
  for (int i = 0; i < 16; i++) sum = pdv_add(s, sum, x);
  expect(s, sum, p, 17, "the end of a chain of ops");
}

static void host_read_after_write(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  expect(s, pdv_neg(s, late(s, t, upload(s, p))), p, -1, "a late result");
}

static void read_after_write(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  lane reader = open_lane(t->device);
  pdv_tensor *written = late(s, t, upload(s, p));
  expect(s, pdv_neg(reader.scope, written), p, -1,
         "what a second queue made of the first's result");
  close_lane(s, reader);
}

static void copy_after_write(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  lane reader = open_lane(t->device);
  pdv_tensor *written = replica_part(s, late(s, t, upload(s, p)), 0);
  expect(s, pdv_replicate(reader.scope, written), p, 1,
         "a second queue's copy of the first's result");
  close_lane(s, reader);
}

static void write_after_read(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  pdv_tensor *variable = pdv_variable(s, upload(s, p));
  pdv_tensor *delta = upload_settled(s, p);
  pdv_assign_add(s, variable, delta); /* after which the memory is the variable's alone */
  expect(s, variable, p, 2, "the variable");

  lane writer = open_lane(t->device);
  pdv_tensor *seen = pdv_add(s, late(s, t, delta), variable);
  pdv_assign_add(writer.scope, variable, delta);
  expect(s, variable, p, 3, "the updated variable");
  expect(s, seen, p, 3, "what the first queue read before a second updated it");
  close_lane(s, writer);
}

static void write_after_write(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  pdv_tensor *variable = pdv_variable(s, upload(s, p));
  pdv_tensor *delta = upload_settled(s, p);
  lane writer = open_lane(t->device);
  pdv_assign_add(s, variable, late(s, t, delta));
  pdv_assign_add(writer.scope, variable, delta);
  expect(s, variable, p, 3, "a variable that two queues updated");
  close_lane(s, writer);
}

static void to_and_fro(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  lane others[] = {open_lane(t->device), open_lane(t->device)};
  pdv_scope *turns[] = {others[0].scope, others[1].scope, s};
  pdv_tensor *x = upload_settled(s, p);
  pdv_tensor *sum = late(s, t, x);
  for (int i = 0; i < 10; i++) sum = pdv_add(turns[i % 3], sum, x);
  expect(s, sum, p, 11, "a sum that three queues took turns at");
  for (int i = 0; i < 2; i++) close_lane(s, others[i]);
}

static void two_producers(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  pdv_tensor *x = upload_settled(s, p);
  lane slow = open_lane(t->device);
  lane quick = open_lane(t->device);
  pdv_tensor *first = late(slow.scope, t, x);
  pdv_tensor *second = pdv_neg(quick.scope, x);
  expect(s, pdv_sub(s, first, second), p, 2, "what a queue made of two others' results");
  close_lane(s, slow);
  close_lane(s, quick);
}

static void between_devices(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  lane there = open_lane(t->peer);
  pdv_tensor *copy = copy_to(there.scope, late(s, t, upload(s, p)), t->peer);
  pdv_tensor *back = copy_to(s, pdv_neg(there.scope, copy), t->device);
  expect(s, pdv_add(s, back, back), p, -2, "a late result that went there and back");
  close_lane(s, there);
}

const contract ordering_contracts[] = {
    {"one-queue", one_queue, .suspect = "a queue runs its work out of order"},
    {"host-read-after-write", host_read_after_write,
     .suspect =
         "`await_fence` says too soon that a fence has passed, or `record_fence` leaves work out"},
    {"read-after-write", read_after_write, .suspect = NO_WAIT},
    {"copy-after-write", copy_after_write, .suspect = NO_WAIT ", or its copies"},
    {"write-after-read", write_after_read, .suspect = NO_WAIT " when `reads` is false"},
    {"write-after-write", write_after_write, .suspect = NO_WAIT},
    {"to-and-fro", to_and_fro, .suspect = NO_WAIT ", or a fence leaves out its queue's own waits"},
    {"two-producers", two_producers, .suspect = NO_WAIT ", or keeps only the last fence"},
    {"between-devices", between_devices, .suspect = NO_WAIT " for a sibling's fence",
     .with_peer = true},
    {0},
};
