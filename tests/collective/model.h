/* One collective call with seeded inputs, and its results by a plain serial model. The model shares
 * no code with the library. */
#ifndef TESTS_COLLECTIVE_MODEL_H
#define TESTS_COLLECTIVE_MODEL_H

#include <pardev/pardev.h>

enum { MOST_REPLICAS = 65 };

typedef struct part {
  bool is_joined;
  double weight;
  int64_t rows;
  int64_t splits[MOST_REPLICAS];
  unsigned char *in;
  /* The model's. */
  int64_t rows_out;
  int64_t received[MOST_REPLICAS];
  unsigned char *wanted;
} part;

typedef struct trial {
  uint64_t seed;
  int replicas;
  pdv_collective how; /* without what differs between replicas */
  pdv_dtype dtype;
  int64_t rows;  /* the most that a replica has */
  int64_t width; /* elements in a row */
  bool is_ragged;
  bool has_oddities; /* NaN, infinities, denormals, or integers of full width */
  part parts[MOST_REPLICAS];
} trial;

/* A number below `bound`. */
int64_t draw(uint64_t *state, int64_t bound);

/* A valid call that has yet to be filled, which the test may change first. */
trial draw_trial(uint64_t seed, int replicas, bool may_join);
trial plain_trial(int replicas, pdv_collective how, pdv_dtype dtype, int64_t rows);

/* Draws the inputs and works out the results. */
void fill_trial(trial *t);
void free_trial(trial *t);

static inline size_t row_bytes(const trial *t) {
  return (size_t)t->width * pdv_dtype_size(t->dtype);
}

static inline int64_t share_start(int64_t total, int index, int parts) {
  return index * (total / parts) + (index < total % parts ? index : total % parts);
}

#endif
