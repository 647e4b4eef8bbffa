// The tokens of the text form, read on demand with two of lookahead. Line breaks mean nothing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "plait/core/error.h"

namespace plait::text {

struct Token {
  enum class Kind : uint8_t {
    kEnd,
    kWord,     // graph, Reshape, n
    kNumber,   // 12, 1e-05. A sign is a token of its own.
    kString,   // "a name"
    kLabel,    // %x, %7, %"a name", %x~2
    kSymbol,   // ( ) [ ] { } , : = + - * // % @ ...
    kInvalid,  // One character that starts no token. The parser says what it wanted instead.
  };

  // Whether this is the word or the symbol `spelling`.
  bool is(std::string_view spelling) const { return text == spelling; }

  Kind kind = Kind::kEnd;
  std::string_view text;  // As written, quotes included.
  int64_t line = 1;
};

class Lexer {
 public:
  // `source` names the text in errors. Both must outlive the lexer.
  Lexer(std::string_view text, std::string_view source);

  const Token& peek() const { return first_; }
  const Token& peek_second() const { return second_; }
  Token take();
  // Takes the next token if it is `spelling`.
  bool accept(std::string_view spelling);
  // These take the next token or fail. `purpose` reads like "after the operands".
  void expect(std::string_view spelling, std::string_view purpose);
  Token expect(Token::Kind kind, std::string_view description);

  // Calls `item` for each of `open item, item... close`. A comma may follow the last.
  template <typename Item>
  void list(std::string_view open, std::string_view close, std::string_view what, Item item) {
    if (!accept(open)) fail_expected(cat("'", open, "' to open ", what));
    while (!accept(close)) {
      item();
      if (!accept(",") && !peek().is(close)) fail_expected(cat("',' or '", close, "' in ", what));
    }
  }

  // A word, or the contents of a string.
  std::string name(std::string_view description);
  // The contents of `quoted`, which is part of the text, with its escapes resolved.
  std::string unquote(std::string_view quoted) const;

  std::string_view source() const { return source_; }
  // "source:line:column".
  std::string location(const Token& token) const { return location(token.text.data()); }
  template <typename... Parts>
  [[noreturn]] void fail(const Token& token, ErrorKind kind, const Parts&... parts) const {
    plait::fail(kind, location(token), ": ", parts...);
  }
  // Says that the next token is not `description`.
  [[noreturn]] void fail_expected(std::string_view description) const;

  // Runs `action`, which knows nothing of the text, and puts `token`'s location before its errors.
  template <typename Action>
  decltype(auto) at(const Token& token, Action action) const {
    try {
      return action();
    } catch (const Error& error) {
      fail(token, error.kind(), error.what());
    }
  }

 private:
  Token scan();
  Token::Kind scan_token();
  void skip_blanks();
  void skip_while(bool (*belongs)(char));
  void skip_number();
  void skip_string();
  bool is_at_label() const;
  char ahead(size_t distance = 0) const;
  std::string location(const char* place) const;

  std::string_view text_, source_;
  size_t position_ = 0;
  int64_t line_ = 1;
  Token first_, second_;
};

// For a message: `text`, cut short if it is long.
std::string abbreviate(std::string_view text);

}  // namespace plait::text
