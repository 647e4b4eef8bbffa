#include "plait/graph/text_literals.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <iterator>
#include <optional>
#include <utility>
#include <vector>

#include "plait/graph/text.h"

namespace plait {
namespace text {
namespace {

// Of one dimension. They bound the parser's stack, and the time that simplifying takes.
constexpr int kMaxDepth = 1000;
constexpr int kMaxOperands = 20'000;

// `std::errc{}` only if all of `text` is the number.
template <typename T>
std::errc convert(std::string_view text, T& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return end == text.data() + text.size() ? error : std::errc::invalid_argument;
}

bool is_in_range(double value, DType dtype) {
  const auto stored = Scalar(value).cast(dtype).as<double>();
  if (dtype.is_fixed()) return std::fabs(stored - value) <= dtype.step();
  if (dtype.is_packed() && dtype.format().specials == FloatFormat::Specials::kNone)
    return std::fabs(value) <= Scalar::highest(dtype).as<double>();
  if (value < 0 && !dtype.has_sign()) return false;
  return std::isinf(stored) == std::isinf(value) && std::isnan(stored) == std::isnan(value);
}

// These read the token after the sign, and give nothing for a number outside the dtype's range.

std::optional<Scalar> peek_float(const Lexer& lexer, DType dtype, bool negative) {
  const std::string_view text = lexer.peek().text;
  double value = 0;
  const std::errc error = convert(text, value);
  if (error == std::errc::invalid_argument) lexer.fail_expected("a number");
  // Rounding to a double first would round a few numbers to the wrong float.
  if (float single = 0; dtype == DType::kFloat32 && convert(text, single) == std::errc{}) {
    value = single;
  }
  const Scalar result = negative ? -value : value;
  if (error != std::errc{} || !is_in_range(result.as<double>(), dtype)) return std::nullopt;
  return result;
}

std::optional<Scalar> peek_integer(const Lexer& lexer, DType dtype, bool negative) {
  uint64_t magnitude = 0;
  const std::errc error = convert(lexer.peek().text, magnitude);
  if (error == std::errc::invalid_argument) lexer.fail_expected("an integer");
  if (error != std::errc{} || (negative && magnitude > uint64_t{1} << 63)) return std::nullopt;
  const Scalar result = negative ? Scalar(static_cast<int64_t>(-magnitude)) : Scalar(magnitude);
  if (!result.fits(dtype)) return std::nullopt;
  return result;
}

bool read_bool(Lexer& lexer) {
  if (lexer.accept("true") || lexer.accept("1")) return true;
  if (lexer.accept("false") || lexer.accept("0")) return false;
  lexer.fail_expected("true or false");
}

// Recursive descent, with Python's precedence.
class DimReader {
 public:
  explicit DimReader(Lexer& lexer) : lexer_(lexer) {}

  Dim sum(int depth = 0) {
    Dim first = product(depth);
    if (!is_at_sign()) return first;
    // Adding one by one would sort the terms again for each.
    const Token start = lexer_.peek();
    std::vector<Term> terms = first.terms();
    while (is_at_sign()) {
      const Token sign = lexer_.take();
      const Dim next = product(depth);
      const Dim signed_next = lexer_.at(sign, [&] { return sign.is("-") ? -next : next; });
      std::ranges::move(signed_next.terms(), std::back_inserter(terms));
    }
    return lexer_.at(start, [&] { return Dim::from_terms(std::move(terms)); });
  }

 private:
  bool is_at_sign() const { return lexer_.peek().is("+") || lexer_.peek().is("-"); }

  Dim product(int depth) {
    Dim left = operand(depth);
    while (lexer_.peek().is("*") || lexer_.peek().is("//") || lexer_.peek().is("%")) {
      const Token op = lexer_.take();
      const Dim right = operand(depth);
      left = lexer_.at(op, [&] {
        if (op.is("*")) return left * right;
        return op.is("//") ? left / right : left % right;
      });
    }
    return left;
  }

  Dim operand(int depth) {
    const Token first = lexer_.peek();
    if (depth > kMaxDepth || ++operands_ > kMaxOperands) {
      lexer_.fail(first, ErrorKind::kValue, "the dimension is too complex: expected at most ",
                  kMaxDepth, " levels of nesting and ", kMaxOperands, " operands");
    }
    // The least integer has no positive twin, so a sign is read with its digits.
    if ((first.is("-") ? lexer_.peek_second() : first).kind == Token::Kind::kNumber) {
      return read_number(lexer_, DType::kInt64).as<int64_t>();
    }
    if (lexer_.accept("-")) {
      const Dim negated = operand(depth + 1);
      return lexer_.at(first, [&] { return -negated; });
    }
    if (lexer_.accept("(")) {
      Dim inner = sum(depth + 1);
      lexer_.expect(")", "to close the parenthesis");
      return inner;
    }
    if (first.kind == Token::Kind::kWord && lexer_.peek_second().is("(")) return call(depth + 1);
    const std::string name = lexer_.name("a dimension");
    return lexer_.at(first, [&] { return Dim(name); });
  }

