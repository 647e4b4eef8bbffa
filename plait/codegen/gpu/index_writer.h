// Writes `Dim`s as integer arithmetic.
//
// A GPU counts in 32 bits far faster than in 64. Sums and products may wrap on the way to a result
// that fits, so only that result and the operands of quotients and extremes need bounds. What holds
// sizes alone is left to the host, and so is the reciprocal of such a divisor.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "plait/codegen/gpu/dialect.h"
#include "plait/codegen/gpu/ranges.h"

namespace plait::codegen::gpu {

// Lines of code, in nested blocks.
class SourceLines {
 public:
  void add(std::string_view line);
  void open(std::string_view head);
  void close(std::string_view tail = "");
  std::string new_name(char prefix) { return prefix + std::to_string(names_++); }
  const std::string& text() const { return text_; }

 private:
  std::string text_;
  size_t depth_ = 1;
  int names_ = 0;
};

class IndexWriter {
 public:
  // A name or a literal.
  struct Integer {
    std::string text;
    bool wide = false;
  };

  IndexWriter(const loops::Kernel& kernel, std::span<const int64_t> sizes, Dialect& dialect,
              Shader& shader, SourceLines& lines);

  const Ranges& ranges() const { return ranges_; }
  bool is_wide(const Dim& dim) const { return !ranges_.of(dim).fits(32); }

  // These may add lines. If not `wide`, the second gives only the low 32 bits.
  Integer exact(const Dim& dim) { return write(dim, is_wide(dim)); }
  Integer write(const Dim& dim, bool wide);
  std::string as(const Integer& value, bool wide);
  Integer name(const std::string& expression, bool wide);
  std::string type(bool wide) { return dialect_.type(dtype(wide)); }

  void define(const Dim& variable, Integer value);
  // What is written between these two is forgotten afterwards.
  void enter() { scopes_.emplace_back(); }
  void leave() { scopes_.pop_back(); }

 private:
  struct Scope {
    std::unordered_map<std::string, Integer> variables;
    std::array<std::unordered_map<Dim, Integer>, 2> known;  // By `wide`.
  };

  static DType dtype(bool wide) { return wide ? DType::kInt64 : DType::kInt32; }
  std::string literal(int64_t value, bool wide) {
    return dialect_.literal(Scalar(value).cast(dtype(wide)), dtype(wide));
  }
  std::string as_unsigned(const std::string& value, bool wide);
  std::string as_signed(const std::string& value, bool wide);

  bool suits_host(const Dim& dim) const;
  bool may_overflow(const std::vector<Term>& terms, bool wide) const;
  Integer parameter(const Dim& value, Parameter::Kind kind);
  Integer write_anew(const Dim& dim, bool wide);
  Integer write_atom(const Atom& atom);
  Integer quotient(const Dim& dividend, const Dim& divisor);
  // `divisor` is what `b` holds, if that is a `Dim`.
  std::string quotient_of_naturals(const std::string& a, const std::string& b,
                                   const std::optional<Dim>& divisor, bool wide);

  Ranges ranges_;
  std::vector<Dim> symbols_;
  Dialect& dialect_;
  Shader& shader_;
  SourceLines& lines_;
  std::vector<std::pair<Dim, Parameter::Kind>> parameters_;
  std::vector<Scope> scopes_;
};

}  // namespace plait::codegen::gpu
