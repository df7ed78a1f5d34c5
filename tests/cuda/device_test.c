/* Finding GPUs, and what a device does to the process around it. */
#include <dlfcn.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "cuda/driver.h"
#include "cuda/gpus.h"
#include "cuda/locality.h"
#include "cuda/machine.h"
#include "cuda/memory.h"
#include "cuda/stream.h"
#include "support/shortage.h"

static bool driver_is_loaded(void) { return dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD); }

/* First, since nothing unloads the driver. */
TEST(a_program_that_names_only_cpus_never_loads_the_driver) {
  open_context_with((pdv_context_options){.cpu_count = 2, .gpu_count = 1});
  pdv_scope *s = scope_on(parallel_over("cpu:0-1"));
  EXPECT_TENSOR(pdv_allreduce(s, floats(s, "{1|2}"), PDV_SUM), "{3|3}");
  assert_false(driver_is_loaded());
  assert_int_equal(pdv_context_device_count(rig.context), 4);
  assert_true(driver_is_loaded());
}

static pdv_error *select_automatically(void) {
  pdv_context *context = NULL;
  pdv_error *error = pdv_context_create(
      &(pdv_context_options){sizeof(pdv_context_options), .cpu_count = 1, .gpu_count = 3},
      &context);
  if (error) return error;
  pdv_device *devices[3];
  int count = 0;
  error = pdv_context_select_devices(context, "auto", devices, 3, &count);
  if (!error && count != 3) error = pdv_error_new(PDV_INTERNAL, "it chose %d devices", count);
  return pdvi_error_first(error, pdv_context_close(context));
}

TEST(a_search_that_runs_out_of_memory_gives_neither_fewer_gpus_nor_the_cpus) {
  sweep(select_automatically, NULL);
}

TEST(logical_devices_share_the_gpus_in_turn) {
  open_gpus(7);
  int count = 0;
  assert_int_equal(pdvi_driver.cuDeviceGetCount(&count), CUDA_SUCCESS);
  for (int id = 0; id < 7; id++) {
    assert_string_equal(pdv_device_type(gpu(id)), "GPU");
    assert_int_equal(pdv_cuda_ordinal(gpu(id)), id % count);
    EXPECT_CONTAINS(pdv_device_description(gpu(id)), " MiB, sm_");
    EXPECT_CONTAINS(pdv_device_description(gpu(id)), "near CPUs ");
  }
  assert_int_equal(pdv_cuda_ordinal(cpu(0)), -1);
  assert_int_equal(pdv_cuda_ordinal(NULL), -1);
}

TEST(auto_means_the_gpus) {
  open_context_with((pdv_context_options){.cpu_count = 2, .gpu_count = 3});
  pdv_device *parallel = parallel_over("auto");
  assert_int_equal(pdv_device_component_count(parallel), 3);
  assert_ptr_equal(pdv_device_component(parallel, 2), gpu(2));
}

TEST(a_context_without_gpus_says_why) {
  pdv_scope *s = open_cpus(1);
  EXPECT_ERROR(pdv_context_find_device(rig.context, "gpu:0", &(pdv_device *){NULL}), PDV_NOT_FOUND,
               "PDV_NO_GPUS");
  pdv_tensor *x = floats(s, "1");
  EXPECT_FAILS(s, (pdv_scope_set_placement(s, "GPU:*"), pdv_neg(s, x)), PDV_INVALID_ARGUMENT,
               "PDV_NO_GPUS");
}

TEST(a_pattern_finds_a_gpu_that_nothing_has_listed) {
  open_context_with((pdv_context_options){.cpu_count = 1, .gpu_count = 1});
  pdv_scope *s = scope_on(cpu(0));
  pdv_tensor *x = floats(s, "[1, 2]");
  pdv_scope_set_placement(s, "GPU:*");
  pdv_tensor *negated = pdv_neg(s, x);
  EXPECT_TENSOR(negated, "[-1, -2]");
  assert_ptr_equal(pdv_tensor_device(negated), gpu(0));
}

TEST(a_tensor_is_readable_after_its_context_has_closed) {
  pdv_scope *s = open_gpus(1);
  pdv_tensor *x = pdv_neg(s, floats(s, "[1, 2]"));
  EXPECT_OK(close_context());
  EXPECT_TENSOR(x, "[-1, -2]");
}

static __typeof__(cuStreamDestroy) *destroy_stream;
static int busy_streams_destroyed;

static CUresult check_and_destroy(CUstream stream) {
  busy_streams_destroyed += pdvi_driver.cuStreamQuery(stream) != CUDA_SUCCESS;
  return destroy_stream(stream);
}