  Dim call(int depth) {
    const Token function = lexer_.peek();
    if (!lexer_.accept("min") && !lexer_.accept("max") && !lexer_.accept("broadcast")) {
      lexer_.fail_expected("one of the functions min, max and broadcast");
    }
    lexer_.take();
    const Dim left = sum(depth);
    lexer_.expect(",", "between the two arguments");
    const Dim right = sum(depth);
    lexer_.expect(")", "after the two arguments");
    return lexer_.at(function, [&] {
      if (function.is("broadcast")) return broadcast(left, right);
      return function.is("min") ? min(left, right) : max(left, right);
    });
  }

  Lexer& lexer_;
  int operands_ = 0;
};

Shape read_shape(Lexer& lexer) {
  Shape shape;
  lexer.list("[", "]", "a list of dimensions", [&] { shape.push_back(read_dim(lexer)); });
  return shape;
}

Ints read_ints(Lexer& lexer) {
  Ints ints;
  lexer.list("[", "]", "a list of integers",
             [&] { ints.push_back(read_number(lexer, DType::kInt64).as<int64_t>()); });
  return ints;
}

}  // namespace

std::string spell(std::string_view name) {
  return is_identifier(name) ? std::string(name) : quote(name);
}

std::string Tag::key() const {
  return suffix == 1 ? spell(name) : spell(name) + '~' + std::to_string(suffix);
}

Tag read_tag(Lexer& lexer, std::string_view description) {
  Tag tag{lexer.peek(), lexer.name(description)};
  if (lexer.accept("~")) tag.suffix = read_number(lexer, DType::kUInt64).as<uint64_t>();
  return tag;
}

std::string TagMaker::make(const std::string& name) { return Tag{{}, name, ++uses_[name]}.key(); }

Scalar read_number(Lexer& lexer, DType dtype) {
  if (dtype.is_bool()) return read_bool(lexer);
  const Token first = lexer.peek();
  const bool negative = lexer.accept("-");
  if (!negative) lexer.accept("+");
  const std::optional<Scalar> value =
      dtype.is_float() ? peek_float(lexer, dtype, negative) : peek_integer(lexer, dtype, negative);
  if (!value) {
    lexer.fail(first, ErrorKind::kValue, "expected a number within the range of ", dtype, ", got ",
               negative ? "-" : "", abbreviate(lexer.peek().text));
  }
  lexer.take();
  return *value;
}

DType read_dtype(Lexer& lexer) {
  const Token first = lexer.peek();
  const auto named = [&](std::string_view name) {
    return lexer.at(first, [&] { return DType::from_name(name); });
  };
  const bool is_fixed = first.text.starts_with("qfixed") || first.text.starts_with("qufixed");
  // Any `max_value` will do to check the word.
  const std::optional<DType> dtype = named(cat(first.text, is_fixed ? "(1)" : ""));
  if (!dtype) {
    lexer.fail_expected(cat("a dtype (",
                            join(DType::all(), ", ", [](DType d) { return d.short_name(); }),
                            ", or a packed one such as qi4)"));
  }
  lexer.take();
  if (!is_fixed) return *dtype;
  lexer.expect("(", "and the max_value of a fixed-point dtype");
  const auto max_value = read_number(lexer, DType::kFloat64).as<double>();
  lexer.expect(")", "after the max_value");
  return lexer.at(first, [&] { return qfixed(dtype->bits(), max_value, dtype->has_sign()); });
}

Dim read_dim(Lexer& lexer) { return DimReader(lexer).sum(); }

TensorType read_type(Lexer& lexer) { return {read_dtype(lexer), read_shape(lexer)}; }

Attribute read_attribute(Lexer& lexer, AttributeKind kind) {
  switch (kind) {
    case AttributeKind::kBool:
      return read_bool(lexer);
    case AttributeKind::kInt:
      return read_number(lexer, DType::kInt64).as<int64_t>();
    case AttributeKind::kFloat:
      return read_number(lexer, DType::kFloat64).as<double>();
    case AttributeKind::kString:
      return lexer.name("a string");
    case AttributeKind::kDType:
      return read_dtype(lexer);
    case AttributeKind::kDim:
      return read_dim(lexer);
    case AttributeKind::kInts:
      return read_ints(lexer);
    case AttributeKind::kShape:
      return read_shape(lexer);
    case AttributeKind::kBody:
    case AttributeKind::kCode:
      break;
  }
  fail_check(__FILE__, __LINE__, "a kind that has literals");
}

}  // namespace text

Dim parse_dim(std::string_view text) {
  text::Lexer lexer(text, "<dimension>");
  Dim dim = text::read_dim(lexer);
  lexer.expect(text::Token::Kind::kEnd, "an operator or the end of the dimension");
  return dim;
}

}  // namespace plait
