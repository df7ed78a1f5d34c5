/* Which devices a process may see. */
#ifndef PDVI_CLUSTER_REMOTE_FILTER_H
#define PDVI_CLUSTER_REMOTE_FILTER_H

#include "runtime/name.h"

/* With no patterns it lets every device through. */
typedef struct pdvi_filter {
  pdvi_name *patterns; /* for pdvi_free, after an error too */
  int count;
} pdvi_filter;

/* `text` may be NULL. */
pdv_error *pdvi_filter_parse(const char *text, pdvi_filter *out_filter);

bool pdvi_filter_admits(const pdvi_filter *filter, const pdvi_name *name);

#endif
