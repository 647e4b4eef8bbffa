#include "plait/formats/json_reader.h"

#include <algorithm>
#include <charconv>

#include "plait/core/error.h"

namespace plait {
namespace {

void append_utf8(std::string& out, uint32_t code) {
  const int trailing = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  const uint32_t mark = trailing == 0 ? 0 : 0xFF80U >> trailing;
  out += static_cast<char>(mark | code >> 6 * trailing);
  for (int i = trailing - 1; i >= 0; --i) out += static_cast<char>(0x80 | (code >> 6 * i & 0x3F));
}

}  // namespace

void JsonReader::read_object(const std::function<void(const std::string& key)>& member) {
  read_list('{', '}', [&] {
    const std::string key = read_string();
    expect(':');
    member(key);
  });
}

void JsonReader::read_array(const std::function<void()>& item) { read_list('[', ']', item); }

std::string JsonReader::read_string() {
  expect('"');
  std::string result;
  while (position_ < text_.size()) {
    const char next = text_[position_++];
    if (next == '"') return result;
    next == '\\' ? read_escape(result) : result.push_back(next);
  }
  fail_expected("the end of a string");
}

int64_t JsonReader::read_count() {
  int64_t count = 0;
  const bool is_negative = peek() == '-';
  const auto [end, error] =
      std::from_chars(text_.data() + position_, text_.data() + text_.size(), count);
  if (is_negative || error != std::errc()) fail_expected("a whole number from 0 to 2^63 - 1");
  position_ = end - text_.data();
  return count;
}

void JsonReader::skip_value(int depth) {
  constexpr int kDeepest = 128;
  if (depth > kDeepest) fail_expected("less nesting");
  const char first = peek();
  if (first == '{') return read_object([&](const std::string& /*key*/) { skip_value(depth + 1); });
  if (first == '[') return read_array([&] { skip_value(depth + 1); });
  if (first == '"') return static_cast<void>(read_string());
  const size_t end = text_.find_first_not_of("0123456789+-.Eaeflnrstu", position_);
  if (end == position_) fail_expected("a value");
  position_ = std::min(end, text_.size());
}

void JsonReader::expect_end() {
  peek();
  if (position_ < text_.size()) fail_expected("its end");
}

char JsonReader::peek() {
  position_ = std::min(text_.find_first_not_of(" \t\r\n", position_), text_.size());
  return position_ < text_.size() ? text_[position_] : '\0';
}

bool JsonReader::accept(char symbol) {
  if (peek() != symbol) return false;
  ++position_;
  return true;
}

void JsonReader::expect(char symbol) {
  if (!accept(symbol)) fail_expected(cat('\'', symbol, '\''));
}

void JsonReader::read_list(char open, char close, const std::function<void()>& item) {
  expect(open);
  if (accept(close)) return;
  do {
    item();
  } while (accept(','));
  if (!accept(close)) fail_expected(cat("',' or '", close, '\''));
}

void JsonReader::read_escape(std::string& out) {
  constexpr std::string_view kLetters = "\"\\/bfnrt", kMeanings = "\"\\/\b\f\n\r\t";
  const char letter = position_ < text_.size() ? text_[position_] : '\0';
  if (letter != 'u' && kLetters.find(letter) == kLetters.npos) fail_expected("an escape");
  ++position_;
  if (letter != 'u') return out.push_back(kMeanings[kLetters.find(letter)]);

  constexpr uint32_t kHigh = 0xD800, kLow = 0xDC00, kSurrogateMask = 0xFC00;
  uint32_t code = read_code_unit();
  if ((code & kSurrogateMask) == kHigh && text_.substr(position_).starts_with("\\u")) {
    position_ += 2;
    const uint32_t low = read_code_unit();
    if ((low & kSurrogateMask) == kLow) code = 0x10000 + ((code - kHigh) << 10) + (low - kLow);
  }
  if (code >= kHigh && code < 0xE000) fail_expected("a pair of surrogates");
  append_utf8(out, code);
}

uint32_t JsonReader::read_code_unit() {
  const std::string_view digits = text_.substr(position_, 4);
  uint32_t unit = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), unit, 16).ptr - digits.data() !=
      4)
    fail_expected("four hexadecimal digits");
  position_ += digits.size();
  return unit;
}

void JsonReader::fail_expected(std::string_view expected) const {
  const std::string_view rest = text_.substr(position_, 24);
  fail(ErrorKind::kValue, what_, " is damaged: expected ", expected, " at its byte ", position_,
       ", got ", rest.empty() ? "its end" : quote(rest));
}

}  // namespace plait
