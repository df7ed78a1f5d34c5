/* Graphs and plans as text for Graphviz's `dot`. The caller frees it with pdv_text_free. */
#ifndef PARDEV_GRAPHVIZ_H
#define PARDEV_GRAPHVIZ_H

#include <pardev/session.h>

PDV_BEGIN_DECLS

/* A function as it was recorded, or its plan: with the buckets that a parallel call has, and the
 * partitions of any nodes that are placed. */
PDV_API PDV_MUST_USE pdv_error *pdv_function_graphviz(pdv_context *context, const char *name,
                                                      bool planned, char **out_text);

/* The plan for a signature, in its partitions; or with NULL, the session's whole graph. */
PDV_API PDV_MUST_USE pdv_error *pdv_session_graphviz(pdv_context *context, pdv_session session,
                                                     const pdv_signature *signature,
                                                     char **out_text);

PDV_END_DECLS

#endif
