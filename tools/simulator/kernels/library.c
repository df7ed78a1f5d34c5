/* The list of kernels that a library exports, and what each launch begins and ends with. */
#include <dlfcn.h>
#include <fenv.h>
#include <stdalign.h>
#include <string.h>

#include "kernels/fiber.h"
#include "kernels/footprint.h"
#include "kernels/grid.h"
#include "kernels/hooks.h"
#include "kernels/shared.h"

enum { MAX_KERNELS = 8192, MAX_ARGUMENTS = 256, ARGUMENT_ALIGNMENT = 64 };
enum { MAX_ARGUMENT_BYTES = 32764 }; /* nvcc's limit */

static sim_kernel kernels[MAX_KERNELS + 1];
static struct {
  sim_function *function;
  sim_caller *call;
  unsigned thread_limit;
} entries[MAX_KERNELS];
static int kernel_count;

SIM_API sim_kernels_fn sim_kernels;
const sim_kernel *sim_kernels(void) { return kernels; }

/* Nothing says which of an argument's words are pointers, but no number is likely to look like one.
 */
static void *const *translate_arguments(const sim_kernel *kernel, void *const *originals) {
  static alignas(
      ARGUMENT_ALIGNMENT) char storage[MAX_ARGUMENT_BYTES + MAX_ARGUMENTS * ARGUMENT_ALIGNMENT];
  static void *copies[MAX_ARGUMENTS];
  char *copy = storage;
  for (int i = 0; i < kernel->argument_count; i++) {
    size_t size = kernel->argument_sizes[i];
    copies[i] = memcpy(copy, originals[i], size);
    for (size_t offset = 0; offset + sizeof(uintptr_t) <= size; offset += sizeof(uintptr_t)) {
      uintptr_t word;
      memcpy(&word, copy + offset, sizeof word);
      word = sim_translate(word);
      memcpy(copy + offset, &word, sizeof word);
    }
    copy += (size + ARGUMENT_ALIGNMENT - 1) / ARGUMENT_ALIGNMENT * ARGUMENT_ALIGNMENT;
  }
  return copies;
}

static CUresult run(const sim_kernel *kernel, const sim_launch *launch) {
  ptrdiff_t number = kernel - kernels;
  unsigned threads = launch->block[0] * launch->block[1] * launch->block[2];
  if (threads > entries[number].thread_limit) {
    sim_finding("launch", "kernel %s has blocks of %u threads, and its __launch_bounds__ allow %u",
                kernel->name, threads, entries[number].thread_limit);
    return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
  }
  CUresult result = sim_shared_begin_launch(launch->shared_bytes);
  if (result != CUDA_SUCCESS) return result;

  sim_program program = {.name = kernel->name,
                         .function = entries[number].function,
                         .call = entries[number].call,
                         .arguments = translate_arguments(kernel, launch->arguments)};
  /* A GPU's rounding owes nothing to the host thread that happens to run this. */
  fenv_t callers;
  fegetenv(&callers);
  fesetenv(FE_DFL_ENV);
  result = sim_grid_run(&program, launch);
  fesetenv(&callers);

  sim_hooks_reset();
  if (!sim_footprints_hand_over() && result == CUDA_SUCCESS) return CUDA_ERROR_ILLEGAL_ADDRESS;
  return result;
}

void sim_add_kernel(sim_function *function, sim_caller *call, int argument_count,
                    const size_t *argument_sizes, unsigned thread_limit) {
  /* As on a GPU, a kernel goes by its symbol, which is mangled unless it is extern "C". */
  void *address;
  memcpy(&address, &function, sizeof address);
  Dl_info symbol;
  if (!dladdr(address, &symbol) || symbol.dli_saddr != address) return;

  size_t bytes = 0;
  for (int i = 0; i < argument_count; i++) bytes += argument_sizes[i];
  if (kernel_count == MAX_KERNELS || argument_count > MAX_ARGUMENTS || bytes > MAX_ARGUMENT_BYTES) {
    sim_finding("unsupported",
                "kernel %s is past the limit of %d kernels, %d arguments or %d bytes",
                symbol.dli_sname, MAX_KERNELS, MAX_ARGUMENTS, MAX_ARGUMENT_BYTES);
    return;
  }
  entries[kernel_count].function = function;
  entries[kernel_count].call = call;
  entries[kernel_count].thread_limit = thread_limit ? thread_limit : SIM_MAX_THREADS;
  kernels[kernel_count++] = (sim_kernel){.name = symbol.dli_sname,
                                         .argument_count = argument_count,
                                         .argument_sizes = argument_sizes,
                                         .run = run};
}
