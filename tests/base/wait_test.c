#include "base/wait.h"
#include "support/harness.h"

static atomic_int word;

static void wait_for(int wanted, pdvi_waiter waiter) {
  while (atomic_load(&word) != wanted) pdvi_waiter_pause(&waiter, PDVI_NEVER);
}

static pdv_error *wait_for_one(void *crowded) {
  wait_for(1, pdvi_waiter_at(&word, crowded != NULL));
  return NULL;
}

static void put_two_to_sleep_and_wake_them(bool by_address) {
  word = 0;
  int spinner = start_thread(wait_for_one, NULL);
  int yielder = start_thread(wait_for_one, &word);
  AWAIT(atomic_load(pdvi_bell_at(&word)) & 1U && others_are_asleep());
  word = 1;
  if (by_address)
    pdvi_wake(&word);
  else
    pdvi_wake_all();
  EXPECT_OK(join_thread(spinner));
  EXPECT_OK(join_thread(yielder));
}

TEST(a_long_wait_sleeps_until_its_address_is_woken) { put_two_to_sleep_and_wake_them(true); }

TEST(waking_everyone_needs_no_address) { put_two_to_sleep_and_wake_them(false); }

TEST(a_sleep_ends_at_its_deadline) {
  int64_t deadline = pdvi_after(pdvi_now(), 0.01);
  pdvi_waiter waiter = pdvi_waiter_at(&word, false);
  waiter.stage = PDVI_SLEEPING;
  int pauses = 0;
  for (; !pdvi_is_past(deadline); pauses++) pdvi_waiter_pause(&waiter, deadline);
  assert_in_range(pauses, 0, 100);
}

enum { TURNS = 4000 };

/* Skipping the spin puts every turn at the point where a wake-up could be lost. */
static pdv_error *take_turns(void *first) {
  for (int turn = first != NULL; turn < TURNS; turn += 2) {
    pdvi_waiter waiter = pdvi_waiter_at(&word, true);
    waiter.stage = PDVI_SLEEPING;
    wait_for(turn, waiter);
    word = turn + 1;
    pdvi_wake(&word);
  }
  return NULL;
}

TEST(no_wake_up_is_lost) {
  word = 0;
  int other = start_thread(take_turns, &word);
  EXPECT_OK(take_turns(NULL));
  EXPECT_OK(join_thread(other));
  assert_int_equal(word, TURNS);
}

TEST(a_distant_deadline_is_never) {
  assert_int_equal(pdvi_after(5, 2), 5 + 2 * PDVI_SECOND);
  assert_int_equal(pdvi_after(pdvi_now(), 1e300), PDVI_NEVER);
  assert_int_equal(pdvi_after(pdvi_now(), INFINITY), PDVI_NEVER);
  assert_false(pdvi_is_past(PDVI_NEVER));
}
