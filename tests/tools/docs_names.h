/* What the manual's fragments of C use without declaring it. */
#ifndef TESTS_TOOLS_DOCS_NAMES_H
#define TESTS_TOOLS_DOCS_NAMES_H

#include <pardev/pardev.h>

extern int argc;
extern char **argv;
extern bool is_trainer;
extern pdv_cluster *cluster;
extern pdv_context *context;
extern pdv_device *parallel;
extern pdv_dlpack gradient;
extern pdv_scope *s, *replica_scope;
extern struct DLManagedTensorVersioned *theirs;

void check(pdv_error *error);
void consume(struct DLManagedTensorVersioned *managed);
void train(void);

#endif
