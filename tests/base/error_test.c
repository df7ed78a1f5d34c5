#include "base/error.h"
#include "support/harness.h"

TEST(null_is_success) {
  assert_int_equal(pdv_error_code(NULL), PDV_OK);
  assert_string_equal(pdv_error_message(NULL), "");
  assert_int_equal(pdv_error_replica(NULL), -1);
  assert_null(pdv_error_retain(NULL));
  pdv_error_release(NULL);
}

TEST(each_code_has_a_name_of_its_own) {
  for (int code = PDV_OK; code <= PDV_UNAUTHENTICATED; code++)
    for (int other = PDV_OK; other < code; other++)
      assert_string_not_equal(pdv_code_name(code), pdv_code_name(other));
  assert_string_equal(pdv_code_name(PDV_FAILED_PRECONDITION), "FAILED_PRECONDITION");
  assert_string_equal(pdv_code_name(17), "UNKNOWN");
  assert_string_equal(pdv_code_name(-1), "UNKNOWN");
}

TEST(an_error_keeps_a_message_of_any_length_until_its_last_release) {
  pdv_error *error = pdv_error_new(PDV_ABORTED, "%5000d!", 7);
  pdv_error_release(pdv_error_retain(error));
  assert_int_equal(strlen(pdv_error_message(error)), 5001);
  assert_int_equal(EXPECT_ERROR(error, PDV_ABORTED), -1);
}

TEST(an_error_is_never_ok_nor_of_an_unknown_code) {
  EXPECT_ERROR(pdv_error_new(PDV_OK, "fine"), PDV_UNKNOWN, "fine");
  EXPECT_ERROR(pdv_error_new(99, "odd"), PDV_UNKNOWN, "odd");
}

TEST(the_error_for_no_memory_survives_any_number_of_releases) {
  for (int i = 0; i < 3; i++) EXPECT_ERROR(pdvi_out_of_memory(), PDV_RESOURCE_EXHAUSTED, "memory");
}

TEST(an_error_is_located_once_and_blames_one_replica) {
  pdv_error *error = pdvi_error_locate(pdv_error_new(PDV_ABORTED, "no"), "add", "CPU:1", -1);
  error = pdvi_error_locate(error, "add", "LOG:0", -1);
  assert_string_equal(pdv_error_message(error), "add on CPU:1: no");
  error = pdvi_error_locate(pdvi_error_locate(error, "run", NULL, 3), "run", NULL, 0);
  assert_string_equal(pdv_error_message(error), "replica 3: add on CPU:1: no");
  assert_int_equal(EXPECT_ERROR(error, PDV_ABORTED), 3);
}

static pdv_error *on(int replica, pdv_code code) { return pdvi_error_located(code, replica, "-"); }

TEST(a_real_error_beats_a_cancellation_and_then_the_lower_replica_wins) {
  assert_null(pdvi_error_prefer(NULL, NULL));
  EXPECT_ERROR(pdvi_error_prefer(NULL, on(1, PDV_CANCELLED)), PDV_CANCELLED);
  EXPECT_ERROR(pdvi_error_prefer(on(0, PDV_CANCELLED), on(5, PDV_ABORTED)), PDV_ABORTED);
  EXPECT_ERROR(pdvi_error_prefer(on(5, PDV_ABORTED), on(0, PDV_CANCELLED)), PDV_ABORTED);
  EXPECT_ERROR(pdvi_error_prefer(on(2, PDV_ABORTED), on(1, PDV_INTERNAL)), PDV_INTERNAL);
  EXPECT_ERROR(pdvi_error_prefer(on(1, PDV_ABORTED), on(1, PDV_INTERNAL)), PDV_ABORTED);
  EXPECT_ERROR(pdvi_error_first(on(1, PDV_CANCELLED), on(0, PDV_INTERNAL)), PDV_CANCELLED);
}
