#include "collective/reduce.h"

#include "base/error.h"
#include "base/isa.h"
#include "base/recycler.h"
#include "collective/lanes.h"
#include "collective/span.h"
#include "ops/formulas.h"
#include "runtime/executor.h"

/* The tree is walked a chunk at a time, with a buffer for each level and one for moving bytes. On
 * the host they stay in the first-level cache; a device's copies need larger ones to be worth it.
 */
enum { LEVELS = 11, BUFFERS = LEVELS + 1, HOST_CHUNK = 4096, DEVICE_CHUNK = 256 * 1024 };

typedef struct walk {
  pdv_executor *executor;
  const pdvi_roll *roll;
  const pdvi_plan *plan;
  const pdvi_lanes *lanes;
  pdvi_pair_fn *pair;
  pdv_dtype dtype;
  size_t element_size;
  double divisor;
  char *buffers;
  size_t chunk_bytes;
  pdvi_slice chunk;
  pdv_error *error;
} walk;

static const pdvi_lanes *lanes_for(pdv_dtype dtype, pdv_reduction reduction) {
  switch (pdvi_arithmetic_dtype(dtype)) {
  case PDV_FLOAT32:
    switch (pdvi_best_isa()) {
    case PDVI_ISA_AVX512: return &pdvi_float32_avx512_lanes;
    case PDVI_ISA_AVX2: return &pdvi_float32_avx2_lanes;
    default: return &pdvi_float32_lanes;
    }
  case PDV_FLOAT64: return &pdvi_float64_lanes;
  case PDV_INT64: return reduction == PDV_MEAN ? &pdvi_exact_lanes : &pdvi_int64_lanes;
  default: return reduction == PDV_MEAN ? &pdvi_exact_lanes : &pdvi_uint64_lanes;
  }
}

/* Carrying the odd one up at every level is the same as splitting here. */
static int left_size(int size) { return 1 << (31 - __builtin_clz((unsigned)size - 1)); }

static double total_weight(const pdvi_roll *roll, int first, int size, bool in_float32) {
  int left = size > 1 ? left_size(size) : 0;
  double total = left ? total_weight(roll, first, left, in_float32) +
                            total_weight(roll, first + left, size - left, in_float32)
                      : pdvi_roll_at(roll, first)->weight;
  return in_float32 ? (float)total : total;
}

static char *buffer(const walk *self, int level) {
  return self->buffers + (size_t)level * self->chunk_bytes;
}

static const void *leaf(walk *self, int rank, int level) {
  const pdvi_entry *entry = pdvi_roll_at(self->roll, rank);
  if (entry->is_weighted && entry->weight == 0) return NULL;
  pdvi_span in = pdvi_entry_item(entry, self->chunk.item)->in;
  size_t offset = (size_t)self->chunk.first * self->element_size;
  const void *x = in.tensor ? buffer(self, LEVELS) : (const char *)in.host + offset;
  if (in.tensor && !self->error)
    self->error = pdvi_span_read(self->executor, buffer(self, LEVELS), in, offset,
                                 (size_t)self->chunk.count * self->element_size);
  double scale = entry->is_weighted ? entry->weight : entry->prescale;
  if (!in.tensor && self->dtype == self->lanes->native && scale == 1) return x;
  self->lanes->load(self->chunk.count, buffer(self, level), self->dtype, x, scale);
  return buffer(self, level);
}

/* The chunk reduced over `size` ranks, in that level's buffer or an input; NULL if none adds any.
 */
static const void *subtree(walk *self, int first, int size, int level) {
  if (size == 1) return leaf(self, first, level);
  const void *left = subtree(self, first, left_size(size), level);
  const void *right =
      subtree(self, first + left_size(size), size - left_size(size), level + !!left);
  if (!left || !right) return left ? left : right;
  self->pair(self->chunk.count, buffer(self, level), NULL, left, right);
  return buffer(self, level);
}

