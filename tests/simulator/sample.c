/* A user's program, for launcher_test.sh: sample [leak | early | STATUS]. It prints the driver's
 * version, the number of GPUs, and which of 32 writes ran before it waited for them. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WRITES = 32 };

static void must(CUresult result) {
  if (result == CUDA_SUCCESS) return;
  printf("error %d\n", result);
  exit(EXIT_FAILURE);
}

static void show_schedule(CUstream stream) {
  char *flags;
  must(cuMemAllocHost((void **)&flags, WRITES));
  for (int i = 0; i < WRITES; i++) {
    must(cuMemsetD8Async((CUdeviceptr)&flags[i], 1, 1, stream));
    putchar(flags[i] == 1 ? '+' : '-');
  }
  putchar('\n');
  must(cuStreamSynchronize(stream));
  must(cuMemFreeHost(flags));
}

int main(int argc, char **argv) {
  const char *wish = argc > 1 ? argv[1] : "0";
  int version, count;
  if (strcmp(wish, "early") != 0) must(cuInit(0));
  must(cuDeviceGetCount(&count));
  must(cuDriverGetVersion(&version));
  printf("%d %d ", version, count);

  CUcontext context;
  CUstream stream;
  must(cuDevicePrimaryCtxRetain(&context, 0));
  must(cuCtxSetCurrent(context));
  must(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  show_schedule(stream);
  must(cuStreamDestroy(stream));
  if (strcmp(wish, "0") == 0) must(cuDevicePrimaryCtxRelease(0));
  return (int)strtol(wish, NULL, 10);
}
