#include "search/cost.h"

#include <algorithm>
#include <cmath>

namespace pysuper {
namespace {

constexpr double kSectorBytes = 32;
constexpr double kL2BytesPerSmClock = 64;
constexpr double kL2OverMemory = 2.5;         // the whole L2's bandwidth, at least
constexpr double kL2BytesPerClock = 3500;     // and for a GPU whose memory is slow, for each 108 SMs
constexpr double kSchedulers = 4;             // in an SM
constexpr double kSpecialPerClock = 0.5;      // warp instructions, in an SM
constexpr double kHopperMmaShare = 0.63;      // of the tensor cores' rate, without wgmma
constexpr double kClocksBetweenIssues = 1.5;  // from one warp, whose instructions wait for one another

double resident_blocks(std::span<const Usage> programs, const Device& device) {
  double resident = 32;
  for (const Usage& usage : programs) {
    const double threads = 32 * usage.warps;
    resident = std::min({resident, device.threads_per_sm / threads, 65536 / (threads * usage.registers),
                         device.shared_per_sm / (usage.shared_bytes + 1024)});
  }
  return std::max(1.0, std::floor(resident));
}

// Each program's blocks go to the SMs that have the least.
Work on_busiest_sm(std::span<const Usage> programs, const Device& device, double blocks) {
  const double share = std::ceil(blocks / device.sms) / blocks;
  Work mean, busiest;
  const Usage* heaviest = &programs[0];
  for (const Usage& usage : programs) {
    mean.add(usage.work, usage.blocks);
    if (usage.work.instructions * usage.longest > heaviest->work.instructions * heaviest->longest)
      heaviest = &usage;
  }
  const bool even = heaviest->longest < 1.2;
  busiest.add(mean, even ? share : 1.05 / device.sms);
  if (busiest.instructions >= heaviest->work.instructions * heaviest->longest) return busiest;
  Work alone;
  alone.add(heaviest->work, heaviest->longest);
  return alone;
}

}  // namespace

void Work::add(const Work& other, double times) {
  sectors += other.sectors * times;
  wavefronts += other.wavefronts * times;
  instructions += other.instructions * times;
  tensor_flops += other.tensor_flops * times;
  tensor_time += other.tensor_time * times;
  float_instructions += other.float_instructions * times;
  special_instructions += other.special_instructions * times;
}

Pipes pipes_of(std::span<const Usage> programs, const Device& device) {
  double blocks = 0, footprint = 0, requested = 0, round_trips = 0;
  for (const Usage& usage : programs) {
    blocks += usage.blocks;
    footprint += usage.footprint;
    requested += usage.blocks * usage.work.sectors * kSectorBytes;
    round_trips = std::max(round_trips, usage.round_trips);
  }
  const Work work = on_busiest_sm(programs, device, blocks);
  const double resident = resident_blocks(programs, device), per_sm = std::ceil(blocks / device.sms);
  const double warps = std::min(resident, per_sm) * programs[0].warps;
  const double clock = device.clock_mhz, busy = std::min(1.0, warps / kSchedulers);
  const double memory_rate = device.memory_gbps * 1e3;
  const double l2_rate = std::max(kL2OverMemory * memory_rate, kL2BytesPerClock * device.sms / 108 * clock);
  const double tensor_rate = device.tensor_tflops * 1e6 * (device.capability == 90 ? kHopperMmaShare : 1);
  // Blocks that run together share their reads in L2, so little is fetched twice until the data is far
  // larger.
  const double refetched =
      std::max(0.0, requested - footprint) * std::max(0.0, 1 - device.l2_bytes / footprint) / 16;
  return {
      (footprint + refetched) / memory_rate,
      std::max(requested / l2_rate, work.sectors * kSectorBytes / kL2BytesPerSmClock / clock),
      work.wavefronts / clock,
      work.instructions / std::min(kSchedulers, warps / kClocksBetweenIssues) / clock,
      work.tensor_time * device.sms / tensor_rate / busy,
      work.float_instructions * 64 * device.sms / (device.float32_tflops * 1e6) / busy,
      work.special_instructions / kSpecialPerClock / clock / busy,
      std::ceil(per_sm / resident) * round_trips * kRoundTripMicroseconds,
  };
}

double microseconds_of(const Pipes& pipes) {
  double fourth_powers = 0;
  for (double pipe : std::span(pipes).first(pipes.size() - 1)) fourth_powers += pipe * pipe * pipe * pipe;
  return kLaunchMicroseconds + std::sqrt(std::sqrt(fourth_powers) + pipes.back() * pipes.back());
}

double roofline(double bytes, const Device& device) {
  return kLaunchMicroseconds + bytes / (device.memory_gbps * 1e3);
}

}  // namespace pysuper