static pdvi_span output(const walk *self, int rank) {
  return pdvi_entry_item(pdvi_roll_at(self->roll, rank), self->chunk.item)->out;
}

/* The last step writes to the first two outputs, if it can reach them, and the rest are copies. */
static void reduce_chunk(walk *self) {
  int size = self->roll->size;
  int to = self->chunk.to == PDVI_TO_EVERYONE ? 0 : self->chunk.to;
  int end = self->chunk.to == PDVI_TO_EVERYONE ? size : to + 1;
  size_t offset = (size_t)self->chunk.out_first * self->element_size;
  char *out = buffer(self, LEVELS);
  char *also = NULL;
  if (self->plan->all_on_host) {
    out = (char *)output(self, to++).host + offset;
    if (to < end) also = (char *)output(self, to++).host + offset;
  }

  int64_t count = self->chunk.count;
  double postscale = self->plan->leader->postscale;
  bool is_plain = self->dtype == self->lanes->native && postscale == 1 && self->divisor == 1;
  int split = is_plain && size > 1 ? left_size(size) : size;
  const void *left = subtree(self, 0, split, 0);
  const void *right = split < size ? subtree(self, split, size - split, !!left) : NULL;
  if (self->error) return;
  if (left && right)
    self->pair(count, out, also, left, right);
  else
    self->lanes->store(count, out, also, self->dtype, left ? left : right, postscale,
                       self->divisor);
  for (; to < end && !self->error; to++)
    self->error = pdvi_span_write(self->executor, output(self, to), offset, out,
                                  (size_t)count * self->element_size);
}

static double divisor_for(const pdvi_roll *roll, const pdvi_plan *plan, const pdvi_lanes *lanes) {
  if (plan->leader->is_weighted)
    return total_weight(roll, 0, roll->size, lanes->native == PDV_FLOAT32);
  return plan->leader->reduction == PDV_MEAN ? plan->active : 1;
}

/* Two inputs that go straight to two outputs pass through no buffer, and so need no chunks. */
static bool is_direct(const walk *self) {
  const pdvi_entry *leader = self->plan->leader;
  return self->roll->size <= 2 && self->plan->all_on_host && self->dtype == self->lanes->native &&
         !leader->is_weighted && leader->prescale == 1 && leader->postscale == 1 &&
         self->divisor == 1;
}

pdv_error *pdvi_reduce_slice(pdv_executor *executor, const pdvi_roll *roll, const pdvi_plan *plan,
                             pdvi_slice slice) {
  _Alignas(PDVI_CACHE_LINE) char host_buffers[BUFFERS * HOST_CHUNK];
  pdv_dtype dtype = pdvi_entry_item(plan->leader, slice.item)->dtype;
  const pdvi_lanes *lanes = lanes_for(dtype, plan->leader->reduction);
  walk self = {.executor = executor,
               .roll = roll,
               .plan = plan,
               .lanes = lanes,
               .pair = lanes->pair[PDVI_PAIR_ADD],
               .dtype = dtype,
               .element_size = pdv_dtype_size(dtype),
               .divisor = divisor_for(roll, plan, lanes),
               .buffers = host_buffers,
               .chunk_bytes = HOST_CHUNK,
               .chunk = slice};
  char *record = NULL;
  if (!plan->all_on_host) {
    record = pdvi_record_new(executor->records, PDVI_CACHE_LINE + BUFFERS * DEVICE_CHUNK);
    if (!record) return pdvi_out_of_memory();
    self.buffers = record + PDVI_CACHE_LINE;
    self.chunk_bytes = DEVICE_CHUNK;
  }
  int64_t step = is_direct(&self) ? slice.count : (int64_t)(self.chunk_bytes / lanes->size);
  for (int64_t done = 0; done < slice.count && !self.error; done += step) {
    self.chunk.first = slice.first + done;
    self.chunk.out_first = slice.out_first + done;
    self.chunk.count = slice.count - done < step ? slice.count - done : step;
    reduce_chunk(&self);
  }
  pdvi_record_free(record);
  return self.error;
}
