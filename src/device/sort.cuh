// Sorts the rows of a tile in shared memory, as unsigned keys, by a bitonic network.
//
// In each pass a thread takes the 2^Held keys whose places differ in so many neighbouring bits, makes the
// network's comparisons along those bits in registers, and puts the keys back.
#pragma once

#include "shared.cuh"

namespace ps {

// Unsigned integers in the order of their values, with NaN last.
PS_DEVICE unsigned ordinal(float x) {
  const unsigned bits = __float_as_uint(x);
  return x != x ? ~0u : bits ^ (unsigned(int(bits) >> 31) | 0x80000000u);
}
template <class T>
PS_DEVICE auto ordinal(T x) {
  constexpr unsigned long long least = T(-1) < T(1) ? 1ull << (8 * sizeof(T) - 1) : 0;
  if constexpr (sizeof(T) == 8)
    return (unsigned long long)x + least;
  else
    return unsigned(x) + unsigned(least);
}

template <class T, class Key>
PS_DEVICE T from_ordinal(Key key) {
  if constexpr (is_same<T, float>)
    return __uint_as_float(key ^ (unsigned(int(~key) >> 31) | 0x80000000u));
  else
    return T(key - ordinal(T(0)));
}

// Equal values, such as the two zeros, keep the order of their positions, which are the key's lower half.
template <class Key, class T>
PS_DEVICE Key stable_key(T x, unsigned position) {
  return Key(ordinal(x == T(0) ? T(0) : x)) << 4 * sizeof(Key) | position;
}
template <class Key>
PS_DEVICE int position_in(Key key) {
  return int(key & ~Key(0) >> 4 * sizeof(Key));
}

// Places are permuted, so that a warp's keys lie in different banks whichever bits a pass holds.
template <int Held>
PS_DEVICE unsigned key_slot(unsigned place) {
  return place ^ (place >> Held & 31);
}

template <class Key, int Held>
PS_DEVICE Key& key_at(int tile, unsigned place) {
  return reinterpret_cast<Key*>(shared(tile))[key_slot<Held>(place)];
}

template <class Key, int Held>
PS_DEVICE void write_key(int tile, unsigned place, Key key) {
  key_at<Key, Held>(tile, place) = key;
}

template <class Key>
PS_DEVICE void put_in_order(Key& low, Key& high) {
  const Key least = min(low, high);
  high = max(low, high);
  low = least;
}

// A pass of the merge that leaves sorted runs of 2^Level, along the bits below `Top`. The first pass sorts
// what a thread holds. Runs rise and fall in turn: every other one is kept with its keys inverted.
template <class Key, int Held, int Rows, int RowBits, int Length, int Threads, int Level, int Top>
PS_DEVICE void sort_from(int tile) {
  constexpr int kKeys = 1 << Held, kLow = Top > Held ? Top - Held : 0, kGroups = Rows << (RowBits - Held);
  Key* const slots = reinterpret_cast<Key*>(shared(tile));
#pragma unroll 1
  for (unsigned group = threadIdx.x; group < kGroups; group += Threads) {
    const unsigned first = group >> kLow << (kLow + Held) | (group & ((1 << kLow) - 1));
    const unsigned slot = key_slot<Held>(first);
    const Key falls = Level < RowBits ? -Key(first >> Level & 1) : 0;
    Key keys[kKeys];
    PS_UNROLL(i, kKeys) {
      const bool is_padding =
          Level == Held && Length < 1 << RowBits && (first + i) % (1 << RowBits) >= Length;
      keys[i] = is_padding ? ~Key(0) : slots[slot ^ key_slot<Held>(i << kLow)];
      if (Top == Level) keys[i] ^= Level > Held && i >= kKeys / 2 ? ~falls : falls;
    }
    PS_UNROLL(level, Held) {
      if (Level > Held && level + 1 != Top - kLow) continue;
      PS_UNROLL(step, Held) {
        if (step > level) continue;
        const int bit = 1 << (level - step), partner = Level == Held && step == 0 ? 2 * bit - 1 : bit;
        PS_UNROLL(i, kKeys) {
          if (!(i & bit)) put_in_order(keys[i], keys[i ^ partner]);
        }
      }
    }
    PS_UNROLL(i, kKeys) slots[slot ^ key_slot<Held>(i << kLow)] = keys[i];
  }
  if constexpr (kLow > 0 || Level < RowBits) {
    asm volatile("bar.sync 1, %0;" ::"n"(Threads) : "memory");  // a producer warp takes no part
    sort_from<Key, Held, Rows, RowBits, Length, Threads, Level + !kLow, kLow ? kLow : Level + 1>(tile);
  }
}

// Each row has 2^RowBits places, of which the first `Length` hold keys.
template <class Key, int Held, int Rows, int RowBits, int Length, int Threads>
PS_DEVICE void sort_rows(int tile) {
  sort_from<Key, Held, Rows, RowBits, Length, Threads, Held, Held>(tile);
}

}  // namespace ps
