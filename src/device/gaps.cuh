// Walks a loop past its gaps. A bit that is set hides `Run` iterations, and those past the last bit all run.
#pragma once

#include "base.cuh"

namespace ps {

template <int Words, int Run>
struct Gaps {
  long long word[Words];

  PS_DEVICE static unsigned long long lowest(int bits) {
    return bits >= 64 ? ~0ull : (1ull << max(bits, 0)) - 1;
  }

  // The first iteration that runs, of those from `at` on.
  PS_DEVICE int from(int at) const {
    int found = 64 * Words;
    PS_UNROLL(back, Words) {
      const int n = Words - 1 - back;
      const unsigned long long shown = ~(word[n] | lowest(at / Run - 64 * n));
      if (shown) found = 64 * n + __ffsll(shown) - 1;
    }
    return max(found * Run, at);
  }

  // How many run before it.
  PS_DEVICE int rank(int at) const {
    int hidden = from(at) == at ? 0 : at % Run;
    PS_UNROLL(n, Words) hidden += __popcll(word[n] & lowest(at / Run - 64 * n)) * Run;
    return at - hidden;
  }

  // The first iteration from `low` on before which so many run, or else `high`.
  PS_DEVICE int with_rank(int wanted, int low, int high) const {
    while (low < high) {
      const int middle = (low + high) / 2;
      if (rank(middle) < wanted)
        low = middle + 1;
      else
        high = middle;
    }
    return low;
  }
};

template <int Words, int Run>
PS_DEVICE int first_trip(const Gaps<Words, Run>& gaps, int at) {
  return gaps.from(at);
}

template <int Words, int Run>
PS_DEVICE int later_trip(const Gaps<Words, Run>& gaps, int at, int steps) {
  for (int step = 0; step < steps; ++step) at = gaps.from(at + 1);
  return at;
}

// There must be one.
template <int Words, int Run>
PS_DEVICE int previous_trip(const Gaps<Words, Run>& gaps, int at) {
  const int places = (at - 1) / Run + 1;
  int found = places;
  PS_UNROLL(n, Words) {
    const unsigned long long shown = ~gaps.word[n] & gaps.lowest(places - 64 * n);
    if (shown && places <= 64 * Words) found = 64 * (n + 1) - __clzll(shown);
  }
  return min(found * Run, at) - 1;
}

// As `take_part`, but each part gets an equal number of the iterations that run.
template <int Words, int Run>
PS_DEVICE void take_live_part(const Gaps<Words, Run>& gaps, int& first, int& end, int part, int parts) {
  if (first >= end) return;
  int low = gaps.rank(first), high = gaps.rank(end);
  take_part(low, high, part, parts);
  first = gaps.with_rank(low, first, end);
  end = gaps.with_rank(high, first, end);
}

}  // namespace ps
