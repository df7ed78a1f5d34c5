#include "base/text.h"
#include "support/harness.h"

TEST(text_is_whole_or_ends_in_dots_and_never_passes_its_capacity) {
  static const char *const wanted[] = {"", ".", "..", "...", "a...", "ab...", "abc123", "abc123"};
  for (int i = 0; i < COUNT_OF(wanted); i++) {
    char buffer[16];
    memset(buffer, '#', sizeof buffer);
    pdvi_text text = pdvi_text_in(buffer, (size_t)i + 1);
    pdvi_text_add(&text, "%s", "abc");
    pdvi_text_add(&text, "%d", 123);
    assert_string_equal(buffer, wanted[i]);
    assert_int_equal(text.length, strlen(wanted[i]));
    assert_int_equal(text.cut, i < 6);
    assert_int_equal(buffer[i + 1], '#');
  }
}

TEST(the_longest_shape_fits) {
  assert_string_equal(pdvi_format_shape(0, NULL).text, "[]");
  assert_string_equal(pdvi_format_shape(2, (int64_t[]){2, -1}).text, "[2, -1]");
  int64_t dims[PDV_MAX_RANK];
  for (int axis = 0; axis < PDV_MAX_RANK; axis++) dims[axis] = INT64_MIN;
  EXPECT_CONTAINS(pdvi_format_shape(PDV_MAX_RANK, dims).text, "808]");
}
