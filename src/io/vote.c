#include "io/vote.h"

#include <stdio.h>

#include "base/text.h"

pdvi_vote pdvi_vote_on(const uint64_t *hashes, int count) {
  pdvi_vote vote = {.odd = -1, .count = count};
  for (int i = 0; i < count - vote.agreeing; i++) {
    int agreeing = 0;
    for (int j = i; j < count; j++) agreeing += hashes[j] == hashes[i];
    if (agreeing <= vote.agreeing) continue;
    vote.usual = i;
    vote.agreeing = agreeing;
  }
  for (int i = count; i--;)
    if (hashes[i] != hashes[vote.usual]) vote.odd = i;
  return vote;
}

void pdvi_difference_find(pdvi_difference *difference, const pdv_array *a, const pdv_array *b,
                          int64_t first) {
  int64_t index = pdvi_first_other_bits(a, b);
  if (index < 0) return;
  difference->index = first + index;
  difference->elements[0] = pdvi_format_element(a, index);
  difference->elements[1] = pdvi_format_element(b, index);
}

bool pdvi_difference_of(const pdv_array *a, const pdv_array *b, pdvi_difference *out_difference) {
  *out_difference = (pdvi_difference){.types = {*a, *b}, .index = -1};
  if (!pdvi_arrays_are_alike(a, b)) return true;
  pdvi_difference_find(out_difference, a, b, 0);
  return out_difference->index >= 0;
}

pdvi_sentence pdvi_tell_difference(const pdvi_difference *difference, const char *here,
                                   const char *there) {
  const pdv_array *types = difference->types;
  pdvi_sentence sentence;
  pdvi_text text = pdvi_text_in(sentence.text, sizeof sentence.text);
  if (difference->index < 0)
    pdvi_text_add(&text, "it is %s %s, but %s %s", pdvi_format_type(&types[0]).text, here,
                  pdvi_format_type(&types[1]).text, there);
  else if (!types[0].rank)
    pdvi_text_add(&text, "it is %s %s, but %s %s", difference->elements[0].text, here,
                  difference->elements[1].text, there);
  else
    pdvi_text_add(&text, "element %s of %s is %s %s, but %s %s",
                  pdvi_format_index(types, difference->index).text, pdvi_format_type(types).text,
                  difference->elements[0].text, here, difference->elements[1].text, there);
  return sentence;
}

pdvi_sentence pdvi_tell_vote(const pdvi_difference *difference, pdvi_vote vote, int odd_replica,
                             int usual_replica) {
  char here[32];
  char there[96];
  snprintf(here, sizeof here, "on replica %d", odd_replica);
  if (vote.agreeing > 1)
    snprintf(there, sizeof there, "on replica %d (%d of %d replicas agree)", usual_replica,
             vote.agreeing, vote.count);
  else
    snprintf(there, sizeof there, "on replica %d (no two replicas agree)", usual_replica);
  return pdvi_tell_difference(difference, here, there);
}
