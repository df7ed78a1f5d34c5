/* The intrinsics by which threads work together: barriers, shuffles, votes, atomics and fences. */
#ifndef SIM_THREADS_H
#define SIM_THREADS_H

#define SIM_HERE const char *file = __builtin_FILE(), int line = __builtin_LINE()

inline void __syncthreads(SIM_HERE) { sim_meet_block(0, file, line); }
inline int __syncthreads_count(int vote, SIM_HERE) { return sim_meet_block(vote, file, line); }
inline int __syncthreads_or(int vote, SIM_HERE) { return sim_meet_block(vote, file, line) != 0; }
inline int __syncthreads_and(int vote, SIM_HERE) { return sim_meet_block(!vote, file, line) == 0; }

inline void __syncwarp(unsigned mask = ~0U) { sim_meet_warp(SIM_SYNCWARP, mask, 0, 0); }
inline unsigned __ballot_sync(unsigned mask, int vote) {
  return unsigned(sim_meet_warp(SIM_VOTE, mask, vote != 0, 0));
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

namespace sim {

inline unsigned lane() {
  return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % SIM_WARP_SIZE;
}

template <typename T> T shuffle(unsigned mask, T value, unsigned source) {
  static_assert(sizeof(T) <= sizeof(uint64_t), "a shuffle moves at most 8 bytes");
  uint64_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = sim_meet_warp(SIM_SHUFFLE, mask, bits, source);
  __builtin_memcpy(static_cast<void *>(&value), &bits, sizeof value);
  return value;
}

/* Keeps an operand from deciding an atomic's type. */
template <typename T> struct operand { using type = T; };

} // namespace sim

/* Threads run one at a time, as a GPU is free to run them. */
inline unsigned __activemask() { return 1U << sim::lane(); }

template <typename T> T __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
  return sim::shuffle(mask, value, (sim::lane() & -width) | (source & (width - 1)));
}

template <typename T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
  unsigned lane = sim::lane();
  return sim::shuffle(mask, value, lane % width >= delta ? lane - delta : lane);
}

template <typename T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
  unsigned lane = sim::lane();
  return sim::shuffle(mask, value, lane % width + delta < unsigned(width) ? lane + delta : lane);
}

template <typename T> T __shfl_xor_sync(unsigned mask, T value, int flip, int width = warpSize) {
  unsigned lane = sim::lane();
  unsigned source = lane ^ (flip & (warpSize - 1));
  return sim::shuffle(mask, value, source <= (lane | (width - 1)) ? source : lane);
}

/* No other thread runs between the load and the store. */
#define SIM_ATOMIC_AS(name, result, ...)                                                  \
  template <typename T>                                                                   \
  SIM_UNCHECKED T name(T *address, ##__VA_ARGS__, typename sim::operand<T>::type value) { \
    sim_check_atomic(address, sizeof(T));                                                 \
    T old = *address;                                                                     \
    *address = result;                                                                    \
    return old;                                                                           \
  }
#define SIM_ATOMIC(name, ...)              \
  SIM_ATOMIC_AS(name, __VA_ARGS__)         \
  SIM_ATOMIC_AS(name##_block, __VA_ARGS__) \
  SIM_ATOMIC_AS(name##_system, __VA_ARGS__)

SIM_ATOMIC(atomicAdd, old + value)
SIM_ATOMIC(atomicSub, old - value)
SIM_ATOMIC(atomicExch, value)
SIM_ATOMIC(atomicMin, value < old ? value : old)
SIM_ATOMIC(atomicMax, value > old ? value : old)
SIM_ATOMIC(atomicAnd, (old & value))
SIM_ATOMIC(atomicOr, old | value)
SIM_ATOMIC(atomicXor, old ^ value)
SIM_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
SIM_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)
SIM_ATOMIC(atomicCAS, old == expected ? value : old, typename sim::operand<T>::type expected)

#undef SIM_ATOMIC
#undef SIM_ATOMIC_AS
#undef SIM_HERE

inline void __threadfence_block() { sim_fence(); }
inline void __threadfence() { sim_fence(); }
inline void __threadfence_system() { sim_fence(); }
inline void __nanosleep(unsigned) {}
[[noreturn]] inline void __trap() { sim_trap(); }

/* Hints to the caches change nothing here. */
template <typename T> T __ldg(const T *address) { return *address; }
template <typename T> T __ldca(const T *address) { return *address; }
template <typename T> T __ldcg(const T *address) { return *address; }
template <typename T> T __ldcs(const T *address) { return *address; }
template <typename T> void __stcg(T *to, typename sim::operand<T>::type value) { *to = value; }
template <typename T> void __stcs(T *to, typename sim::operand<T>::type value) { *to = value; }

#endif
