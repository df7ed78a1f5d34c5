/* What the real `dot` makes of the exported text. */
#include <errno.h>
#include <jansson.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "graph/sessions.h"

/* One item a line: "[a box's|lines]", "{a cluster}", "{a cluster} has [a box]" and
 * "[a box] dashed [another]". Each is as dot has laid it out for drawing. */
static char drawing[1 << 16];

__attribute__((format(printf, 1, 2))) static void note(const char *format, ...) {
  size_t length = strlen(drawing);
  va_list args;
  va_start(args, format);
  (void)vsnprintf(drawing + length, sizeof drawing - length, format, args);
  va_end(args);
}

static const char *text_in(const json_t *object, const char *key) {
  return json_string_value(json_object_get(object, key));
}

static void note_label(const json_t *object, const char *brackets) {
  const json_t *commands = json_object_get(object, "_ldraw_");
  note("%c", brackets[0]);
  for (size_t i = 0, lines = 0; i < json_array_size(commands); i++) {
    const char *line = text_in(json_array_get(commands, i), "text");
    if (line) note("%s%s", lines++ ? "|" : "", line);
  }
  note("%c", brackets[1]);
}

static void note_box(const json_t *objects, const json_t *index) {
  note_label(json_array_get(objects, (size_t)json_integer_value(index)), "[]");
}

static void note_graph(const json_t *graph) {
  const json_t *objects = json_object_get(graph, "objects");
  const json_t *edges = json_object_get(graph, "edges");
  drawing[0] = '\0';
  note_label(graph, "{}");
  for (size_t i = 0; i < json_array_size(objects); i++) {
    const json_t *object = json_array_get(objects, i);
    const json_t *members = json_object_get(object, "nodes");
    note("\n");
    note_label(object, members ? "{}" : "[]");
    for (size_t j = 0; j < json_array_size(members); j++) {
      note("\n");
      note_label(object, "{}");
      note(" has ");
      note_box(objects, json_array_get(members, j));
    }
  }
  for (size_t i = 0; i < json_array_size(edges); i++) {
    const json_t *edge = json_array_get(edges, i);
    note("\n");
    note_box(objects, json_object_get(edge, "tail"));
    note(" %s ", text_in(edge, "style"));
    note_box(objects, json_object_get(edge, "head"));
    if (json_object_get(edge, "_ldraw_")) note_label(edge, "()");
  }
}

/* Takes the text. A warning would be in the output, and make it bad JSON. */
static void draw(char *text) {
  int in = memfd_create("dot", 0);
  int out = memfd_create("json", 0);
  assert_int_equal(pwrite(in, text, strlen(text), 0), strlen(text));
  pdv_text_free(text);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, in, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, out, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, out, STDERR_FILENO);
  pid_t dot = 0;
  int status = posix_spawnp(&dot, "dot", &actions, NULL,
                            (char *[]){(char[]){"dot"}, (char[]){"-Tjson"}, NULL}, environ);
  posix_spawn_file_actions_destroy(&actions);
  if (status == ENOENT) {
    print_message("there is no dot, of the package graphviz\n");
    skip();
  }
  assert_int_equal(status, 0);
  assert_int_equal(waitpid(dot, &status, 0), dot);
  assert_int_equal(status, 0);
  assert_int_equal(lseek(out, 0, SEEK_SET), 0);
  json_error_t error;
  json_t *graph = json_loadfd(out, 0, &error);
  close(in);
  close(out);
  if (!graph) fail_msg("dot's output, line %d: %s", error.line, error.text);
  note_graph(graph);
  json_decref(graph);
}

static void draw_function(const char *name, bool planned) {
  char *text = NULL;
  EXPECT_OK(pdv_function_graphviz(rig.context, name, planned, &text));
  draw(text);
}

static void draw_session(const pdv_signature *signature) {
  char *text = NULL;
  EXPECT_OK(pdv_session_graphviz(rig.context, session, signature, &text));
  draw(text);
}

#define EXPECT_DRAWN(item) EXPECT_CONTAINS(drawing, item)

