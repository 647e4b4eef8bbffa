// Small helpers for building messages and text forms.
#pragma once

#include <cstdint>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace plait {

// Streams every part into one string.
template <typename... Parts>
std::string cat(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return std::move(out).str();
}

// Streams `show(item)` for every item, with `separator` between them.
template <typename Range, typename Show>
std::string join(const Range& items, std::string_view separator, const Show& show) {
  std::ostringstream out;
  std::string_view before;
  for (const auto& item : items) {
    out << before << show(item);
    before = separator;
  }
  return std::move(out).str();
}

template <typename Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) -> const auto& { return item; });
}

// `text` in double quotes. Quotes and backslashes take a backslash; control characters, and bytes
// that are not UTF-8, become \xHH.
std::string quote(std::string_view text);

// Whether `text` is a letter or underscore, followed by letters, digits and underscores.
bool is_identifier(std::string_view text);

// "48 MiB", "12 bytes".
std::string format_bytes(int64_t bytes);

// ` (did you mean "x"?)` for the candidate nearest to `name`, or "" if none is near.
std::string suggestion(std::string_view name, const std::vector<std::string>& candidates);

}  // namespace plait
