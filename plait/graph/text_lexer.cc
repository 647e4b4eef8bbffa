#include "plait/graph/text_lexer.h"

#include <algorithm>
#include <charconv>
#include <iomanip>
#include <utility>

namespace plait::text {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
bool is_word_part(char c) { return is_letter(c) || is_digit(c); }
bool is_dotted_part(char c) { return is_word_part(c) || c == '.'; }
bool is_line_break(char c) { return c == '\n' || c == '\r'; }
bool continues_character(char c) { return (c & 0xC0) == 0x80; }

// A stray character may be invisible, or look like a valid one, so its code is given too.
std::string describe_character(std::string_view character) {
  const auto first = static_cast<unsigned char>(character[0]);
  if (first > ' ' && first < 0x7F) return cat("'", character, "'");
  if (character.size() == 1) return cat("the byte ", quote(character));
  uint32_t code = first & (0x7F >> character.size());
  for (const char c : character.substr(1)) code = code << 6 | (c & 0x3F);
  return cat(quote(character), " (U+", std::hex, std::uppercase, std::setfill('0'), std::setw(4),
             code, ")");
}

std::string describe(const Token& token) {
  if (token.kind == Token::Kind::kEnd) return "the end of the text";
  if (token.kind == Token::Kind::kInvalid) return describe_character(token.text);
  return cat("'", abbreviate(token.text), "'");
}

}  // namespace

std::string abbreviate(std::string_view text) {
  constexpr size_t kLongest = 80;
  // `quote` makes any bytes safe to print, but here quotes and backslashes are to stand as written.
  const std::string quoted = quote(text.substr(0, kLongest));
  std::string result;
  for (size_t i = 1; i + 1 < quoted.size(); ++i) {
    if (quoted[i] == '\\' && quoted[i + 1] != 'x') ++i;
    result += quoted[i];
  }
  return text.size() > kLongest ? result + "..." : result;
}

Lexer::Lexer(std::string_view text, std::string_view source) : text_(text), source_(source) {
  if (text_.starts_with(kByteOrderMark)) text_.remove_prefix(kByteOrderMark.size());
  first_ = scan();
  second_ = scan();
}

Token Lexer::take() { return std::exchange(first_, std::exchange(second_, scan())); }

bool Lexer::accept(std::string_view spelling) {
  if (!first_.is(spelling)) return false;
  take();
  return true;
}

void Lexer::expect(std::string_view spelling, std::string_view purpose) {
  if (!accept(spelling)) fail_expected(cat("'", spelling, "' ", purpose));
}

Token Lexer::expect(Token::Kind kind, std::string_view description) {
  if (first_.kind != kind) fail_expected(description);
  return take();
}

std::string Lexer::name(std::string_view description) {
  if (first_.kind == Token::Kind::kString) return unquote(take().text);
  return std::string(expect(Token::Kind::kWord, description).text);
}

std::string Lexer::unquote(std::string_view quoted) const {
  std::string_view rest = quoted.substr(1, quoted.size() - 2);
  std::string result;
  for (size_t plain; (plain = rest.find('\\')) != std::string_view::npos;) {
    result += rest.substr(0, plain);
    rest.remove_prefix(plain);
    uint8_t byte = 0;
    if (rest[1] == '\\' || rest[1] == '"') {
      result += rest[1];
      rest.remove_prefix(2);
    } else if (rest[1] == 'x' && rest.size() >= 4 &&
               std::from_chars(rest.data() + 2, rest.data() + 4, byte, 16).ptr == rest.data() + 4) {
      result += static_cast<char>(byte);
      rest.remove_prefix(4);
    } else {
      plait::fail(ErrorKind::kValue, location(rest.data()),
                  R"(: expected one of the escapes \\, \" and \xHH, got ')",
                  abbreviate(rest.substr(0, rest[1] == 'x' ? 4 : 2)), "'");
    }
  }
  return result += rest;
}