TEST(a_function_is_drawn_as_recorded_and_as_planned) {
  pdv_scope *s = open_cpus(1);
  pdv_tensor *v = pdv_variable(s, floats(s, "1"));
  pdv_scope *r = pdv_function_begin(rig.context, "step");
  pdv_tensor *x = pdv_parameter(r, PDV_FLOAT32);
  pdv_log(r, x);
  pdv_tensor *h = pdv_relu(r, pdv_mul(r, x, pdv_exp(r, floats(r, "2"))));
  pdv_tensor *first = pdv_allreduce(r, h, PDV_SUM);
  pdv_tensor *second = pdv_allreduce(r, v, PDV_SUM);
  EXPECT_OK(pdv_function_end(r, LIST(first, second)));

  draw_function("step", false);
  EXPECT_DRAWN("{function step}");
  EXPECT_DRAWN("[parameter float32] solid [log]");
  EXPECT_DRAWN("[constant] solid [exp]");
  EXPECT_DRAWN("[captured float32 variable|on CPU:0] solid [allreduce]");
  EXPECT_DRAWN("[allreduce] solid [result 1]");

  draw_function("step", true);
  assert_null(strstr(drawing, "[log]"));
  EXPECT_DRAWN("[constant (folded)] solid [exp (folded)]");
  EXPECT_DRAWN("[exp (folded)] solid [mul]");
  EXPECT_DRAWN("{chain} has [mul]\n{chain} has [relu]\n[");
  EXPECT_DRAWN("[relu] solid [bucket of 2|collective = allreduce]");
  EXPECT_DRAWN("allreduce] solid [result 1](:1)");

  char *text = drawing;
  EXPECT_ERROR(pdv_function_graphviz(rig.context, "who", true, &text), PDV_NOT_FOUND, "\"who\"");
  assert_null(text);
}

TEST(a_session_is_drawn_whole_and_in_partitions) {
  pdv_scope *s = open_cpus(2);
  open_session(NULL, 0);
  draw_session(NULL);
  assert_string_equal(drawing, "{session 1}");
  EXPECT_OK(extend(NODES(INPUT("x"), CONSTANT("v", pdv_variable(s, floats(s, "1"))),
                         NODE("bump", "assign_add", TAKES("v", "x")), NODE("a", "neg", TAKES("x")),
                         NODE("b", "sum", TAKES("a", "^bump"), .device = "cpu:1",
                              ATTRS({"axes", PDV_ATTR_INTS, 2, .ints = {0, 1}},
                                    {"keepdims", PDV_ATTR_BOOL, .i = true})))));
  draw_session(NULL);
  EXPECT_DRAWN("[x|placeholder float32] solid [a|neg]");
  EXPECT_DRAWN("[bump|assign_add] dotted [b|sum|axes = [0, 1]|keepdims = true|on CPU:1]");

  draw_session(SIGNATURE(FEEDS("x"), FETCHES("b")));
  EXPECT_DRAWN("[x|fed float32] solid [a|neg]");
  EXPECT_DRAWN("[v|captured float32 variable|on CPU:0] solid [bump|assign_add]");
  EXPECT_DRAWN("{partition 0 on the run's device} has [send]");
  EXPECT_DRAWN("{partition 1 on CPU:1} has [recv]");
  EXPECT_DRAWN("{partition 1 on CPU:1} has [b|sum");
  EXPECT_DRAWN("[a|neg] solid [send]");
  EXPECT_DRAWN("[send] dashed [recv]");
  EXPECT_DRAWN("[send] dotted [recv]");
  EXPECT_DRAWN("[recv] solid [b|sum");
  EXPECT_DRAWN("keepdims = true] solid [fetch]");
}

TEST(any_name_stays_text) {
  static const char *const names[][2] = {
      {"a\"]; evil -> worse; x [label=\"", "a\"]; evil -> worse; x [label=\""},
      {"\\N \\G \\n \\l \\\" ends in \\", "\\N \\G \\n \\l \\\" ends in \\"},
      {"two\nlines", "two|lines"},
      {"größe 重み 🙂", "größe 重み 🙂"},
      {"<b>&amp; &#65; {x}</b> %s", "<b>&amp; &#65; {x}</b> %s"},
      {"\xFF \xC3( \xED\xA0\x80", "\uFFFD \uFFFD( \uFFFD\uFFFD\uFFFD"},
      {"\t\r\x01\x7F", "\u2409\u240D\u2401\u2421"},
  };
  open_cpus(1);
  for (int i = 0; i < COUNT_OF(names); i++) {
    const char *name = names[i][0];
    char wanted[256];
    DEFINE(name, x);
    draw_function(name, i % 2);
    (void)snprintf(wanted, sizeof wanted, "{function %s}\n[parameter float32]\n[result 0]\n[",
                   names[i][1]);
    EXPECT_DRAWN(wanted);

    pdv_attr function = {"function", PDV_ATTR_TEXT, .text = ""};
    memcpy(function.text, name, strlen(name));
    open_session(
        NODES(INPUT("x"), NODE(name, "call", TAKES("x"), .output_count = 1, ATTRS(function))));
    draw_session(i % 2 ? NULL : SIGNATURE(FEEDS("x"), FETCHES(name)));
    (void)snprintf(wanted, sizeof wanted, "float32] solid [%s|call|function = %s]", names[i][1],
                   names[i][1]);
    EXPECT_DRAWN(wanted);
  }
}

TEST(a_name_too_long_for_dot_is_cut_between_characters) {
  static char name[30001];
  for (size_t at = 0; at + 1 < sizeof name; at += strlen("重"))
    memcpy(name + at, "重", sizeof "重");
  open_cpus(1);
  open_session(NODES(INPUT(name)));
  draw_session(NULL);
  EXPECT_DRAWN("重重...|placeholder float32]");
}
