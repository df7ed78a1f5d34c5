/* Copies in each direction, whole and from an offset. Their sources are settled, so a fault of the
 * fences does not show here. */
#include <string.h>

#include "contract.h"
#include "support/check.h"

#define OFFSETS "`copy` ignores `from_offset` or `to_offset`, or takes them for elements"

enum { SHARDS = 3, STAGED_COUNT = (1 << 20) / sizeof(float) + USUAL_COUNT };

static void host_source_is_read_at_once(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, STAGED_COUNT, 0);
  case_tensor host = pattern_on_host(p, 1);
  pdv_tensor *x = pdv_constant(s, host.dtype, host.rank, host.dims, host.data);
  memset(host.data, 0, host.count * sizeof(float));
  expect(s, x, p, 1, "a constant whose source was then overwritten");
  free(host.data);
}

static void within(pdv_scope *s, const trial *t) {
  for (int64_t count = 0; count <= USUAL_COUNT; count = count * 32 + 1) {
    pattern p = pattern_of(t, count, (int)count);
    pdv_tensor *x = upload_settled(s, p);
    expect(s, pdv_replicate(s, replica_part(s, x, 0)), p, 1, "the copy");
    expect(s, x, p, 1, "its source");
  }
}

static bool is_on_custom_device(const pdv_tensor *x) {
  return pdv_device_component_count(pdv_tensor_device(x)) > 0 ||
         pdv_tensor_payload(x, pdv_tensor_device(x));
}

static void shard_onto(pdv_scope *s, const trial *t, pdv_tensor *x, pattern p, pdv_device *device) {
  x = replica_part(s, x, 0);
  /* A custom device gives its tensors to another only whole. */
  if (is_on_custom_device(x)) x = replica_part(s, copy_to(s, x, device), 0);
  pdv_device *parallel = open_parallel(s, t, device, SHARDS);
  lane spread = open_lane(parallel);
  pdv_tensor *shards = pdv_shard(spread.scope, x);
  int replicas = pdv_device_replica_count(parallel);
  for (int i = 0; i < replicas; i++) {
    pattern share = p;
    share.first = first_row_of(p.count, i, replicas);
    share.count = first_row_of(p.count, i + 1, replicas) - share.first;
    expect(spread.scope, replica_part(spread.scope, shards, i), share, 1,
           text_of("the shard on %s from element %d", short_name(device), (int)share.first).text);
  }
  close_lane(s, spread);
  close_parallel(s, parallel);
}

static void offsets_within(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  shard_onto(s, t, upload_settled(s, p), p, t->device);
}

static void fewer_rows_than_shards(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, SHARDS - 1, 0);
  shard_onto(s, t, upload_settled(s, p), p, t->device);
}

static void pack_and_unpack(pdv_scope *s, const trial *t) {
  pattern patterns[] = {pattern_of(t, USUAL_COUNT, 0), pattern_of(t, 5, 1)};
  pdv_tensor *parts[] = {upload_settled(s, patterns[0]), upload_settled(s, patterns[1])};
  pdv_device *parallel = open_parallel(s, t, t->device, 2);
  lane joined = open_lane(parallel);
  pdv_tensor *packed = pdv_pack(joined.scope, parts, 2);
  for (int i = 0; i < 2; i++)
    expect(joined.scope, pdv_unpack(joined.scope, packed, i), patterns[i], 1, "a part");
  close_lane(s, joined);
  close_parallel(s, parallel);
}

static void there_and_back(pdv_scope *s, const trial *t, int64_t count) {
  pattern p = pattern_of(t, count, (int)count);
  pdv_tensor *there = copy_to(s, upload_settled(s, p), t->peer);
  expect(s, there, p, 1, text_of("the copy on %s", short_name(t->peer)).text);
  expect(s, copy_to(s, there, t->device), p, 1, "the copy that came back");
}

static void between(pdv_scope *s, const trial *t) {
  there_and_back(s, t, 0);
  there_and_back(s, t, 1);
  there_and_back(s, t, USUAL_COUNT);
}

/* Between unrelated devices this goes in pieces, each at its own offset. */
static void between_large(pdv_scope *s, const trial *t) { there_and_back(s, t, STAGED_COUNT); }

static void offsets_between(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  pdv_tensor *x = upload_settled(s, p);
  shard_onto(s, t, x, p, t->peer);
  pdv_tensor *there = copy_to(s, x, t->peer);
  expect(s, there, p, 1, "the whole");
  shard_onto(s, t, there, p, t->device);
}

const contract copy_contracts[] = {
    {"host-source-is-read-at-once", host_source_is_read_at_once,
     .suspect = "`copy` returns before it has read a host source"},
    {"within", within, .suspect = "`copy` gets PDV_WITHIN_DEVICE wrong", .ops = "replicate"},
    {"offsets-within", offsets_within, .suspect = OFFSETS, .ops = "shard"},
    {"fewer-rows-than-shards", fewer_rows_than_shards, .suspect = OFFSETS},
    {"pack-and-unpack", pack_and_unpack, .ops = "pack unpack"},
    {"between", between, .suspect = "`copy` gets PDV_FROM_SIBLING or a host direction wrong",
     .with_peer = true},
    {"between-large", between_large, .suspect = OFFSETS, .with_peer = true},
    {"offsets-between", offsets_between, .suspect = OFFSETS, .with_peer = true},
    {0},
};
