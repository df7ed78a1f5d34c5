#include "base/string.h"
#include "support/harness.h"

static void expect_text(pdvi_string *string, const char *wanted) {
  char *text = NULL;
  assert_null(pdvi_string_finish(string, &text));
  assert_string_equal(text, wanted);
  pdv_text_free(text);
}

TEST(a_string_grows_from_nothing) {
  pdvi_string string = {0};
  expect_text(&string, "");
  char wanted[1000] = "";
  for (int i = 0; i < 999; i++) wanted[i] = (char)('0' + i % 10);
  for (int i = 0; i < 300; i++) pdvi_string_add(&string, "%d", i % 10);
  pdvi_string_add(&string, "%s", wanted + 300);
  expect_text(&string, wanted);
}

static void double_quotes(pdvi_string *string, char character) {
  pdvi_string_add(string, character == '"' ? "%c\"" : "%c", character);
}

#define BAD "\xEF\xBF\xBD"

TEST(escaped_text_is_valid_utf8) {
  static const char *const cases[][2] = {
      {"a\"b", "a\"\"b"},
      {"\xC3\xA9\xE2\x82\xAC\xF4\x8F\xBF\xBF", "\xC3\xA9\xE2\x82\xAC\xF4\x8F\xBF\xBF"},
      {"\x80\xFF", BAD BAD},
      {"\xE2\x82\"\xC3", BAD BAD "\"\"" BAD}, /* cut short */
      {"\xC0\xA2", BAD BAD},                  /* a quote, spelt long */
      {"\xED\xA0\x80", BAD BAD BAD},          /* a surrogate */
      {"\xF4\x90\x80\x80", BAD BAD BAD BAD},  /* past the last character */
  };
  for (int i = 0; i < COUNT_OF(cases); i++) {
    pdvi_string string = {0};
    pdvi_string_add_escaped(&string, cases[i][0], double_quotes);
    expect_text(&string, cases[i][1]);
  }
}
