#include "cluster/clocks.h"

#include "base/clock.h"
#include "cluster/funnel.h"

pdv_error *pdvi_clock_measure(pdv_cluster *cluster, const char *what,
                              pdvi_clock_rounds *out_rounds) {
  pdv_error *error = NULL;
  for (int i = 0; !error && i < PDVI_CLOCK_ROUNDS; i++) {
    out_rounds->entered[i] = pdvi_now();
    error = pdvi_cluster_agree(cluster, what, NULL);
    out_rounds->left[i] = pdvi_now();
  }
  return error;
}

/* Neither leaves a meeting before the other has entered it, which bounds the lead on both sides.
 * Where the bounds allow none, that is the answer: on one host it is exact. */
int64_t pdvi_clock_lead(const pdvi_clock_rounds *own, const pdvi_clock_rounds *theirs) {
  int64_t least = INT64_MIN;
  int64_t most = INT64_MAX;
  for (int i = 0; i < PDVI_CLOCK_ROUNDS; i++) {
    if (theirs->entered[i] - own->left[i] > least) least = theirs->entered[i] - own->left[i];
    if (theirs->left[i] - own->entered[i] < most) most = theirs->left[i] - own->entered[i];
  }
  return least <= 0 && most >= 0 ? 0 : least + (most - least) / 2;
}
