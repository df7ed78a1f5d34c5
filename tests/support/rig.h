/* A test's context, and what it opens there. The teardown closes all of it, and fails the test if a
 * scope or executor still holds an error or a thread is left. For the main thread. */
#ifndef TESTS_SUPPORT_RIG_H
#define TESTS_SUPPORT_RIG_H

#include <stdatomic.h>

#include <pardev/pardev.h>
#include <pardev/test_devices.h>

#define LOCAL "/job:localhost/replica:0/task:0/device:"

/* Zero at the start of each test. */
extern struct rig {
  pdv_context *context;
  pdv_device *parallel; /* open_parallel's */
  bool is_async;
  atomic_int events[PDV_EVENT_STALL + 1]; /* how many of each kind */
  atomic_int logged;                      /* ops that logging devices have seen */
  void (*after_close)(void);              /* optional: ends threads that the context needed */
} rig;

/* A context with the ops of probe_ops.h. The rig fills in `size` and its own hook. It has no
 * GPU unless the options count some. */
void open_context(int cpu_count);
void open_context_with(pdv_context_options options);

/* Each opens a context, and a scope: on CPU:0, or on a parallel device over that many CPUs. */
pdv_scope *open_cpus(int cpu_count);
pdv_scope *open_parallel(int replicas);

/* Before the teardown would. The scopes stay open. */
pdv_error *close_context(void);

pdv_device *device_named(const char *name);
pdv_device *cpu(int id);
pdv_device *parallel_over(const char *spec);

/* The example's logging device: "LOG:0" and up. */
pdv_device *logger_over(pdv_device *inner);

/* "FAULT:0" and "RECORDING:0", and up. The second keeps values. */
pdv_device *faults_over(pdv_device *inner);
pdv_device *recording_over(pdv_device *inner);

/* After the device come the fields of a pdv_fault. */
#define ADD_FAULT(device, ...) \
  EXPECT_OK(pdv_fault_add(device, &(pdv_fault){.size = sizeof(pdv_fault), __VA_ARGS__}))

/* Async scopes share one executor. scope_on follows the test's mode. */
pdv_executor *rig_executor(void);
pdv_scope *scope_on(pdv_device *device);
pdv_scope *sync_scope_on(pdv_device *device);
pdv_scope *async_scope_on(pdv_device *device);

/* The newest event of a kind. Its strings last until the next call. */
pdv_event last_event(pdv_event_kind kind);

/* Runs after the context has closed and its threads have ended. */
void after_teardown(void (*check)(void *arg), void *arg);

void rig_set_up(void);
void rig_tear_down(void);

#endif
