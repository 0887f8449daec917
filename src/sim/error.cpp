#include "sim/error.h"

#include <charconv>

namespace pysuper::sim {

std::string join(Message message) {
  std::string joined;
  for (const Piece& piece : message) {
    if (piece.base == 16) {
      char digits[16];
      const auto written = std::to_chars(digits, digits + 16, static_cast<std::uint64_t>(piece.number), 16);
      joined.append("0x").append(digits, written.ptr);
    } else if (piece.base == 10) {
      joined += std::to_string(piece.number);
    } else {
      joined += piece.text;
    }
  }
  return joined;
}

std::string_view name_of(Defect defect) {
  constexpr std::string_view kNames[] = {"",           "race",          "async_hazard", "out_of_bounds",
                                         "misaligned", "uninitialized", "deadlock"};
  return kNames[static_cast<int>(defect)];
}

void fail(Message message) { throw Error(join(message)); }

void fail_at(std::uint32_t line, Message message) {
  throw Error(join({"PTX line ", line, ": ", join(message)}), Defect::none, line);
}

}  // namespace pysuper::sim
