// A GPU, as the cost model sees it.
#pragma once

#include "ir/types.h"

namespace pysuper {

struct Device {
  int capability = 80;
  double sms = 1;
  double clock_mhz = 1;
  Extent shared_per_sm = 0;
  Extent threads_per_sm = 0;
  double l2_bytes = 0;
  double memory_gbps = 1;
  double tensor_tflops = 1;
  double float32_tflops = 1;
};

}  // namespace pysuper
