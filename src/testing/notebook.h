/* What checks saw in one run of a test, kept for the same checks in later runs. */
#ifndef PDVI_TESTING_NOTEBOOK_H
#define PDVI_TESTING_NOTEBOOK_H

#include "io/values.h"

typedef struct pdvi_site {
  const char *what;
  const char *file;
  int line;
} pdvi_site;

/* It starts as all zeros, and is for one thread at a time. */
typedef struct pdvi_notebook {
  struct pdvi_page *pages;
} pdvi_notebook;

/* Keeps a copy of `value` as the next that its replica saw at `site`. */
pdv_error *pdvi_notebook_write(pdvi_notebook *notebook, const pdvi_site *site,
                               const pdvi_value *value);

/* Lends the next value of `writer` that `reader` has not read since the rewind; NULL if there is
 * none. Both are replicas. */
pdv_error *pdvi_notebook_read(pdvi_notebook *notebook, const pdvi_site *site, int writer,
                              int reader, const pdv_array **out_array);

/* Whether a value has had no reader since the rewind; if so, `out_site` borrows its site. */
bool pdvi_notebook_has_unread(const pdvi_notebook *notebook, pdvi_site *out_site);

void pdvi_notebook_rewind(pdvi_notebook *notebook);
void pdvi_notebook_clear(pdvi_notebook *notebook);

#endif
