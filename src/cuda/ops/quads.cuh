/* Loading and storing quads.
 *
 * A thread stalls at the first use of what it has loaded, not at the load. So a quad arrives packed
 * as it lay in memory, and a kernel loads all that it needs before it unpacks any. */
#ifndef PDVI_CUDA_OPS_QUADS_CUH
#define PDVI_CUDA_OPS_QUADS_CUH

#include "cuda/ops/elements.cuh"

template <int SIZE> struct unsigned_of;
template <> struct unsigned_of<1> { typedef uint8_t type; };
template <> struct unsigned_of<2> { typedef uint16_t type; };
template <> struct unsigned_of<4> { typedef uint32_t type; };
template <> struct unsigned_of<8> { typedef uint64_t type; };
template <> struct unsigned_of<16> { typedef uint128 type; };

template <typename T> struct quad { T at[PDVI_QUAD]; };

/* Four elements of SIZE bytes. */
template <int SIZE> struct alignas(SIZE < 4 ? 4 * SIZE : 16) packed {
  typedef typename unsigned_of<SIZE>::type bits;
  enum { ELEMENT_SIZE = SIZE, ELEMENT_WORDS = (SIZE + 3) / 4 };

  uint32_t words[SIZE];

  __device__ __forceinline__ bits get(int i) const {
    bits element = 0;
    UNROLLED(w, ELEMENT_WORDS) {
      element |= (bits)((bits)(words[i * SIZE / 4 + w] >> (i * SIZE % 4 * 8)) << (32 * w));
    }
    return element;
  }

  /* The element must still be zero. */
  __device__ __forceinline__ void put(int i, bits element) {
    UNROLLED(w, ELEMENT_WORDS) {
      words[i * SIZE / 4 + w] |= (uint32_t)(element >> (32 * w)) << (i * SIZE % 4 * 8);
    }
  }

  PDVI_INLINE bool is_vector(const bits *first, int64_t step, int length) {
    return length == PDVI_QUAD && step == 1 && (uintptr_t)first % alignof(packed) == 0;
  }

  /* These two check nothing: the quad must be whole and aligned. */
  PDVI_INLINE packed &vector_at(const pdvi_operand &x, int64_t at) {
    return *(packed *)((bits *)x.data + at);
  }

  PDVI_INLINE packed load_dense(const pdvi_operand &x, int64_t at, bool is_scalar) {
    if (!is_scalar) return vector_at(x, at);
    packed repeated = {};
    UNROLLED(i, PDVI_QUAD) repeated.put(i, *(const bits *)x.data);
    return repeated;
  }

  /* Elements beyond `length` are not read, and mean nothing. */
  PDVI_INLINE packed load(const pdvi_operand &x, int64_t at, int64_t step, int length) {
    const bits *first = (const bits *)x.data + at;
    if (is_vector(first, step, length)) return vector_at(x, at);
    packed loaded = {};
    UNROLLED(i, PDVI_QUAD) {
      if (i < length) loaded.put(i, first[i * step]);
    }
    return loaded;
  }

  __device__ __forceinline__ void store(const pdvi_operand &out, int64_t at, int64_t step,
                                        int length) const {
    bits *first = (bits *)out.data + at;
    if (is_vector(first, step, length)) {
      vector_at(out, at) = *this;
      return;
    }
    UNROLLED(i, PDVI_QUAD) {
      if (i < length) first[i * step] = get(i);
    }
  }

  template <typename T> __device__ __forceinline__ quad<T> unpack(pdv_dtype dtype) const {
    quad<T> values;
    UNROLLED(i, PDVI_QUAD) values.at[i] = format<T>::decode(dtype, SIZE, get(i));
    return values;
  }

  template <typename T> PDVI_INLINE packed pack(pdv_dtype dtype, const quad<T> &values) {
    packed result = {};
    UNROLLED(i, PDVI_QUAD) result.put(i, (bits)format<T>::encode(dtype, SIZE, values.at[i]));
    return result;
  }
};

enum { ALL_SIZES = 1 | 2 | 4 | 8 };

/* Calls `body` with an empty packed<size>, from which it takes the type. SIZES is the sum of the
 * sizes that it is compiled for. */
template <int SIZES, typename F> PDVI_INLINE void with_size(int size, F body) {
  constexpr int LEAST = SIZES & -SIZES;
  if constexpr (SIZES != LEAST) {
    if (size != LEAST) return with_size<SIZES - LEAST>(size, body);
  }
  body(packed<LEAST>{});
}

template <typename T, int SIZES = format<T>::SIZES>
PDVI_INLINE void store_quad(const pdvi_operand &out, int64_t at, int64_t step, int length,
                            const quad<T> &values) {
  with_size<SIZES>(out.size, [&](auto empty) {
    decltype(empty)::pack(out.dtype, values).store(out, at, step, length);
  });
}

#endif
