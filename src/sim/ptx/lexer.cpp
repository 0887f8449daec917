#include "sim/ptx/lexer.h"

#include "sim/error.h"

namespace pysuper::sim {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$'; }

}  // namespace

Token Lexer::next() {
  const Token token = token_;
  if (token.kind == Token::Kind::end) fail_at(token.line, {"the text ends too early"});
  advance();
  return token;
}

bool Lexer::accept(std::string_view text) {
  if (token_.text != text) return false;
  advance();
  return true;
}

void Lexer::expect(std::string_view text) {
  if (!accept(text)) unexpected(join({"'", text, "'"}));
}

std::string_view Lexer::word() {
  if (token_.kind != Token::Kind::word) unexpected("a name");
  return next().text;
}

void Lexer::skip_line(u32 line) {
  while (token_.kind != Token::Kind::end && token_.line == line) advance();
}

void Lexer::unexpected(std::string_view wanted) const {
  if (token_.kind == Token::Kind::end) fail_at(token_.line, {"expected ", wanted, ", but the text ends"});
  fail_at(token_.line, {"expected ", wanted, ", not '", token_.text.substr(0, 60), "'"});
}

void Lexer::skip_blanks() {
  while (position_ < source_.size()) {
    const char c = at(position_);
    std::size_t end = position_ + 1;
    if (c == '/' && at(end) == '/') {
      end = source_.find('\n', end);
    } else if (c == '/' && at(end) == '*') {
      end = source_.find("*/", end + 1);
      if (end == source_.npos) fail_at(line_, {"a comment is not closed"});
      end += 2;
    } else if (static_cast<u8>(c) > ' ') {
      return;
    }
    for (; position_ < end && position_ < source_.size(); ++position_) line_ += at(position_) == '\n';
  }
}

void Lexer::skip_name(bool with_dots) {
  for (++position_;; ++position_) {
    const char c = at(position_);
    if (c == ':' && at(position_ + 1) == ':') {
      ++position_;
    } else if (!is_letter(c) && !is_digit(c) && !(with_dots && c == '.')) {
      return;
    }
  }
}

void Lexer::advance() {
  using enum Token::Kind;
  skip_blanks();
  const std::size_t start = position_;
  const char c = at(start);
  Token::Kind kind = symbol;
  if (start >= source_.size()) {
    kind = end;
  } else if (is_letter(c) || c == '%') {
    kind = word;
    skip_name(true);
  } else if (c == '.') {
    kind = directive;
    skip_name(false);
  } else if (is_digit(c)) {
    kind = number;
    skip_name(true);
    const bool decimal = !is_letter(at(start + 1)) || (at(start + 1) | 32) == 'e';
    const bool signed_exponent = at(position_) == '-' || at(position_) == '+';
    if (decimal && (at(position_ - 1) | 32) == 'e' && signed_exponent) skip_name(false);
  } else if (c == '"') {
    kind = string;
    const std::size_t close = source_.find('"', start + 1);
    if (close == source_.npos) fail_at(line_, {"a string is not closed"});
    position_ = close + 1;
  } else {
    ++position_;
  }
  token_ = {kind, source_.substr(start, position_ - start), line_};
}

}  // namespace pysuper::sim
