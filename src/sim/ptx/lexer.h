// Splits PTX into tokens. A word keeps its dots, so `ld.global.f32` and `%tid.x` are one token each.
#pragma once

#include <string_view>

#include "sim/lanes.h"

namespace pysuper::sim {

struct Token {
  enum class Kind : u8 { end, word, directive, number, string, symbol };
  Kind kind = Kind::end;
  std::string_view text;
  u32 line = 1;
};

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) { advance(); }

  const Token& peek() const { return token_; }
  Token next();
  bool accept(std::string_view text);
  void expect(std::string_view text);
  std::string_view word();
  // For the directives that end with their line instead of a semicolon.
  void skip_line(u32 line);
  [[noreturn]] void unexpected(std::string_view wanted) const;

 private:
  char at(std::size_t index) const { return index < source_.size() ? source_[index] : '\0'; }
  void skip_blanks();
  void skip_name(bool with_dots);
  void advance();

  std::string_view source_;
  std::size_t position_ = 0;
  u32 line_ = 1;
  Token token_;
};

}  // namespace pysuper::sim
