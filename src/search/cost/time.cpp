#include "search/cost/time.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "search/cost/constants.h"

namespace pysuper {
namespace {

constexpr double kPerMicrosecond = 1e6;       // operations, at a trillion a second
constexpr double kBytesPerMicrosecond = 1e3;  // at a GB/s

bool is_persistent(const Usage& usage) { return usage.schedule.kind == TileSchedule::Kind::persistent; }

// Each program's blocks go to the SMs that have the least. Even blocks pay for wave quantization.
Work on_busiest_sm(std::span<const Usage> programs, const Device& device, double blocks) {
  const double share = (std::ceil(blocks / device.sms) - programs[0].spared_wave) / blocks;
  Work mean, busiest;
  const Usage* heaviest = &programs[0];
  for (const Usage& usage : programs) {
    mean.add(usage.work, usage.blocks);
    if (usage.work.instructions * usage.longest > heaviest->work.instructions * heaviest->longest)
      heaviest = &usage;
  }
  const bool even = heaviest->longest < kEvenBlocks;
  busiest.add(mean, even ? share : 1 / device.sms);
  if (!even) busiest.add(heaviest->work, kTail * heaviest->longest);
  if (busiest.instructions < heaviest->work.instructions * heaviest->longest) {
    busiest = {};
    busiest.add(heaviest->work, heaviest->longest);
  }
  if (programs.size() == 1) return busiest;
  for (const Usage& usage : programs)  // a block with few instructions may yet have the longest products
    busiest.tensor_time = std::max(busiest.tensor_time, usage.work.tensor_time * usage.longest);
  return busiest;
}

double weighted_overhead(const Device& device, double bytes) {
  return kLaunchWeight * device.launch_microseconds + kMemoryWeight * bytes / device.memory_rate();
}

double issue_rate(double warps, bool unrolls_steps = false) {
  return std::min(kSchedulers, warps / (unrolls_steps ? kClocksBetweenStepIssues : kClocksBetweenIssues));
}

// A lone warpgroup that waits for its products cannot overlap them with its other instructions. Those of
// several blocks can, but less well than those of one, which take turns.
double tensor_microseconds(const Usage& usage, const Work& work, const Device& device, double warps) {
  const double rate =
      device.tensor_tflops * kPerMicrosecond * std::min(device.tensor_share, usage.instruction_share);
  const double multiplying = work.tensor_time * device.sms / rate;
  if (!usage.drains) return multiplying;
  if (usage.warps > kWarpgroupWarps && !usage.in_step) return multiplying / kDrainedShare;
  const double issuing = work.instructions / issue_rate(warps) / device.clock_mhz;
  return multiplying / kDrainedShare + issuing * (warps > usage.warps ? kUnorderedShare : 1);
}

// A warp waits for its own reads of shared memory, so keeping that busy takes several.
double shared_share(double warps) {
  return std::min(1.0, kLoneWarpSharedShare + (1 - kLoneWarpSharedShare) * warps / kSharedWarps);
}

// The 4-norm.
double smooth_maximum(std::span<const double> times) {
  double fourth_powers = 0;
  for (double time : times) fourth_powers += time * time * time * time;
  return std::sqrt(std::sqrt(fourth_powers));
}

// An SM fetches for one of its `steps` while it computes on another, except at the first and the last.
double overlapped(const Pipes& pipes, double steps, double round_trips) {
  const double fetching = smooth_maximum(std::span(pipes).first(2));
  const double computing = smooth_maximum(std::span(pipes).subspan(2, pipes.size() - 3));
  const double exposed = std::min(fetching, computing) * kExposedStep / steps +
                         kInterference * std::reduce(pipes.begin(), pipes.end() - 1);
  const double work = smooth_maximum(std::array{fetching, computing}) + exposed;
  // Past its first few, a block's waits hide as one resource hides behind another.
  const double waits = pipes.back() * pipes.back();
  return std::sqrt(work * work + waits * std::min(1.0, waits / (work * work) +
                                                           kExposedRoundTrips / std::max(round_trips, 1.0)));
}

}  // namespace

void Work::add(const Work& other, double times) {
  sectors += other.sectors * times;
  wavefronts += other.wavefronts * times;
  instructions += other.instructions * times;
  tensor_flops += other.tensor_flops * times;
  tensor_time += other.tensor_time * times;
  float_instructions += other.float_instructions * times;
  integer_instructions += other.integer_instructions * times;
  special_instructions += other.special_instructions * times;
}

double resident_blocks(std::span<const Usage> programs, const Device& device) {
  const Architecture& architecture = *device.architecture;
  double resident = architecture.blocks_per_sm;
  for (const Usage& usage : programs) {
    const bool takes_every_register = usage.has_producer && usage.warps > kWarpgroupWarps;
    if (takes_every_register || usage.tensor_columns || is_persistent(usage)) return 1;
    const double threads = kLanes * (usage.has_producer ? usage.warps + 1 : usage.warps);
    resident =
        std::min({resident, device.threads_per_sm / threads,
                  architecture.registers_per_sm / (threads * (usage.registers + usage.spare_registers)),
                  device.shared_per_sm / (usage.shared_bytes + architecture.reserved_shared_bytes)});
  }
  return std::max(1.0, std::floor(resident));
}

Cost cost_of(std::span<const Usage> programs, const Device& device) {
  double blocks = 0, footprint = 0, refetched = 0, requested = 0, round_trips = 0, iterations = 1, aside = 0;
  double issued = 0;
  for (const Usage& usage : programs) {
    blocks += usage.blocks;
    issued += usage.blocks * usage.work.tensor_time;
    footprint += usage.footprint;
    refetched += usage.traffic.refetched_bytes;
    requested += usage.blocks * usage.work.sectors * kSectorBytes;
    round_trips = std::max(round_trips, usage.round_trips);
    iterations = std::max(iterations, usage.iterations);
    const double issuing = usage.side_instructions / issue_rate(usage.warps) / device.clock_mhz;
    aside = std::max(aside, kSideShare * (usage.side_round_trips * device.round_trip_microseconds + issuing));
  }
  const Work work = on_busiest_sm(programs, device, blocks);
  const double resident = resident_blocks(programs, device), per_sm = std::ceil(blocks / device.sms);
  const double warps = std::min(resident, per_sm) * programs[0].warps;
  const double clock = device.clock_mhz, busy = std::min(1.0, warps / kSchedulers);
  const double l2_rate = std::max(kL2OverMemory * device.memory_gbps * kBytesPerMicrosecond,
                                  kL2BytesPerSmClock * device.sms * clock);
  // The tensor cores wait at a block's barriers, less so for each other block that shares them.
  const double stalled = (per_sm - programs[0].spared_wave) * programs[0].barriers * kBarrierClocks /
                         std::min(resident, per_sm) / clock;
  const Pipes pipes{
      (footprint + refetched) / device.memory_rate(),
      std::max(requested / l2_rate, work.sectors * kSectorBytes / kLoneSmBytesPerClock / clock),
      work.wavefronts / clock / (programs[0].has_producer ? 1 : shared_share(warps)),
      work.instructions / issue_rate(warps, programs[0].unrolls_steps) / clock,
      tensor_microseconds(programs[0], work, device, warps) / busy + stalled,
      work.float_instructions * 2 * kLanes * device.sms / (device.float32_tflops * kPerMicrosecond) / busy,
      work.integer_instructions / kIntegerPerClock / clock / busy,
      work.special_instructions / kSpecialPerClock / clock / busy,
      (std::ceil(per_sm / resident) - (resident > 1 ? 0 : programs[0].spared_wave)) * round_trips *
          device.round_trip_microseconds,
  };
  // An SM's pipeline runs on from tile to tile, if its blocks overlap or persist.
  const bool persists = is_persistent(programs[0]);
  const double steps = resident > 1 || persists ? iterations * per_sm : iterations;
  // A block's warps pass each barrier together, so only other blocks have work while those lanes meet.
  const double exchanging =
      per_sm * programs[0].exchanges * kExchangeClocks / std::min(resident, per_sm) / clock;
  const double merging = programs[0].merge_round_trips * device.round_trip_microseconds +
                         programs[0].merge_bytes / kLoneSmBytesPerClock / clock;
  const double stepping = std::ceil(per_sm / resident) *
                          std::ranges::max(programs, {}, &Usage::serial_clocks).serial_clocks / clock;
  const double working = overlapped(pipes, steps, round_trips);
  const double allocating =
      programs[0].tensor_columns ? kAllocationClocks * (persists ? 1 : per_sm) / clock : 0;
  const bool hides_sides = resident > 1 || (persists && programs[0].hides_epilogue);
  const double microseconds = device.launch_microseconds + merging + exchanging + allocating +
                              aside * (hides_sides ? 1 : per_sm) +
                              (stepping > 0 ? std::hypot(working, stepping) : working);
  // The executor counts these as round trips, but they last only until shared memory has been read.
  round_trips += programs[0].store_waits;
  // It counts none for partial results to land.
  const double merge_waits = std::max(0.0, programs[0].merge_round_trips - 1);
  // Blackwell is so fast that needless products can save a launch's time. They still draw its power.
  const double multiplying =
      programs[0].tensor_columns ? issued / (device.tensor_tflops * kPerMicrosecond) : 0;
  return {.pipes = pipes,
          .microseconds = microseconds,
          .score = microseconds + weighted_overhead(device, footprint) + kTcgen05Weight * multiplying,
          .warps_per_sm = std::min(resident, blocks / device.sms) * programs[0].warps,
          .round_trips = (persists ? per_sm * round_trips : round_trips) + merge_waits};
}

double least_score(const Device& device, double bytes, double bytes_of_a_block) {
  return device.launch_microseconds + weighted_overhead(device, bytes) +
         std::max(bytes / device.memory_rate(), bytes_of_a_block / kLoneSmBytesPerClock / device.clock_mhz);
}

}  // namespace pysuper
