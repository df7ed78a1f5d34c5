/* The groups of a device: who belongs to each, and in which order. */
#ifndef PDVI_COLLECTIVE_GROUP_H
#define PDVI_COLLECTIVE_GROUP_H

#include <pardev/group.h>

#include "base/refs.h"

/* Disjoint sets of replicas, each of which meets by itself. A subset is one such set. */
typedef struct pdvi_group {
  pdvi_refs refs;
  atomic_bool removed;
  int id;
  int level; /* -1 for a subset */
  int replica_count;
  int16_t *members; /* set after set, each by rank */
  struct pdvi_membership {
    int16_t set;  /* where its set starts among the members */
    int16_t size; /* of that set; 0 if the replica is in none */
    int16_t rank;
  } of[];
} pdvi_group;

/* Where one replica stands. */
typedef struct pdvi_place_in_group {
  const pdvi_group *group; /* NULL for all replicas */
  int replica;
  int rank;
  int size;
} pdvi_place_in_group;

/* The rank that `root` stands for in that replica's set, or -1. */
int pdvi_rank_of_root(const pdvi_place_in_group *place, int root);

/* A new reference, or NULL if the device has no such group. */
pdvi_group *pdvi_group_find(pdv_device *device, int64_t id);
void pdvi_group_release(pdvi_group *group);

#endif