/* The driver would finish them by itself, but the memory would not be back when closing returns. */
TEST(closing_leaves_no_free_queued) {
  pdvi_machine *machine = NULL;
  EXPECT_OK(pdvi_machine_create(&(pdv_context_options){0}, &machine));
  pdvi_gpu_device device = {.gpu = &machine->gpus[0]};
  pdvi_stream *stream = NULL;
  void *data = NULL;
  EXPECT_OK(pdvi_stream_open(&device, &stream));
  EXPECT_OK(pdvi_gpu_enter(device.gpu));
  EXPECT_OK(pdvi_stream_workspace(stream, 1, &data));

  destroy_stream = pdvi_driver.cuStreamDestroy;
  pdvi_driver.cuStreamDestroy = check_and_destroy;
  pdvi_stream_close(stream);
  pdv_error *error = pdvi_memory_allocate(device.gpu, device.gpu->releases, 1, &data);
  if (!error) pdvi_memory_free(device.gpu, device.gpu->releases, data);
  pdvi_gpu_leave(device.gpu);
  pdvi_machine_release(machine);
  pdvi_driver.cuStreamDestroy = destroy_stream;
  EXPECT_OK(error);
  assert_int_equal(busy_streams_destroyed, 0);
}

TEST(the_callers_thread_is_left_with_no_context) {
  pdv_scope *s = open_gpus(2);
  EXPECT_TENSOR(pdv_copy(s, pdv_neg(s, floats(s, "1")), gpu(1)), "-1");
  __typeof__(cuCtxGetCurrent) *get_current = NULL;
  EXPECT_OK(
      pdvi_library_load("", "libcuda.so.1", PDVI_FUNCTION_NAME(cuCtxGetCurrent), &get_current));
  CUcontext current = NULL;
  assert_int_equal(get_current(&current), CUDA_SUCCESS);
  assert_null(current);
}

static bool names_fork(pdv_error *error) { return strstr(pdv_error_message(error), "a fork"); }

/* The number of the first thing that does not name the fork. */
static int use_after_fork(pdv_scope *s, pdv_tensor *x) {
  float value = 0;
  if (!names_fork(pdv_tensor_read(pdv_tensor_retain(x), &value, sizeof value))) return 1;
  pdv_neg(s, x);
  if (!names_fork(pdv_scope_error(s))) return 2;
  if (!names_fork(pdv_context_close(rig.context))) return 3;
  pdv_context *fresh = NULL;
  if (pdv_context_create(NULL, &fresh)) return 4;
  return names_fork(pdv_context_find_device(fresh, "GPU:0", &(pdv_device *){NULL})) ? 0 : 5;
}

TEST(use_after_fork_names_the_cause_and_leaves_the_parent_working) {
  pdv_scope *s = open_gpus(1);
  pdv_tensor *x = floats(s, "1");
  pid_t child = fork();
  if (!child) _exit(use_after_fork(s, x));
  int status = -1;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
  EXPECT_TENSOR(pdv_neg(s, x), "-1");
}

static int count_near(const char *folder, const char *list) {
  char path[128];
  snprintf(path, sizeof path, "%s/0000:3b:00.0/local_cpulist", folder);
  FILE *file = fopen(path, "w");
  assert_non_null(file);
  fputs(list, file);
  fclose(file);
  hwloc_bitmap_t cpus = pdvi_cpus_near(folder, "0000:3B:00.0");
  int count = hwloc_bitmap_weight(cpus);
  hwloc_bitmap_free(cpus);
  unlink(path);
  return count;
}

TEST(near_cpus_are_the_usable_ones_that_the_system_lists_or_else_all) {
  char folder[] = "/tmp/pardev-XXXXXX";
  char device[64];
  char one[16];
  assert_non_null(mkdtemp(folder));
  snprintf(device, sizeof device, "%s/0000:3b:00.0", folder);
  assert_int_equal(mkdir(device, 0700), 0);
  cpu_set_t usable;
  assert_int_equal(sched_getaffinity(0, sizeof usable, &usable), 0);
  snprintf(one, sizeof one, "%d,8191\n", sched_getcpu());
  assert_int_equal(count_near(folder, one), 1);
  assert_int_equal(count_near(folder, "8190-8191\n"), CPU_COUNT(&usable));
  assert_int_equal(count_near(folder, ""), CPU_COUNT(&usable));
  assert_int_equal(count_near(folder, "nonsense"), CPU_COUNT(&usable));
  rmdir(device);
  rmdir(folder);
}
