#pragma once

#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace pysuper {

// Reaches Python as pysuper.Error.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class T>
std::ostream& operator<<(std::ostream& out, const std::vector<T>& items) {
  out << '(';
  for (size_t i = 0; i < items.size(); ++i) out << (i ? ", " : "") << items[i];
  return out << ')';
}

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(text(parts...));
}

template <class... Parts>
void require(bool holds, const Parts&... parts) {
  if (!holds) fail(parts...);
}

}  // namespace pysuper
