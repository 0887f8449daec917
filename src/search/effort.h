// How long a search may go on, and how much it has done.
#pragma once

#include <atomic>
#include <chrono>
#include <cmath>
#include <exception>

namespace pysuper {

struct Interrupted : std::exception {};
struct Exhausted : std::exception {};

class Effort {
 public:
  using Clock = std::chrono::steady_clock;

  double budget = INFINITY;         // seconds
  bool (*interrupted)() = nullptr;  // asked a few dozen times a second
  std::atomic<long> schedules = 0;
  double work = 0;  // their values times their axes, which follows the time but is the same on every run

  // Counts the time for which it lives.
  class Running {
   public:
    explicit Running(Effort& effort) : effort_(effort) { effort_.counted_to_ = Clock::now(); }
    ~Running() { effort_.count(); }

   private:
    Effort& effort_;
  };

  // While it lives, `spent` throws Exhausted once so much more work is done.
  class Allowance {
   public:
    Allowance(Effort& effort, double work) : effort_(effort) { effort_.last_work_ = effort_.work + work; }
    ~Allowance() { effort_.last_work_ = INFINITY; }

   private:
    Effort& effort_;
  };

  double seconds() const { return seconds_; }
  void stop() { stopped_ = true; }

  // Throws Interrupted.
  bool spent() {
    if (work > last_work_) throw Exhausted{};
    count();
    if (interrupted && seconds_ > next_poll_) {
      next_poll_ = seconds_ + 0.02;
      if (interrupted()) throw Interrupted{};
    }
    return stopped_ || seconds_ > budget;
  }

 private:
  void count() {
    const Clock::time_point now = Clock::now();
    seconds_ = seconds_ + std::chrono::duration<double>(now - counted_to_).count();
    counted_to_ = now;
  }

  Clock::time_point counted_to_;
  std::atomic<double> seconds_ = 0;
  std::atomic<bool> stopped_ = false;
  double next_poll_ = 0;
  double last_work_ = INFINITY;
};

}  // namespace pysuper
