#include "dataset.h"

#include <inttypes.h>

#include "check.h"
#include "idx.h"
#include "split_mix.h"

static void read_file(const char *folder, const char *part, const char *kind, int rank,
                      idx_file *out_file) {
  char name[64];
  snprintf(name, sizeof name, "%s-%s-idx%d-ubyte", part, kind, rank);
  check(idx_read(folder, name, rank, out_file));
}

static void check_contents(const idx_file *images, const idx_file *labels) {
  if (images->dims[1] != IMAGE_SIDE || images->dims[2] != IMAGE_SIDE) {
    errx(EXIT_FAILURE, "%s: the images are %" PRId64 "x%" PRId64 ", not %dx%d", images->path,
         images->dims[1], images->dims[2], IMAGE_SIDE, IMAGE_SIDE);
  }
  if (labels->dims[0] != images->dims[0]) {
    errx(EXIT_FAILURE, "%s: %" PRId64 " labels for %" PRId64 " images", labels->path,
         labels->dims[0], images->dims[0]);
  }
  for (int64_t row = 0; row < labels->dims[0]; row++) {
    if (labels->data[row] >= CLASS_COUNT) {
      errx(EXIT_FAILURE, "%s: label %" PRId64 " is %d, and the classes are 0 to %d", labels->path,
           row, labels->data[row], CLASS_COUNT - 1);
    }
  }
}

static void restore_order(dataset *set) {
  for (int64_t row = 0; row < set->all.count; row++) set->order[row] = row;
}

dataset dataset_load(pdv_scope *host, const char *folder, const char *part) {
  idx_file images;
  idx_file labels;
  read_file(folder, part, "images", 3, &images);
  read_file(folder, part, "labels", 1, &labels);
  check_contents(&images, &labels);

  const int64_t dims[] = {images.dims[0], IMAGE_PIXELS};
  dataset set = {
      .all.count = dims[0],
      .all.pixels = pdv_borrow(host, PDV_UINT8, 2, dims, images.data, free, images.data),
      .all.labels = pdv_borrow(host, PDV_UINT8, 1, dims, labels.data, free, labels.data),
      .order = allocate_or_exit((size_t)dims[0], sizeof *set.order),
  };
  check(pdv_scope_error(host));
  restore_order(&set);
  return set;
}

void dataset_free(dataset *set) { free(set->order); }

void dataset_shuffle(dataset *set, uint64_t seed, int64_t epoch) {
  uint64_t state = random_stream(seed, epoch);
  restore_order(set);
  for (int64_t last = set->all.count - 1; last > 0; last--) {
    uint64_t other = next_random(&state) % (uint64_t)(last + 1);
    int64_t row = set->order[other];
    set->order[other] = set->order[last];
    set->order[last] = row;
  }
}

int64_t dataset_batch_count(const dataset *set, int64_t batch_size) {
  return (set->all.count + batch_size - 1) / batch_size;
}

examples dataset_batch(pdv_scope *host, const dataset *set, int64_t batch_size, int64_t index) {
  int64_t first = index * batch_size;
  int64_t count = set->all.count - first < batch_size ? set->all.count - first : batch_size;
  pdv_tensor *rows = pdv_constant(host, PDV_INT64, 1, &count, set->order + first);
  return (examples){
      .count = count,
      .pixels = pdv_gather(host, set->all.pixels, rows, 0),
      .labels = pdv_gather(host, set->all.labels, rows, 0),
  };
}
