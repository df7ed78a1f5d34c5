/* The hash table, against an array of flags. */
#include "graph/table.h"
#include "support/harness.h"

enum { KEYS = 200, TURNS = 2000 };

/* Few hashes, on both sides of zero, so that runs of entries are long and wrap around. */
static uint32_t hash_of(int key) { return (uint32_t)(key % 13 * 3 - 20); }

static bool holds(const pdvi_table *table, int key) {
  int index;
  for (uint32_t at = hash_of(key); (index = pdvi_table_next(table, hash_of(key), &at)) != key;)
    if (index == PDVI_NONE) return false;
  return true;
}

TEST(a_removal_in_any_order_loses_no_other_entry) {
  pdvi_table table = {0};
  bool is_held[KEYS] = {false};
  unsigned seed = 1;
  for (int turn = 0; turn < TURNS; turn++) {
    int key = rand_r(&seed) % KEYS;
    pdvi_table_remove(&table, hash_of(key), key);
    is_held[key] = !is_held[key];
    if (is_held[key]) assert_true(pdvi_table_add(&table, hash_of(key), key));
    for (int other = turn % 8; other < KEYS; other += 8)
      assert_int_equal(holds(&table, other), is_held[other]);
  }
  pdvi_table_free(&table);
}
