/* Sessions when the host has no memory. */
#include "graph/sessions.h"
#include "support/shortage.h"

static pdv_tensor *two;

static pdv_error *check_result(pdv_tensor *y) {
  float value = 0;
  pdv_error *error = pdv_tensor_read(y, &value, sizeof value);
  return error || value == -4 ? error : pdv_error_new(PDV_INTERNAL, "a wrong value");
}

static pdv_error *grow(void) {
  pdv_error *error = extend(NODES(INPUT("x"), CONSTANT("c", two), NODE("a", "add", TAKES("x", "c")),
                                  NODE("b", "count", TAKES("a"), .device = "cpu:1"),
                                  NODE("y", "neg", TAKES("b", "^a"))));
  pdv_session_info info = session_info();
  assert_int_equal(info.version, !error);
  assert_int_equal(info.node_count, error ? 0 : 5);
  return error;
}

static pdv_error *use(pdv_scope *s) {
  const pdv_signature *all = SIGNATURE(FEEDS("x"), FETCHES("y"));
  pdv_tensor *y = NULL;
  pdv_run_report *report = NULL;
  int64_t id = 0;
  char *text = NULL;
  pdv_error *error = pdv_session_run(s, session, all, &two, &y, &report);
  pdv_run_report_free(report);
  if (!error) error = check_result(y);
  if (!error) error = pdv_callable_create(rig.context, session, all, &id);
  if (!error) error = pdv_callable_run(s, session, id, &two, 1, &y, 1, NULL);
  if (!error) error = check_result(y);
  if (!error) error = pdv_partial_run_begin(rig.context, session, all, &id);
  if (!error) error = pdv_partial_run_continue(s, session, id, all, &two, &y);
  if (!error) error = check_result(y);
  if (!error) error = pdv_session_graphviz(rig.context, session, NULL, &text);
  pdv_text_free(text);
  return error;
}

static pdv_error *whole_life(void) {
  pdv_error *error = pdv_session_create(rig.context, NULL, &session);
  if (error) return error;
  pdv_scope *s = pdv_scope_open(cpu(0));
  error = grow();
  pdv_scope_fail(s, error ? error : use(s));
  EXPECT_OK(pdv_session_close(rig.context, session));
  return pdv_scope_close(s);
}

TEST(every_call_fails_cleanly) {
  two = floats(open_cpus(2), "2");
  sweep(whole_life, NULL);
}
