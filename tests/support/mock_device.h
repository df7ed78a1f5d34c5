/* A strict back end. Its addresses are handles that fault if the host follows them, new memory is
 * NaN, and queued work runs only when a fence behind it is waited for. So a missing wait gives a
 * wrong value every time. The teardown fails the test for a leak, a free of memory that queued work
 * needs, an access out of bounds, or a queue closed with work in it.
 *
 * Its kernels, for float32 of one shape: add, assign_add, and "triple", which uses scratch memory
 * and keeps device memory as its state, one for each value of the attribute "key". */
#ifndef TESTS_SUPPORT_MOCK_DEVICE_H
#define TESTS_SUPPORT_MOCK_DEVICE_H

#include <stdatomic.h>

#include <pardev/pardev.h>

typedef enum mock_fault {
  MOCK_ALLOCATE,
  MOCK_OPEN_QUEUE,
  MOCK_COPY,
  MOCK_RECORD_FENCE,
  MOCK_WAIT_FENCE,
  MOCK_LATE, /* a kernel's work, when it runs; the host's next wait on that queue is told */
  MOCK_FULL, /* an allocation, with RESOURCE_EXHAUSTED */
  MOCK_FAULTS
} mock_fault;

typedef struct mock {
  pdv_device *device;
  atomic_int fail[MOCK_FAULTS];      /* this many more uses fail, with ABORTED */
  atomic_int blocks, queues, fences; /* alive now */
  atomic_int queued;                 /* work that has not run */
  atomic_int host_waits;
  atomic_bool is_stuck; /* no fence passes */
  atomic_int destroyed;
} mock;

/* Registers the next device of that type, such as "MOCK" or "GPU", in the rig's context. */
mock *add_mock(const char *type);

/* Device memory of the test's own, for pdv_borrow. Both act at once, outside any queue. */
void *mock_allocate(mock *device, const void *contents, size_t bytes);
void mock_free(mock *device, void *handle);

#endif
