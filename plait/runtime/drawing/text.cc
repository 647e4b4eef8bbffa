#include "plait/runtime/drawing/text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

namespace plait::drawing {
namespace {

struct Character {
  uint32_t code;  // Or the byte, if that starts no well-formed sequence.
  size_t length;
  bool well_formed;
};

Character first_character(std::string_view text) {
  const auto byte = [&](size_t i) -> uint32_t { return static_cast<unsigned char>(text[i]); };
  const Character lone{byte(0), 1, byte(0) < 0x80};
  const size_t length = byte(0) >= 0xF0 ? 4 : byte(0) >= 0xE0 ? 3 : 2;
  if (byte(0) < 0xC2 || byte(0) > 0xF4 || text.size() < length) return lone;
  uint32_t code = byte(0) & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xC0) != 0x80) return lone;
    code = code << 6 | (byte(i) & 0x3FU);
  }
  constexpr std::array<uint32_t, 5> kLeast = {0, 0, 0x80, 0x800, 0x10000};
  if (code < kLeast[length] || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) return lone;
  return {code, length, true};
}

bool is_hidden(uint32_t code) {
  const auto within = [code](uint32_t low, uint32_t high) { return code >= low && code <= high; };
  return code < 0x20 || within(0x7F, 0x9F) || code == 0x61C || within(0x200B, 0x200F) ||
         within(0x2028, 0x202E) || within(0x2066, 0x2069) || code == 0xFEFF ||
         within(0xFFFE, 0xFFFF);
}

// Past the alphabets a glyph may come from another font, except for punctuation and arrows.
int width_of(uint32_t code) {
  if (code < 0x530 || (code >= 0x2010 && code < 0x2200)) return 1;
  return code > 0xFFFF ? 3 : 2;
}

void append_hex(std::string& out, uint32_t code) {
  out += code < 0x100 ? "\\x" : "\\u";
  for (int shift = code < 0x100 ? 4 : 12; shift >= 0; shift -= 4)
    out += "0123456789abcdef"[(code >> shift) & 15];
}

// The bytes at the start of `text` that hold its first `count` columns, or just fewer.
size_t bytes_within(std::string_view text, int count) {
  size_t end = 0;
  while (end < text.size()) {
    const Character next = first_character(text.substr(end));
    count -= width_of(next.code);
    if (count < 0) break;
    end += next.length;
  }
  return end;
}

}  // namespace

std::string legible(std::string_view text, int most) {
  std::string out;
  while (!text.empty()) {
    const Character next = first_character(text);
    if (next.well_formed && !is_hidden(next.code)) {
      out += text.substr(0, next.length);
    } else {
      append_hex(out, next.code);
    }
    text.remove_prefix(next.length);
  }
  const int width = columns(out);
  if (width <= most) return out;
  // Long names tend to differ at their ends.
  const int head = most / 3, tail = most - head - 1;
  size_t from = bytes_within(out, width - tail);
  if (columns(out.substr(from)) > tail) from += first_character(out.substr(from)).length;
  return out.substr(0, bytes_within(out, head)) + "…" + out.substr(from);
}

int columns(std::string_view text) {
  int width = 0;
  while (!text.empty()) {
    const Character next = first_character(text);
    width += width_of(next.code);
    text.remove_prefix(next.length);
  }
  return width;
}

std::string xml_text(std::string_view text) {
  std::string out;
  for (const char c : text) {
    const char* entity = c == '&'   ? "&amp;"
                         : c == '<' ? "&lt;"
                         : c == '>' ? "&gt;"
                         : c == '"' ? "&quot;"
                                    : nullptr;
    out += entity != nullptr ? std::string_view(entity) : std::string_view(&c, 1);
  }
  return out;
}

std::string json_string(std::string_view text) {
  std::string out = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') out += '\\';
    out += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  }
  return out + '"';
}

std::string counted(int64_t count, std::string_view noun) {
  std::string out = std::to_string(count);
  for (auto end = std::ssize(out) - 3; end > 0; end -= 3) out.insert(end, 1, ',');
  append(out, " ", noun, count == 1 ? "" : "s");
  return out;
}

void append_part(std::string& out, std::string_view text) { out += text; }

void append_part(std::string& out, int number) { out += std::to_string(number); }

void append_part(std::string& out, double number) {
  std::array<char, 64> digits{};
  const double rounded = std::round(number * 100) / 100;
  out.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), rounded,
                                          std::chars_format::fixed)
                                .ptr);
}

}  // namespace plait::drawing
