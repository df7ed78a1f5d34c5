/* The drift finder: whether replicas still agree, and where they stopped. Each finding is a
 * DATA_LOSS that blames the odd replica, and names the first element that differs and both values.
 * Bits are compared: NaNs agree if their bits do, and 0 differs from -0. */
#ifndef PARDEV_DRIFT_H
#define PARDEV_DRIFT_H

#include <pardev/test_devices.h>

PDV_BEGIN_DECLS

/* Checks that each of up to PDV_MAX_INPUTS variables or tensors is the same on all replicas of the
 * scope's group. It is a collective op, "assert_mirrored", so it works in sync and async scopes, in
 * a replica's scope and in a function; a failure stops the updates after it.
 *
 * It is fit to leave on. Each replica hashes its own copy, at about the speed of reading it, and
 * they exchange 32 bytes. Values travel only once the hashes differ. A device with memory of its
 * own, such as a GPU, is waited for and its values are copied to the host, so there it is better
 * called every hundred steps than on each. */
PDV_API void pdv_assert_mirrored(pdv_scope *scope, pdv_tensor *const *tensors, int count);

/* The other two name the op. They take recording devices that keep values, and whose ops have
 * ended. Finding nothing in a recording that is full is RESOURCE_EXHAUSTED, and in one with nothing
 * to compare FAILED_PRECONDITION. An op's number is its index in pdv_recording_op. */

typedef struct pdv_drift_options {
  size_t size;
  /* What is meant to differ between replicas: variables, such as a sum of local losses, and the
   * user's ops whose results depend on the replica. */
  pdv_tensor *const *own_variables;
  int own_variable_count;
  const char *const *own_ops;
  int own_op_count;
} pdv_drift_options;

/* Finds the first op at which the replicas of one run part. Shards differ by design, so replicas
 * part only where:
 *  - an op gives different results from equal inputs and attributes, unless that is its purpose, as
 *    with `shard`, `replica_id` or a random stream a replica;
 *  - an allreduce, allgather or broadcast among all replicas gives them different results; or
 *  - an update leaves different values in a variable that was equal on all, as after a skipped sum
 *    of gradients.
 * Replicas may branch: ops are paired by their inputs, not their places. */
PDV_API PDV_MUST_USE pdv_error *pdv_drift_among_replicas(pdv_device *recording,
                                                         const pdv_drift_options *options);

/* Finds the first op at which a replica did something else in one run than in the other. This also
 * finds a change to a shard, which no other replica has. */
PDV_API PDV_MUST_USE pdv_error *pdv_drift_between_runs(pdv_device *first, pdv_device *second);

PDV_END_DECLS

#endif
