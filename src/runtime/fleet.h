/* The replicas of a parallel device that goes on in other processes. The device's components are
 * those that are here; numbers and counts that its ops see are the whole fleet's. */
#ifndef PDVI_RUNTIME_FLEET_H
#define PDVI_RUNTIME_FLEET_H

#include "runtime/device.h"

typedef struct pdvi_fleet pdvi_fleet;
struct pdvi_op;

struct pdvi_fleet {
  void (*release)(pdvi_fleet *self);
  /* The processes number their collective jobs alike. This one failed before it had a number, and
   * takes one now, so that it fails in the others too. */
  void (*skip)(pdvi_fleet *self, const pdv_scope *scope, const struct pdvi_op *op,
               pdv_error *error);
  /* This process can no longer number them as the others do. Nothing may meet from now on. */
  void (*lose_count)(pdvi_fleet *self, pdv_error *cause);
  const struct pdvi_linker *linker;
  int count;
  int local_count;
  int process; /* this one */
  int process_of[PDV_MAX_REPLICAS];
  int16_t local_index[PDV_MAX_REPLICAS]; /* among the replicas of the same process */
  int16_t here[PDV_MAX_REPLICAS + 1];    /* by local index; then `count` */
};

static inline bool pdvi_fleet_is_here(const pdvi_fleet *fleet, int replica) {
  return fleet->process_of[replica] == fleet->process;
}

/* The replica that is `steps` places further on in this process. `fleet` may be NULL. */
static inline int pdvi_fleet_advance(const pdvi_fleet *fleet, int replica, int steps) {
  return fleet ? fleet->here[fleet->local_index[replica] + steps] : replica + steps;
}

/* That of the parallel device which `device` is or alone wraps; or NULL. */
static inline pdvi_fleet *pdvi_fleet_of(pdv_device *device) {
  const pdv_device *owner = device && device->has_team ? pdvi_device_team_owner(device) : NULL;
  return owner ? owner->fleet : NULL;
}

/* The number of the replica that is the device's `index`th in this process. */
static inline int pdvi_device_replica_at(pdv_device *device, int index) {
  const pdvi_fleet *fleet = pdvi_fleet_of(device);
  return fleet ? fleet->here[index] : index;
}

/* Over all processes. */
static inline int pdvi_device_total_replicas(pdv_device *device) {
  const pdvi_fleet *fleet = pdvi_fleet_of(device);
  return fleet ? fleet->count : device->replica_count;
}

#endif
