/* Short ways to build and run sessions, in the rig's context. */
#ifndef TESTS_GRAPH_SESSIONS_H
#define TESTS_GRAPH_SESSIONS_H

#include "graph/functions.h"

#define NAMES(...) \
  (const char *[]) { __VA_ARGS__ }
#define FEEDS(...) .feeds = NAMES(__VA_ARGS__), .feed_count = COUNT_OF((NAMES(__VA_ARGS__)))
#define FETCHES(...) .fetches = NAMES(__VA_ARGS__), .fetch_count = COUNT_OF((NAMES(__VA_ARGS__)))
#define TARGETS(...) .targets = NAMES(__VA_ARGS__), .target_count = COUNT_OF((NAMES(__VA_ARGS__)))
#define REWIRES(...) \
  .rewires = (pdv_rewire[]){__VA_ARGS__}, .rewire_count = COUNT_OF(((pdv_rewire[]){__VA_ARGS__}))
#define SIGNATURE(...) (&(pdv_signature){sizeof(pdv_signature), __VA_ARGS__})
#define INPUTS(...) ((pdv_tensor *[]){__VA_ARGS__})
#define ATTRS(...) \
  .attrs = (pdv_attr[]){__VA_ARGS__}, .attr_count = COUNT_OF(((pdv_attr[]){__VA_ARGS__}))
#define NODES(...) (pdv_node[]){__VA_ARGS__}, COUNT_OF(((pdv_node[]){__VA_ARGS__}))

#define INPUT(name) NODE(name, "placeholder", FLOAT_INPUT)
#define CONSTANT(name, value) NODE(name, "constant", .tensor = (value))
#define ON_EVERY_REPLICA \
  { "replicas", PDV_ATTR_INT, .i = EVERY_REPLICA }
#define FAILS(name, input, ...) \
  NODE(name, "fail", TAKES(input), ATTRS(ON_EVERY_REPLICA), __VA_ARGS__)
#define BLOCKS(name, input, ...)                                                                  \
  NODE(name, "block", TAKES(input), ATTRS(ON_EVERY_REPLICA, {"polls", PDV_ATTR_BOOL, .i = true}), \
       __VA_ARGS__)
#define ANYWHERE .device = NULL

/* The session that the rest are about. */
static pdv_session session;

static inline void open_session_with(pdv_session_options options) {
  options.size = sizeof options;
  EXPECT_OK(pdv_session_create(rig.context, &options, &session));
}

static inline pdv_error *extend(const pdv_node *nodes, int count) {
  return pdv_session_extend(rig.context, session, PDV_ANY_VERSION, nodes, count);
}

static inline void open_session(const pdv_node *nodes, int count) {
  EXPECT_OK(pdv_session_create(rig.context, NULL, &session));
  EXPECT_OK(extend(nodes, count));
}

static inline pdv_session_info session_info(void) {
  pdv_session_info info = {.size = sizeof info};
  EXPECT_OK(pdv_session_describe(rig.context, session, &info));
  return info;
}

enum { MOST_FETCHES = 4 };

static inline pdv_error *try_run(pdv_scope *s, const pdv_signature *signature,
                                 pdv_tensor *const *inputs) {
  return pdv_session_run(s, session, signature, inputs, (pdv_tensor *[MOST_FETCHES]){0}, NULL);
}

/* The first fetch. An error fails the scope. */
static inline pdv_tensor *run(pdv_scope *s, const pdv_signature *signature,
                              pdv_tensor *const *inputs) {
  pdv_tensor *outputs[MOST_FETCHES] = {0};
  pdv_error *error = pdv_session_run(s, session, signature, inputs, outputs, NULL);
  return error ? pdv_scope_fail(s, error) : outputs[0];
}

static inline pdv_tensor *fetch(pdv_scope *s, const char *name) {
  return run(s, SIGNATURE(FETCHES(name)), NULL);
}

static inline int64_t callable_of(const pdv_signature *signature) {
  int64_t callable = -1;
  EXPECT_OK(pdv_callable_create(rig.context, session, signature, &callable));
  return callable;
}

static inline int64_t partial_run_of(const pdv_signature *signature) {
  int64_t partial = -1;
  EXPECT_OK(pdv_partial_run_begin(rig.context, session, signature, &partial));
  return partial;
}

#endif
