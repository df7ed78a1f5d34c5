/* Which of several replicas is the odd one, and how to say what it has. */
#ifndef PDVI_IO_VOTE_H
#define PDVI_IO_VOTE_H

#include "io/values.h"

typedef struct pdvi_vote {
  int usual;    /* the first with the commonest hash */
  int odd;      /* the first with another; -1 if there is none */
  int agreeing; /* with `usual`, itself included */
  int count;
} pdvi_vote;

pdvi_vote pdvi_vote_on(const uint64_t *hashes, int count);

/* Where two values first differ. */
typedef struct pdvi_difference {
  pdv_array types[2]; /* their `data` is not used */
  int64_t index;      /* -1 while none is known, and where the types differ */
  pdvi_phrase elements[2];
} pdvi_difference;

/* Looks in a run of each value's elements that begins at `first`. The types are alike. */
void pdvi_difference_find(pdvi_difference *difference, const pdv_array *a, const pdv_array *b,
                          int64_t first);

/* Of two whole values. False if they are the same. */
bool pdvi_difference_of(const pdv_array *a, const pdv_array *b, pdvi_difference *out_difference);

typedef struct pdvi_sentence {
  char text[768];
} pdvi_sentence;

/* "element [17] of float32[32] is 1 `here`, but 2 `there`". */
pdvi_sentence pdvi_tell_difference(const pdvi_difference *difference, const char *here,
                                   const char *there);

/* The same, between two replicas, and how many side with the second. */
pdvi_sentence pdvi_tell_vote(const pdvi_difference *difference, pdvi_vote vote, int odd_replica,
                             int usual_replica);

#endif
