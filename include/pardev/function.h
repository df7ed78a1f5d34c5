/* Functions: ops recorded once, then planned and replayed by each replica without the host. A
 * function knows dtypes but no shapes, and gives the bits that its ops would give one by one.
 *
 *     pdv_scope *r = pdv_function_begin(context, "square");
 *     pdv_tensor *x = pdv_parameter(r, PDV_FLOAT32);
 *     error = pdv_function_end(r, (pdv_tensor *[]){pdv_mul(r, x, x)}, 1);
 *     pdv_invoke(s, "square", &input, 1, &output, 1);
 *
 * Any thread may use a context's library of functions at any time. */
#ifndef PARDEV_FUNCTION_H
#define PARDEV_FUNCTION_H

#include <pardev/scope.h>

PDV_BEGIN_DECLS

/* A name's bytes include its NUL. Calls nest through `call`, `cond` and `while`. */
enum { PDV_FUNCTION_NAME_BYTES = 96, PDV_MAX_CALL_DEPTH = 128, PDV_MAX_NODES = 1 << 24 };

/* Opens a scope whose ops are recorded and not run. Their results are symbols, which have a dtype
 * and cannot be read. Any other tensor that an op takes is captured: the function keeps it, and a
 * variable stays live. Ops run where the function is called, unless the scope is given a device,
 * which cannot be a custom one. pdv_scope_close discards the recording. */
PDV_API PDV_MUST_USE pdv_scope *pdv_function_begin(pdv_context *context, const char *name);

/* Each adds the next parameter. A variable that is passed for a plain one is read at the call. */
PDV_API pdv_tensor *pdv_parameter(pdv_scope *scope, pdv_dtype dtype);
PDV_API pdv_tensor *pdv_variable_parameter(pdv_scope *scope, pdv_dtype dtype);

/* Closes the scope and adds the function to the library. The same name and body again adds a
 * reference; another body is INVALID_ARGUMENT. */
PDV_API PDV_MUST_USE pdv_error *pdv_function_end(pdv_scope *scope, pdv_tensor *const *results,
                                                 int count);

/* One node of a graph. Besides the registered ops there are "placeholder", with the attribute
 * `dtype` and optionally the bool `variable`; and "constant", which stands for `tensor`. */
typedef struct pdv_node {
  size_t size;
  const char *name; /* any text that neither starts with ^ nor ends with a colon and digits */
  const char *op;
  /* Outputs of nodes, as "name:1", or "name" for the first. "^name" only makes that node run first.
   */
  const char *const *inputs;
  int input_count;
  const pdv_attr *attrs;
  int attr_count;
  int output_count;   /* for an op that leaves it to its caller */
  const char *device; /* a name or pattern; default: where the graph is run */
  pdv_tensor *tensor; /* retained; it may be a variable */
} pdv_node;

typedef struct pdv_function_def {
  size_t size;
  const char *name;
  const pdv_node *nodes; /* in any order, which stateful ones keep where their inputs allow */
  int node_count;
  const char *const *parameters; /* placeholders */
  int parameter_count;
  const char *const *results;
  int result_count;
} pdv_function_def;

/* Adds a function that is given node by node, as pdv_function_end does. */
PDV_API PDV_MUST_USE pdv_error *pdv_function_add(pdv_context *context, const pdv_function_def *def);

/* Drops one reference. The last frees the function and its plans, once its calls have ended. */
PDV_API PDV_MUST_USE pdv_error *pdv_function_remove(pdv_context *context, const char *name);

typedef struct pdv_function_info {
  size_t size;
  int parameter_count;
  int result_count;
  int references;
} pdv_function_info;

/* NOT_FOUND if the library lacks it. Set `size` first; `out_info` may be NULL. */
PDV_API PDV_MUST_USE pdv_error *pdv_function_describe(pdv_context *context, const char *name,
                                                      pdv_function_info *out_info);

/* Writes up to `capacity` names, oldest first, and returns how many there are. */
PDV_API int pdv_function_list(pdv_context *context, char (*out_names)[PDV_FUNCTION_NAME_BYTES],
                              int capacity);

/* These three are the ops `call`, `cond` and `while`. They fill `out_tensors` with handles of the
 * scope. Each replica of a parallel device decides for itself, and their collectives meet. A
 * function is looked up when it is called, so it may call itself through a branch of a `cond`. */

/* Calls a function with an input for each parameter, and an output for each result. */
PDV_API void pdv_invoke(pdv_scope *scope, const char *function, pdv_tensor *const *inputs,
                        int input_count, pdv_tensor **out_tensors, int output_count);

/* Calls one of two functions with the same dtypes, as `condition`, which is one bool, says. */
PDV_API void pdv_cond(pdv_scope *scope, pdv_tensor *condition, const char *if_true,
                      const char *if_false, pdv_tensor *const *inputs, int input_count,
                      pdv_tensor **out_tensors, int output_count);

/* While `test` returns true, `body`'s results replace the first `output_count` inputs. Both take
 * all the inputs. It ends at a cancellation or deadline. */
PDV_API void pdv_while(pdv_scope *scope, const char *test, const char *body,
                       pdv_tensor *const *inputs, int input_count, pdv_tensor **out_tensors,
                       int output_count);

/* For kernels. A *step* is one outermost call of a function, or one run of a session. */

/* Never used twice in a context, and the same on all replicas of one call; 0 outside a step. */
PDV_API int64_t pdv_call_step(const pdv_call *call);

/* Zeroed memory that is the same for `key`, any address, throughout a replica's step. When the step
 * ends it is given to `release`, which may be NULL, and freed. Outside one, FAILED_PRECONDITION. */
PDV_API PDV_MUST_USE pdv_error *pdv_call_step_state(pdv_call *call, const void *key, size_t bytes,
                                                    pdv_release_fn *release, void **out_state);

PDV_END_DECLS

#endif
