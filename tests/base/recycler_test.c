#include "base/memory.h"
#include "base/recycler.h"
#include "support/harness.h"

enum { LARGE = 64 << 10 };

static atomic_int alive;

static void discard(pdvi_block *block) {
  alive--;
  free(block);
}

static pdvi_block *get(pdvi_recycler *recycler, size_t bytes) {
  pdvi_block *block = pdvi_recycler_take(recycler, bytes);
  if (block) return block;
  if (!(block = malloc(sizeof *block))) abort();
  alive++;
  pdvi_recycler_adopt(recycler, block, bytes);
  return block;
}

static void check_rounding(size_t bytes) {
  size_t rounded = pdvi_recycler_round(bytes);
  assert_true(rounded >= bytes);
  assert_true(rounded - bytes <= (bytes <= 512 ? PDVI_CACHE_LINE : bytes / 4));
  assert_int_equal(rounded % PDVI_CACHE_LINE, 0);
}

TEST(sizes_round_up_by_a_line_or_at_most_a_quarter) {
  for (size_t bytes = 0; bytes < 70000; bytes++) check_rounding(bytes);
  for (int bits = 17; bits <= 63; bits++) {
    check_rounding(((size_t)1 << bits) - 1);
    check_rounding(((size_t)1 << (bits - 1)) + 1);
  }
}

TEST(the_block_given_back_last_is_taken_first_by_its_own_size_alone) {
  pdvi_recycler *recycler = pdvi_recycler_create(discard, 0);
  pdvi_block *older = get(recycler, 100);
  pdvi_block *newer = get(recycler, 128);
  pdvi_recycler_give_back(older);
  pdvi_recycler_give_back(newer);
  assert_null(pdvi_recycler_take(recycler, 64));
  assert_null(pdvi_recycler_take(recycler, 129));
  assert_ptr_equal(pdvi_recycler_take(recycler, 65), newer);
  pdvi_recycler_flush(recycler);
  assert_int_equal(alive, 1);
  pdvi_recycler_close(recycler);
  pdvi_recycler_give_back(newer);
  assert_int_equal(alive, 0);
}

TEST(large_blocks_are_kept_up_to_the_limit_and_make_way_for_a_new_size) {
  pdvi_recycler *recycler = pdvi_recycler_create(discard, 2 * LARGE);
  for (int round = 0; round < 3; round++) {
    pdvi_block *blocks[3];
    for (int i = 0; i < 3; i++) blocks[i] = get(recycler, LARGE);
    for (int i = 0; i < 3; i++) pdvi_recycler_give_back(blocks[i]);
    assert_int_equal(alive, 2);
  }
  pdvi_recycler_give_back(get(recycler, 3 * LARGE));
  assert_int_equal(alive, 2);
  pdvi_block *other = get(recycler, 2 * LARGE);
  pdvi_recycler_give_back(other);
  assert_int_equal(alive, 1);
  assert_ptr_equal(pdvi_recycler_take(recycler, 2 * LARGE), other);
  pdvi_recycler_give_back(other);
  pdvi_recycler_close(recycler);
  assert_int_equal(alive, 0);
}

static pdv_error *give_all_back(void *chain) {
  for (pdvi_block *block = chain, *next; block; block = next) {
    next = block->next;
    pdvi_recycler_give_back(block);
  }
  return NULL;
}

TEST(other_threads_give_back_while_the_owner_takes_and_closes) {
  for (int round = 0; round < 20; round++) {
    pdvi_recycler *recycler = pdvi_recycler_create(discard, 8 * LARGE);
    int threads[3];
    for (int i = 0; i < COUNT_OF(threads); i++) {
      pdvi_block *chain = NULL;
      for (int j = 0; j < 500; j++) {
        pdvi_block *block = get(recycler, j % 2 ? LARGE : 64);
        block->next = chain;
        chain = block;
      }
      threads[i] = start_thread(give_all_back, chain);
    }
    pdvi_recycler_close(recycler);
    for (int i = 0; i < COUNT_OF(threads); i++) EXPECT_OK(join_thread(threads[i]));
    assert_int_equal(alive, 0);
  }
}

TEST(records_are_aligned_to_a_line_and_reused) {
  pdvi_recycler *records = pdvi_records_create();
  char *record = pdvi_record_new(records, 1000);
  assert_int_equal((uintptr_t)record % PDVI_CACHE_LINE, 0);
  memset(record + sizeof(pdvi_block), 1, 1000 - sizeof(pdvi_block));
  pdvi_record_free(record);
  assert_ptr_equal(pdvi_record_new(records, 1001), record);
  pdvi_recycler_close(records);
  pdvi_record_free(record);
}
