#include "plait/graph/lang/messages.h"

#include <algorithm>
#include <bit>
#include <cstdio>
#include <optional>
#include <utility>

#include "plait/core/error.h"

namespace plait::lang {
namespace {

// [flags][width][.precision][conversion]. What printf sees is rebuilt from these.
struct Format {
  std::string flags;
  int width = 0;
  int precision = -1;
  char conversion = '\0';
};

bool is_one_of(char c, std::string_view set) { return set.find(c) != std::string_view::npos; }

// Three digits at most, which bounds what one field can print.
int take_number(std::string_view& text) {
  int number = 0;
  for (int i = 0; i < 3 && !text.empty() && is_one_of(text.front(), "0123456789"); ++i) {
    number = number * 10 + (text.front() - '0');
    text.remove_prefix(1);
  }
  return number;
}

std::optional<Format> parse_format(std::string_view text, DType dtype) {
  Format format;
  for (; !text.empty() && is_one_of(text.front(), "-+ #0"); text.remove_prefix(1)) {
    if (!is_one_of(text.front(), format.flags)) format.flags += text.front();
  }
  format.width = take_number(text);
  if (text.starts_with('.')) {
    text.remove_prefix(1);
    format.precision = take_number(text);
  } else if (dtype == DType::kFloat64) {
    format.precision = 12;
  }
  if (text.empty()) text = dtype.is_float() ? "f" : "d";
  if (text.size() > 1 || !is_one_of(text[0], dtype.is_float() ? "fFeEgGaA" : "diuoxX"))
    return std::nullopt;
  format.conversion = text[0];
  // C leaves `#` undefined for decimal integers.
  if (is_one_of(format.conversion, "diu")) std::erase(format.flags, '#');
  return format;
}

template <typename T>
std::string print_number(const Format& format, std::string_view conversion, T value) {
  const std::string pattern = ("%" + format.flags + "*.*").append(conversion);
  const auto print = [&](char* to, size_t size) {
    return std::snprintf(to, size, pattern.c_str(), format.width, format.precision, value);
  };
  std::string text(std::max(print(nullptr, 0), 0), '\0');
  print(text.data(), text.size() + 1);
  return text;
}

std::string print_field(const Site::Field& field, uint64_t word) {
  const DType dtype = field.dtype;
  const std::optional<Format> format = parse_format(field.format, dtype);
  PLAIT_CHECK(format.has_value());
  const char conversion = format->conversion;
  if (dtype.is_float()) return print_number(*format, {&conversion, 1}, std::bit_cast<double>(word));
  // NOLINTBEGIN(google-runtime-int): these are printf's types.
  const bool decimal = conversion == 'd' || conversion == 'i';
  if (decimal && dtype != DType::kUInt64)
    return print_number(*format, "lld", static_cast<long long>(word));
  // As in C, a narrow integer is first an `int`.
  if (dtype.bits() < 64) word = static_cast<uint32_t>(word);
  return print_number(*format, std::string("ll") + (decimal ? 'u' : conversion),
                      static_cast<unsigned long long>(word));
  // NOLINTEND(google-runtime-int)
}

std::string fill_in(const Site& site, std::span<const uint64_t> words) {
  PLAIT_CHECK(words.size() == site.fields.size());
  std::string text = site.text;
  for (size_t i = 0; i < words.size(); ++i)
    text.append(print_field(site.fields[i], words[i])).append(site.fields[i].after);
  return text;
}

std::string tuple(const Ints& items) {
  return cat("(", join(items), items.size() == 1 ? ",)" : ")");
}

std::string describe_access(const Code& code, std::span<const uint64_t> words) {
  PLAIT_CHECK(!words.empty() && words[0] < code.arrays.size());
  const Array& array = code.arrays[words[0]];
  const size_t rank = array.extents.size();
  PLAIT_CHECK(words.size() == 1 + 2 * rank);
  Ints index, extents;
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t first = axis < array.first_index.size() ? array.first_index[axis] : 0;
    index.push_back(static_cast<int64_t>(words[1 + axis] + static_cast<uint64_t>(first)));
    extents.push_back(static_cast<int64_t>(words[1 + rank + axis]));
  }
  const bool shifted = std::ranges::any_of(array.first_index, [](int64_t i) { return i != 0; });
  return cat("Out of bound access: index ", rank == 1 ? join(index) : tuple(index), " of ",
             array.name, ", whose shape is ", tuple(extents),
             shifted ? cat(" and offset is ", tuple(array.first_index)) : "");
}

}  // namespace

bool is_valid_format(std::string_view format, DType dtype) {
  return parse_format(format, dtype).has_value();
}

std::string heading(const Code& code, std::string_view origin) {
  return cat(origin, origin.empty() ? "" : ": ", "kernel ", code.name, ": ");
}

std::string word_report(const Code& code, int site, std::span<const uint64_t> words) {
  PLAIT_CHECK(site >= 0 && std::cmp_less(site, code.sites.size()));
  const Site& said = code.sites[site];
  if (said.kind == Site::Kind::kPrint) return fill_in(said, words);
  const std::string start = heading(code, said.origin);
  if (said.kind == Site::Kind::kAccess) return start + describe_access(code, words);
  if (said.kind != Site::Kind::kCall) return start + fill_in(said, words);
  return start + "the stack is used up: calls nest too deeply";
}

}  // namespace plait::lang