void Lexer::fail_expected(std::string_view description) const {
  fail(first_, ErrorKind::kValue, "expected ", description, ", got ", describe(first_));
}

std::string Lexer::location(const char* place) const {
  int64_t line = 1;
  int64_t column = 1;
  for (size_t i = 0; text_.data() + i != place; ++i) {
    if (!is_line_break(text_[i])) {
      column += !continues_character(text_[i]);
    } else if (!text_.substr(i).starts_with("\r\n")) {
      ++line;
      column = 1;
    }
  }
  return cat(source_, ":", line, ":", column);
}

char Lexer::ahead(size_t distance) const {
  return position_ + distance < text_.size() ? text_[position_ + distance] : '\0';
}

void Lexer::skip_while(bool (*belongs)(char)) {
  while (position_ < text_.size() && belongs(text_[position_])) ++position_;
}

void Lexer::skip_blanks() {
  while (true) {
    const char c = ahead();
    if (c == '#') {
      skip_while([](char next) { return !is_line_break(next); });
    } else if (c == ' ' || c == '\t' || is_line_break(c)) {
      line_ += c == '\n' || (c == '\r' && ahead(1) != '\n');
      ++position_;
    } else {
      return;
    }
  }
}

// Letters are taken too, so that `2n` and `1.0f` are each one malformed number.
void Lexer::skip_number() {
  skip_while(is_dotted_part);
  const char last = text_[position_ - 1];
  if ((last == 'e' || last == 'E') && (ahead() == '-' || ahead() == '+')) {
    ++position_;
    skip_while(is_dotted_part);
  }
}

void Lexer::skip_string() {
  const size_t start = position_++;
  for (bool escaped = false; position_ < text_.size() && !is_line_break(text_[position_]);) {
    const char c = text_[position_++];
    if (c == '"' && !escaped) return;
    escaped = c == '\\' && !escaped;
  }
  plait::fail(ErrorKind::kValue, location(text_.data() + start),
              ": expected a closing quote for this string, got the end of the ",
              position_ < text_.size() ? "line" : "text");
}

// `%` is the remainder in `n % 2` and `n%2`, and starts a label in `n %x`.
bool Lexer::is_at_label() const {
  const char before = position_ == 0 ? ' ' : text_[position_ - 1];
  return ahead() == '%' && (is_word_part(ahead(1)) || ahead(1) == '"') && !is_word_part(before) &&
         before != ')' && before != '"';
}

Token Lexer::scan() {
  skip_blanks();
  const size_t start = position_;
  const Token::Kind kind = scan_token();
  return {kind, text_.substr(start, position_ - start), line_};
}

Token::Kind Lexer::scan_token() {
  if (position_ == text_.size()) return Token::Kind::kEnd;
  const char c = ahead();
  if (is_letter(c)) {
    skip_while(is_word_part);
    return Token::Kind::kWord;
  }
  if (is_digit(c) || (c == '.' && is_digit(ahead(1)))) {
    skip_number();
    return Token::Kind::kNumber;
  }
  if (c == '"') {
    skip_string();
    return Token::Kind::kString;
  }
  if (is_at_label()) {
    ++position_;
    ahead() == '"' ? skip_string() : skip_while(is_dotted_part);
    if (ahead() == '~' && is_digit(ahead(1))) {
      ++position_;
      skip_while(is_digit);
    }
    return Token::Kind::kLabel;
  }
  for (const std::string_view symbol : {"//", "..."}) {
    if (text_.substr(position_).starts_with(symbol)) {
      position_ += symbol.size();
      return Token::Kind::kSymbol;
    }
  }
  ++position_;
  if (std::string_view("()[]{},:=+-*%@").find(c) != std::string_view::npos) {
    return Token::Kind::kSymbol;
  }
  if ((c & 0xC0) == 0xC0) {
    for (int more = 0; more < 3 && continues_character(ahead()); ++more) ++position_;
  }
  return Token::Kind::kInvalid;
}

}  // namespace plait::text
