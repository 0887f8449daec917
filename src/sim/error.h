// What the executor throws: a defect of the running kernel, or input that it cannot run.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace pysuper::sim {

enum class Defect { none, race, async_hazard, out_of_bounds, misaligned, uninitialized, deadlock };

struct Error : std::runtime_error {
  explicit Error(const std::string& message, Defect defect = Defect::none, std::uint32_t line = 0)
      : std::runtime_error(message), defect(defect), line(line) {}
  Defect defect;
  std::uint32_t line;  // of the PTX, or 0
};

// A piece of a message. Formatting stays out of line, so a check costs its caller little code.
struct Piece {
  Piece(const char* text) : text(text) {}
  Piece(std::string_view text) : text(text) {}
  Piece(const std::string& text) : text(text) {}
  template <std::integral T>
  Piece(T number) : number(static_cast<std::int64_t>(number)), base(10) {}

  std::string_view text;
  std::int64_t number = 0;
  int base = 0;
};
using Message = std::initializer_list<Piece>;

inline Piece hex(std::uint64_t number) {
  Piece piece(number);
  piece.base = 16;
  return piece;
}

std::string join(Message message);
std::string_view name_of(Defect defect);
[[noreturn]] void fail(Message message);
[[noreturn]] void fail_at(std::uint32_t line, Message message);

}  // namespace pysuper::sim
