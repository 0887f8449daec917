// What surrounds a warpgroup's products. The generator writes the function for each shape that it uses.
#pragma once

#include "shared.cuh"

namespace ps {

using Descriptor = unsigned long long;  // adding n moves its start by 16 n bytes

// Of a matrix whose rows of `Pitch` bytes are swizzled, in panels that are `PanelBytes` apart.
template <int Pitch, int PanelBytes>
PS_DEVICE Descriptor describe(int offset) {
  constexpr Descriptor kSwizzle = Pitch == 128 ? 1 : Pitch == 64 ? 2 : 3;
  return kSwizzle << 62 | Descriptor(8 * Pitch >> 4) << 32 | Descriptor(PanelBytes >> 4) << 16 |
         (shared_address(offset) & 0x3ffff) >> 4;
}

// After a thread's writes to an operand in shared memory, and before the barrier that publishes them.
PS_DEVICE void fence_for_wgmmas() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

PS_DEVICE void start_wgmmas() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
PS_DEVICE void commit_wgmmas() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int InFlight>
PS_DEVICE void wait_for_wgmmas() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(InFlight) : "memory");
}

// For all but the last batch, if there is a second.
PS_DEVICE void wait_for_first_wgmmas(bool has_second) {
  has_second ? wait_for_wgmmas<1>() : wait_for_wgmmas<0>();
}

// Ping-pong. Warpgroup g waits at barrier 2 + g, at which the one before it arrives.
template <int Warpgroups>
PS_DEVICE void take_turn(int warpgroup) {
  asm volatile("bar.sync %0, 256;" ::"r"(2 + warpgroup) : "memory");
}
template <int Warpgroups>
PS_DEVICE void pass_turn(int warpgroup) {
  asm volatile("bar.arrive %0, 256;" ::"r"(warpgroup == Warpgroups - 1 ? 2 : 3 + warpgroup) : "memory");
}

// Keeps the compiler from moving a register's writes or reads across this point.
template <class T>
PS_DEVICE void pin(T& value) {
  if constexpr (is_same<T, float>)
    asm volatile("" : "+f"(value));
  else
    asm volatile("" : "+r"(value));
}

}  // namespace ps
