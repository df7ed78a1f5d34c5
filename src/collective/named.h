/* Named calls. They use the same entries, checks and moves as blocking ones, but gather under the
 * meeting's lock, since any number may be open at once. */
#ifndef PDVI_COLLECTIVE_NAMED_H
#define PDVI_COLLECTIVE_NAMED_H

#include "collective/named_call.h"

/* Enters a member into the call of that name, with its entry or else with `error`, which it takes.
 * If it returns NULL it has taken the entry, with the references to its tensors. */
pdv_error *pdvi_named_start(const pdvi_member *member, const char *name, const pdvi_entry *entry,
                            int64_t *out_rows, pdv_error *error, pdv_request **out_request);

/* Releases the tensors of the first `count` items, and the annex. */
void pdvi_named_entry_release(pdvi_entry *entry, int count);

/* While a member is joined, named calls go ahead without it. */
void pdvi_named_set_joined(const pdvi_member *member, bool is_joined);

/* Aborts the calls that still need a replica which has departed from this process. */
void pdvi_named_abort(pdvi_assembly *assembly, int replica);

/* After that, waits for and frees its open requests. */
void pdvi_named_drain(pdvi_assembly *assembly, int replica);

#endif
