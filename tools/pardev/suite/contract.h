/* A contract is a case written as code: one promise of device.h, tried with the mandatory core of
 * ops alone. It fails by failing its scope. */
#ifndef SUITE_CONTRACT_H
#define SUITE_CONTRACT_H

#include "compare.h"
#include "report.h"

/* How much work keeps a device busy while the host runs ahead. */
typedef struct delay {
  int64_t side; /* of square matrices */
  int rounds;   /* of multiplying them */
} delay;

typedef struct trial {
  pdv_context *context;
  pdv_device *device; /* under test, and the scope's */
  pdv_device *peer;   /* for a contract `with_peer` */
  delay delay;
  uint64_t seed;
} trial;

typedef struct contract {
  const char *name;
  void (*run)(pdv_scope *s, const trial *t);
  const char *suspect; /* what is probably wrong if it fails */
  const char *ops;     /* those that have no rows, and that this checks; with spaces between */
  bool with_peer;      /* it runs once for each other listed device, and for the host */
} contract;

/* Each list ends with a contract that has no name. */
extern const contract memory_contracts[], copy_contracts[], ordering_contracts[], free_contracts[],
    error_contracts[], cancellation_contracts[], variable_contracts[], async_contracts[],
    function_contracts[];

/* These run in the scope of each replica of `device`, which is parallel. */
extern const contract collective_contracts[];

/* The bits of a seeded stream's element `index`. */
uint64_t random_bits(uint64_t seed, uint64_t index);

/* A float32 vector of whole numbers that are small enough for exact arithmetic, and never 0. */
typedef struct pattern {
  int64_t count;
  uint64_t seed;
  int64_t first; /* a pattern's tail is a pattern too */
} pattern;

/* Odd, and beyond any store for small tensors. */
enum { USUAL_COUNT = 1031 };

/* Each `number` gives other values, and so does each case, so that stale memory never passes. */
pattern pattern_of(const trial *t, int64_t count, int number);

/* `factor` times the pattern. The caller frees its data. */
case_tensor pattern_on_host(pattern p, double factor);

pdv_tensor *upload(pdv_scope *s, pattern p);

/* The same, once the host has read it back: no queue needs a fence's wait to use it. */
pdv_tensor *upload_settled(pdv_scope *s, pattern p);

/* These fail `s` unless every replica has the value. `what` names `x` in the message. */
void expect_tensor(pdv_scope *s, pdv_tensor *x, const case_tensor *expected, const char *what);
void expect(pdv_scope *s, pdv_tensor *x, pattern p, double factor, const char *what);

/* Takes `error`. */
void expect_error(pdv_scope *s, pdv_error *error, pdv_code code);

/* Runs a few ops, which must give the right values. */
void expect_working(pdv_scope *s, const trial *t);

/* `x`'s value, which on an asynchronous device is not there for some milliseconds. */
pdv_tensor *late(pdv_scope *s, const trial *t, pdv_tensor *x);

/* Finds the delay that does that. Results never depend on it, only the chance to catch a race. */
delay measure_delay(pdv_device *device);

/* A scope with a queue of its own on each device. */
typedef struct lane {
  pdv_scope *scope;
  pdv_executor *executor; /* NULL if it is sync */
} lane;

lane open_lane(pdv_device *device);
lane open_async_lane(pdv_scope *s, const trial *t);

/* Any error of the lane fails `s`. */
void close_lane(pdv_scope *s, lane closed);

/* A parallel device of `components`, for one case; or NULL, after failing `s`. */
pdv_device *open_parallel(pdv_scope *s, const trial *t, pdv_device *component, int components);
void close_parallel(pdv_scope *s, pdv_device *parallel);

/* `x`'s first replica's value on `device`, mirrored if that is parallel. */
pdv_tensor *copy_to(pdv_scope *s, pdv_tensor *x, pdv_device *device);

/* Which of `rows` rows a replica gets from pdv_shard. */
int64_t first_row_of(int64_t rows, int replica, int replicas);

#endif
