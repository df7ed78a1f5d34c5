#include "io/dlpack_kit.h"

struct producer producer;

static void count_versioned(struct DLManagedTensorVersioned *self) {
  producer.deletions += (void *)self == &producer.versioned;
}

static void count_legacy(struct DLManagedTensor *self) {
  producer.deletions += (void *)self == &producer.legacy;
}

pdv_dlpack offer(const void *data, int rank, const int64_t *shape, const int64_t *strides) {
  for (int axis = 0; axis < rank; axis++) {
    producer.shape[axis] = shape[axis];
    if (strides) producer.strides[axis] = strides[axis];
  }
  producer.versioned =
      (pdvi_dl_versioned){.major = 1,
                          .deleter = count_versioned,
                          .tensor = {.data = (void *)data,
                                     .device = {PDVI_DL_CPU, 0},
                                     .ndim = rank,
                                     .dtype = {PDVI_DL_FLOAT, 32, 1},
                                     .shape = rank ? producer.shape : NULL,
                                     .strides = strides ? producer.strides : NULL}};
  producer.deletions = 0;
  return (pdv_dlpack){.versioned = (void *)&producer.versioned};
}

pdv_dlpack as_legacy(void) {
  producer.legacy = (pdvi_dl_legacy){producer.versioned.tensor, NULL, count_legacy};
  return (pdv_dlpack){.legacy = (void *)&producer.legacy};
}

const pdvi_dl_tensor *contents(pdv_dlpack managed) {
  return managed.versioned ? &((pdvi_dl_versioned *)managed.versioned)->tensor
                           : &((pdvi_dl_legacy *)managed.legacy)->tensor;
}

uint64_t flags_of(pdv_dlpack managed) { return ((pdvi_dl_versioned *)managed.versioned)->flags; }

pdv_dlpack export_of(pdv_scope *scope, pdv_tensor *x, const pdv_dlpack_options *options) {
  pdv_dlpack managed;
  EXPECT_OK(pdv_to_dlpack(scope, x, options, &managed));
  return managed;
}

static int64_t below(uint64_t *seed, int64_t limit) {
  *seed = *seed * 6364136223846793005U + 1442695040888963407U;
  return (int64_t)(*seed >> 33) % limit;
}

const unsigned char *random_image(void) {
  static _Alignas(8) unsigned char image[IMAGE_BYTES];
  uint64_t seed = 1;
  for (int i = 0; i < IMAGE_BYTES; i++) image[i] = (unsigned char)below(&seed, 256);
  return image;
}

enum { MOST_ELEMENTS = 400, LONGEST_STRIDE = 20 };

/* Some axes are row-major, some are transposed, and the rest are anything. Returns the count. */
static int64_t offer_random_layout(uint64_t *seed, void *memory) {
  int rank = (int)below(seed, PDV_MAX_RANK + 1);
  int64_t shape[PDV_MAX_RANK] = {0};
  int64_t strides[PDV_MAX_RANK] = {0};
  int64_t count = 1;
  int64_t style = below(seed, 4);
  for (int i = 0; i < rank; i++) {
    int axis = style == 1 ? i : rank - 1 - i;
    shape[axis] = 1 + below(seed, rank < 4 ? 18 : 3);
    if (count * shape[axis] > MOST_ELEMENTS) shape[axis] = 1;
    strides[axis] = style < 2 ? count : below(seed, 2 * LONGEST_STRIDE + 1) - LONGEST_STRIDE;
    if (style == 3 && below(seed, 2)) strides[axis] = below(seed, 3) - 1;
    if (shape[axis] == 1) strides[axis] = INT64_MIN;
    count *= shape[axis];
  }
  offer(memory, rank, shape, strides);
  pdvi_dl_tensor *tensor = &producer.versioned.tensor;
  tensor->dtype = (pdvi_dl_dtype){PDVI_DL_UINT, (uint8_t)(8 << below(seed, 4)), 1};
  tensor->byte_offset = IMAGE_BYTES / 2 + (below(seed, 2) ? below(seed, 32) : 0);
  return count;
}

void check_random_layouts(pdv_scope *scope, const unsigned char *image, void *memory,
                          pdvi_dl_device device, const pdv_dlpack_options *options, int trials) {
  uint64_t seed = 7;
  pdvi_dl_tensor *tensor = &producer.versioned.tensor;
  for (int trial = 0; trial < trials; trial++) {
    int64_t count = offer_random_layout(&seed, memory);
    int64_t size = tensor->dtype.bits / 8;
    tensor->device = device;
    pdv_tensor *x = pdv_from_dlpack(scope, as_legacy(), options);
    unsigned char got[MOST_ELEMENTS * sizeof(uint64_t)];
    EXPECT_OK(pdv_tensor_read(x, got, count * size));
    for (int64_t i = 0; i < count; i++) {
      int64_t at = 0;
      int64_t rest = i;
      for (int axis = tensor->ndim - 1; axis >= 0; rest /= tensor->shape[axis--])
        at += rest % tensor->shape[axis] * tensor->strides[axis];
      if (memcmp(got + i * size, image + tensor->byte_offset + at * size, size) != 0)
        fail_msg("trial %d: element %d is wrong", trial, (int)i);
    }
    pdv_scope_drop(scope, x);
    assert_int_equal(producer.deletions, 1);
  }
}
