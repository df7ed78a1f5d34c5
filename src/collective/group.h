/* A group is a set of replicas, each with a seat. A meeting is the series of calls that they make
 * in one job; its call numbers start at zero, so one job's failure cannot reach the next. */
#ifndef PDVI_COLLECTIVE_GROUP_H
#define PDVI_COLLECTIVE_GROUP_H

#include "runtime/job.h"

typedef struct pdvi_group pdvi_group;

/* `crowded`: its members take turns on cores. Both return NULL without memory. */
pdvi_group *pdvi_group_create(int size, bool crowded);
pdvi_meeting *pdvi_meeting_create(pdvi_group *group, pdvi_recycler *records);

void pdvi_group_destroy(pdvi_group *group);

#endif
