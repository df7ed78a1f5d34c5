#include "support/harness.h"

int expect_error_at(const char *file, int line, pdv_error *error, int code, ...) {
  char message[4096];
  snprintf(message, sizeof message, "%s", pdv_error_message(error));
  pdv_code got = pdv_error_code(error);
  int replica = pdv_error_replica(error);
  pdv_error_release(error);
  if ((int)got != code) {
    print_error("wanted %s, but got %s: %s\n", pdv_code_name(code), pdv_code_name(got), message);
    _fail(file, line);
  }
  va_list parts;
  va_start(parts, code);
  const char *part = va_arg(parts, const char *);
  while (part && strstr(message, part)) part = va_arg(parts, const char *);
  va_end(parts);
  if (part) expect_contains_at(file, line, message, part);
  return replica;
}

void expect_tensor_at(const char *file, int line, pdv_tensor *tensor, const char *wanted) {
  _assert_string_equal(text_of(tensor).text, wanted, file, line);
}

void expect_contains_at(const char *file, int line, const char *text, const char *part) {
  if (strstr(text, part)) return;
  print_error("\"%s\" is missing from: %s\n", part, text);
  _fail(file, line);
}

pdv_error *close_and_wait(pdv_scope *scope) {
  pdv_error *error = pdv_scope_close(scope);
  return error || !rig.is_async ? error : pdv_executor_wait(rig_executor(), NULL);
}
