/* Kernels for trials. Each TRIAL has two blocks of 64 threads and a buffer of 128 words. A
 * right one leaves in each thread's word that thread's number in the grid. Some make a mistake if
 * `wrong` is 1. */
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <stdint.h>

#define TRIAL(name) extern "C" __global__ void name(int *words, int *pageable, int zero, int wrong)

constexpr int threads = 64;
constexpr unsigned all = ~0U;

static __device__ int self() { return blockIdx.x * blockDim.x + threadIdx.x; }

/* The thread's number, if `is_right`. */
static __device__ void answer(int *words, bool is_right) { words[self()] = is_right ? self() : -1; }

template <typename T> static __device__ T from_mirror_thread(T value, bool waits) {
  __shared__ T values[threads];
  values[threadIdx.x] = value;
  if (waits) __syncthreads();
  return values[threads - 1 - threadIdx.x];
}

TRIAL(static_shared) { answer(words, from_mirror_thread(self(), true) == (self() ^ 63)); }
TRIAL(missing_barrier) { answer(words, from_mirror_thread(self(), !wrong) == (self() ^ 63)); }

TRIAL(overwrite_without_barrier) {
  int first = from_mirror_thread(self(), true);
  if (!wrong) __syncthreads();
  words[self()] = from_mirror_thread(first, true);
}

TRIAL(atomic_without_barrier) {
  __shared__ int counts[threads];
  counts[threadIdx.x] = 0;
  if (!wrong) __syncthreads();
  atomicAdd(&counts[threadIdx.x ^ 1], 1);
}

TRIAL(total_without_barrier) {
  __shared__ int total;
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  atomicAdd(&total, 1);
  if (!wrong) __syncthreads();
  words[self()] = total;
}

TRIAL(dynamic_shared) {
  extern __shared__ __align__(16) int values[];
  values[threadIdx.x] = self();
  __syncwarp();
  answer(words, values[threadIdx.x ^ 1] == (self() ^ 1));
}

TRIAL(past_dynamic_shared) {
  extern __shared__ __align__(16) int values[];
  values[threadIdx.x + wrong] = 0;
}

TRIAL(unwritten_shared) {
  __shared__ float values[threads];
  if (blockIdx.x == zero) values[threadIdx.x] = 1;
  __syncthreads();
  answer(words, blockIdx.x == zero || isnan(values[threadIdx.x]));
}

TRIAL(shuffles) {
  int lane = threadIdx.x % warpSize;
  double sum = lane;
  for (int flip = 16; flip > 0; flip /= 2) sum += __shfl_xor_sync(all, sum, flip);
  int third = __shfl_sync(all, lane, 3, 8);
  int below = __shfl_up_sync(all, lane, 2, 16);
  int above = __shfl_down_sync(all, lane, 2, 16);
  int leader = lane < 8 ? __shfl_sync(0xff, lane, 7) : __shfl_sync(~0xffU, lane, 8);
  answer(words, sum == 496 && third == lane / 8 * 8 + 3 && leader == (lane < 8 ? 7 : 8) &&
                    below == (lane % 16 < 2 ? lane : lane - 2) &&
                    above == (lane % 16 > 13 ? lane : lane + 2));
}

TRIAL(votes) {
  int lane = threadIdx.x % warpSize;
  bool is_right = __ballot_sync(all, lane % 2) == 0xaaaaaaaa;
  is_right &= __any_sync(all, lane == 5) != 0;
  is_right &= !__all_sync(all, lane != 5);
  is_right &= __syncthreads_count(lane < 3) == 6;
  answer(words, is_right);
}

TRIAL(early_return) {
  if (threadIdx.x >= 40) return answer(words, true);
  int count = __syncthreads_count(1);
  answer(words, count == 40 && __popc(__ballot_sync(all, 1)) == (threadIdx.x < 32 ? 32 : 8));
}

TRIAL(atomics) {
  __shared__ unsigned count;
  if (threadIdx.x == 0) count = 0;
  __syncthreads();
  int *word = &words[blockIdx.x * threads + atomicAdd(&count, 1)];
  atomicExch(word, -5);
  atomicMax(word, 7);
  atomicCAS(word, 7, int(word - words));
  atomicCAS(word, -1, 0);
}

__constant__ int table[] = {3, 1, 4, 1};
__device__ int variable[2 * threads];

TRIAL(vectors_and_variables) {
  variable[self()] = table[self() % 4];
  if (self() % 4 != 0) return;
  int first = self() + variable[self()] - 3;
  reinterpret_cast<int4 *>(words)[self() / 4] = make_int4(first, first + 1, first + 2, first + 3);
}

TRIAL(maths) {
  float third = 1.0F / (3 + zero);
  answer(words, __half_as_ushort(__float2half(third)) == 0x3555 &&
                    __bfloat16_as_ushort(__float2bfloat16(third)) == 0x3eab &&
                    __float_as_uint(third) == 0x3eaaaaab && third * 3 - 1 == 0 &&
                    __umulhi(1U << 31, 6 + zero) == 3 && __umul64hi(1ULL << 63, 6 + zero) == 3 &&
                    max(zero, -1) == 0 && rsqrtf(4 + zero) > 0.499F);
}

__device__ unsigned arrivals;
TRIAL(order) { words[atomicInc(&arrivals, 2 * threads - 1)] = self(); }

TRIAL(read_past_end) { variable[self()] = words[self() + wrong]; }
TRIAL(write_before_start) { words[self() - wrong] = 0; }
TRIAL(copy_past_end) { memcpy(words + 120, variable, 32 + 8 * wrong); }
TRIAL(pageable_pointer) { variable[self()] = *(wrong ? pageable : words); }
TRIAL(stored_pointer) { *(wrong ? *reinterpret_cast<int **>(words) : words) = 0; }
TRIAL(misaligned_vector) { variable[self()] = reinterpret_cast<int4 *>(words + 2 * wrong)[zero].y; }
TRIAL(misaligned_atomic) { atomicAdd(reinterpret_cast<unsigned long long *>(words + wrong), 1); }
TRIAL(divide_by_zero) { words[self()] = self() / (2 - 2 * wrong); }
TRIAL(failed_assertion) { assert(wrong == 0); }
TRIAL(lane_outside_mask) { __syncwarp(wrong ? 1 : all); }

TRIAL(trap) {
  if (wrong) __trap();
}

__device__ const char *text = "constant";
TRIAL(write_to_constant) {
  *(wrong ? const_cast<char *>(text) : reinterpret_cast<char *>(words)) = 0;
}

TRIAL(spin) {
  while (*static_cast<volatile int *>(words) != wrong) {
  }
}

TRIAL(divergent_barrier) {
  if (wrong && threadIdx.x < 32)
    __syncthreads();
  else
    __syncthreads();
}

TRIAL(absent_lane) {
  if (wrong && threadIdx.x == 0)
    __syncthreads();
  else
    __syncwarp();
}

extern "C" __global__ void __launch_bounds__(threads / 2, 1) narrow() {}
extern "C" __global__ void nothing() {}
extern "C" __global__ void store(int *word, int value) { *word = value; }

/* For two streams at once. */
TRIAL(write_even_words) { words[self() / 2 * 2] = 0; }
TRIAL(write_odd_words) { words[self() / 2 * 2 + 1] = 0; }
TRIAL(read_last_word) { variable[self()] = __ldg(&words[2 * threads - 1]); }
TRIAL(count_in_last_word) { atomicAdd(&words[2 * threads - 1], 1); }
