#include "plait/core/strings.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <numeric>

namespace plait {
namespace {

// The length of the well-formed multi-byte UTF-8 sequence that `text` starts with, or 0.
size_t utf8_length(std::string_view text) {
  const auto byte = [&](size_t i) { return static_cast<unsigned char>(text[i]); };
  const size_t length = byte(0) >= 0xF0 ? 4 : byte(0) >= 0xE0 ? 3 : 2;
  if (byte(0) < 0xC2 || byte(0) > 0xF4 || text.size() < length) return 0;
  uint32_t code = byte(0) & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xC0) != 0x80) return 0;
    code = code << 6 | (byte(i) & 0x3FU);
  }
  constexpr std::array<uint32_t, 5> kLeast = {0, 0, 0xA0, 0x800, 0x10000};  // 0x80 up are controls.
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code >= kLeast[length] && code <= 0x10FFFF && !surrogate ? length : 0;
}

char lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

// Edits, ignoring case.
size_t distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char from : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replace = diagonal + (lower(from) == lower(b[j - 1]) ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replace, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string quote(std::string_view text) {
  std::string out = "\"";
  while (!text.empty()) {
    const auto byte = static_cast<unsigned char>(text.front());
    const size_t length = byte >= 0x80 ? utf8_length(text) : byte >= 0x20 && byte != 0x7F ? 1 : 0;
    if (length == 0) {
      constexpr std::string_view kDigits = "0123456789abcdef";
      out += {'\\', 'x', kDigits[byte >> 4], kDigits[byte & 15]};
    } else {
      if (byte == '"' || byte == '\\') out += '\\';
      out += text.substr(0, length);
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return out + '"';
}

bool is_identifier(std::string_view text) {
  const auto letter = [](char c) { return c == '_' || (lower(c) >= 'a' && lower(c) <= 'z'); };
  return !text.empty() && letter(text.front()) &&
         std::ranges::all_of(text, [&](char c) { return letter(c) || (c >= '0' && c <= '9'); });
}

std::string format_bytes(int64_t bytes) {
  if (bytes < 1024) return cat(bytes, bytes == 1 ? " byte" : " bytes");
  auto amount = static_cast<double>(bytes);
  for (const char* unit : {" KiB", " MiB", " GiB", " TiB", " PiB"}) {
    amount /= 1024;
    if (amount >= 1024) continue;
    const auto tenths = static_cast<int64_t>(amount * 10 + 0.5);  // NOLINT: never negative.
    return tenths % 10 == 0 ? cat(tenths / 10, unit) : cat(tenths / 10, '.', tenths % 10, unit);
  }
  return cat(bytes, " bytes");
}

std::string suggestion(std::string_view name, const std::vector<std::string>& candidates) {
  constexpr size_t kLongest = 200;
  const std::string* best = nullptr;
  size_t least = std::max<size_t>(2, name.size() / 3) + 1;
  for (const std::string& candidate : candidates) {
    if (std::max(name.size(), candidate.size()) > kLongest) continue;
    const size_t edits = distance(name, candidate);
    if (edits < least && edits < std::max(name.size(), candidate.size())) {
      least = edits;
      best = &candidate;
    }
  }
  return best == nullptr ? "" : cat(" (did you mean ", quote(*best), "?)");
}

}  // namespace plait
