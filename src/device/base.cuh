// What every generated kernel needs. No header here includes one of the toolkit's, so kernels compile
// quickly.
#pragma once

#define PS_DEVICE __device__ __forceinline__
#define PS_UNROLL(counter, count) _Pragma("unroll") for (int counter = 0; counter < count; ++counter)

namespace ps {

// Formats in memory. As values they are all `float`.
struct f16 {
  unsigned short bits;
};
struct bf16 {
  unsigned short bits;
};
struct tf32 {
  unsigned bits;
};

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;

PS_DEVICE float inf() { return __int_as_float(0x7f800000); }
PS_DEVICE float nan() { return __int_as_float(0x7fffffff); }

template <class T>
PS_DEVICE T max(T a, T b) {
  return a < b ? b : a;
}
template <class T>
PS_DEVICE T min(T a, T b) {
  return b < a ? b : a;
}

// Unlike fmaxf and fminf, these let NaN through.
PS_DEVICE float max(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}
PS_DEVICE float min(float a, float b) {
  float result;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

// A float that a narrow integer cannot hold wraps, as it does on the host. A narrow integer is added to the
// bits of 1.5 * 2^23, whose last place is 1, since the instruction that converts it is slow.
template <class To, class From>
PS_DEVICE To cast(From x) {
  if constexpr (is_same<From, float> && sizeof(To) < 4 && !is_same<To, bool>)
    return To(int(x));
  else if constexpr (is_same<To, float> && sizeof(From) < 4)
    return __int_as_float(0x4b400000 + x) - 12582912.0f;
  else
    return To(x);
}

// Hides how `x` was computed, so that the compiler keeps it in a register and does not repeat that in a loop.
PS_DEVICE int keep(int x) {
  asm volatile("" : "+r"(x));
  return x;
}

// The `x` of the lane whose number differs from this one's by `bit`.
template <class T>
PS_DEVICE T exchange(T x, int bit) {
  if constexpr (sizeof(T) < 4)
    return T(__shfl_xor_sync(~0u, int(x), bit));
  else
    return __shfl_xor_sync(~0u, x, bit);
}

PS_DEVICE float exchange(float x, int bit) {
  float other;
  asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=f"(other) : "f"(x), "r"(bit));
  return other;
}

// The `x` of the lane that the low five bits of `lane` name. The whole warp must call it.
template <class T>
PS_DEVICE T from_lane(T x, int lane) {
  if constexpr (sizeof(T) < 4)
    return T(__shfl_sync(~0u, int(x), lane));
  else
    return __shfl_sync(~0u, x, lane);
}

PS_DEVICE float from_lane(float x, int lane) {
  float other;
  asm volatile("shfl.sync.idx.b32 %0, %1, %2, 31, -1;" : "=f"(other) : "f"(x), "r"(lane));
  return other;
}

// Unlike `?:`, it lets every lane compute `x`.
template <class T>
PS_DEVICE T zero_unless(bool is_kept, T x) {
  return is_kept ? x : T(0);
}

// Returns once the kernel before this one has ended, and what it wrote can be read. It needs sm_90.
PS_DEVICE void wait_for_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

// Once every block has called it or ended, the next kernel may start, and run up to its own wait.
PS_DEVICE void release_next_kernel() { asm volatile("griddepcontrol.launch_dependents;" ::: "memory"); }

// The tile that holds the position `value + offset`, or -1 before the first, or `tiles` past the last.
PS_DEVICE int tile_at(long long value, long long offset, long long tile, int tiles) {
  if (value < -offset) return -1;
  return value >= tile * tiles - offset ? tiles : (value + offset) / tile;
}

// Cuts the trips [first, end) into `parts` runs, and keeps the one numbered `part`.
PS_DEVICE void take_part(int& first, int& end, int part, int parts) {
  const int length = (max(end - first, 0) + parts - 1) / parts;
  first += part * length;
  end = min(end, first + length);
}

}  // namespace ps
