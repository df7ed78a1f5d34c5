/* Fashion-MNIST, or any set in its format, in host memory. Pixels stay bytes until they are used.
 */
#ifndef SUPPORT_DATASET_H
#define SUPPORT_DATASET_H

#include <pardev/pardev.h>

/* Where Debian's dataset-fashion-mnist puts it. */
#define DATASET_FOLDER "/usr/share/datasets/fashion-mnist"

enum { IMAGE_SIDE = 28, IMAGE_PIXELS = IMAGE_SIDE * IMAGE_SIDE, CLASS_COUNT = 10 };

typedef struct examples {
  int64_t count;
  pdv_tensor *pixels; /* uint8 [count, IMAGE_PIXELS] */
  pdv_tensor *labels; /* uint8 [count] */
} examples;

typedef struct dataset {
  examples all;
  int64_t *order; /* of the rows in batches; at first, that of the file */
} dataset;

/* `part` is "train" or "t10k". The tensors are those of `host`, a scope on a CPU device. Exits with
 * a message that names the file if anything is wrong with it. */
dataset dataset_load(pdv_scope *host, const char *folder, const char *part);
void dataset_free(dataset *set);

/* The new order depends on `seed` and `epoch` alone. */
void dataset_shuffle(dataset *set, uint64_t seed, int64_t epoch);

/* The last batch is short unless `batch_size` divides the set. */
int64_t dataset_batch_count(const dataset *set, int64_t batch_size);
examples dataset_batch(pdv_scope *host, const dataset *set, int64_t batch_size, int64_t index);

#endif
