/* Groups: subsets of a parallel device's replicas, each with its own order of calls, names and join
 * state. Group 0 is all of them: on a nested device, all its leaves. Any thread may make or remove
 * a group at any time, and the replicas need not take part. */
#ifndef PARDEV_GROUP_H
#define PARDEV_GROUP_H

#include <pardev/error.h>

PDV_BEGIN_DECLS

enum { PDV_MAX_GROUPS = 4096 };

/* Members are ranked in ascending order. ALREADY_EXISTS if a group has these members. */
PDV_API PDV_MUST_USE pdv_error *pdv_group_create(pdv_device *device, const int *replicas, int count,
                                                 int *out_group);

/* A group over one level of a nested device, 0 being the outermost: each replica meets those whose
 * place differs from its own at that level alone. On 2x2, level 0 is {0, 2} and {1, 3}, and level 1
 * is {0, 1} and {2, 3}. A root stands for the replica of its rank in each of those sets. */
PDV_API PDV_MUST_USE pdv_error *pdv_group_create_level(pdv_device *device, int level,
                                                       int *out_group);

/* Calls that still wait in the group fail. Ids are used again, the longest free first. */
PDV_API PDV_MUST_USE pdv_error *pdv_group_remove(pdv_device *device, int group);

/* For the collectives that follow. One on a replica outside the group is INVALID_ARGUMENT. */
PDV_API void pdv_scope_set_group(pdv_scope *scope, int group);

/* A replica's rank in its scope's group, and that group's size; -1 and 0 if it is not a member. */
PDV_API int pdv_scope_rank(pdv_scope *scope);
PDV_API int pdv_scope_group_size(pdv_scope *scope);

PDV_END_DECLS

#endif
