/* A custom device that wraps no other and keeps payloads. Each payload is a tensor on the host, and
 * each op is run again there. Of the ops that the registry lacks it knows "twice", and "whole",
 * which casts to int32 on every replica but the first. The teardown checks for leaks. */
#ifndef TESTS_SUPPORT_BOX_DEVICE_H
#define TESTS_SUPPORT_BOX_DEVICE_H

#include <stdatomic.h>

#include <pardev/pardev.h>

typedef struct box {
  pdv_device *device;
  pdv_pin pin;            /* its answer */
  bool demands_request;   /* refuses ops that came only through their inputs */
  bool refuses_copy_off;  /* with PERMISSION_DENIED */
  const char *refused_op; /* with UNIMPLEMENTED */
  atomic_int executed, copied_on, copied_off, payloads, destroyed;
  char request[256]; /* of the last op that replica 0 ran */
} box;

/* Registers "BOX:0" and up, in the rig's context. */
box *add_box(void);

#endif
