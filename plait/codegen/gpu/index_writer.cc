#include "plait/codegen/gpu/index_writer.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <ranges>

#include "plait/codegen/loop_facts.h"
#include "plait/core/error.h"
#include "plait/graph/region.h"

namespace plait::codegen::gpu {

// For x below 2^31, x / d is (x + the high half of x * m) >> s, where 2^s is the least power of two
// that is at least d, and 2^32 + m is 2^(32 + s) / d rounded up. The word has m low and s high.
int64_t Parameter::operator()(std::span<const int64_t> sizes) const {
  const int64_t given = value(sizes);
  if (kind == Kind::kValue) return given;
  // With any greater divisor, and with none, the quotient is 0.
  const uint64_t divisor = given > 0 && given <= INT32_MAX ? given : uint64_t{1} << 31;
  const int shift = std::bit_width(divisor - 1);
  const uint64_t multiplier = ((uint64_t{1} << (32 + shift)) + divisor - 1) / divisor;
  return static_cast<int64_t>(uint64_t{static_cast<uint32_t>(multiplier)} | uint64_t{1} * shift
                                                                                << 32);
}

void SourceLines::add(std::string_view line) { text_.append(2 * depth_, ' ').append(line) += '\n'; }

void SourceLines::open(std::string_view head) {
  add(cat(head, " {"));
  ++depth_;
}

void SourceLines::close(std::string_view tail) {
  --depth_;
  add(cat('}', tail));
}

IndexWriter::IndexWriter(const loops::Kernel& kernel, std::span<const int64_t> sizes,
                         Dialect& dialect, Shader& shader, SourceLines& lines)
    : ranges_(sizes), dialect_(dialect), shader_(shader), lines_(lines), scopes_(1) {
  for (int i = 0; i < kernel.size_count; ++i) symbols_.push_back(size_symbol(i));
}

std::string IndexWriter::as(const Integer& value, bool wide) {
  return value.wide == wide ? value.text
                            : dialect_.convert(value.text, dtype(value.wide), dtype(wide));
}

std::string IndexWriter::as_unsigned(const std::string& value, bool wide) {
  return dialect_.convert(value, dtype(wide), dtype(wide).code());
}

std::string IndexWriter::as_signed(const std::string& value, bool wide) {
  return dialect_.convert(value, dtype(wide).code(), dtype(wide));
}

IndexWriter::Integer IndexWriter::name(const std::string& expression, bool wide) {
  Integer named{lines_.new_name('i'), wide};
  lines_.add(cat(type(wide), ' ', named.text, " = ", expression, ';'));
  return named;
}

void IndexWriter::define(const Dim& variable, Integer value) {
  if (!variable.is_static()) scopes_.back().variables[name_of(variable)] = std::move(value);
}

// The host refuses what overflows, where a kernel's arithmetic wraps.
bool IndexWriter::suits_host(const Dim& dim) const {
  const auto may_overflow = [&](const std::shared_ptr<const Atom>& atom) {
    return !ranges_.of(atom->left).fits(63) || !ranges_.of(atom->right).fits(63);
  };
  return !has_variable(dim) && (ranges_.of(dim).fits(63) || dim.atom() != nullptr) &&
         !dim.any_atom(may_overflow);
}

// In any order of the sums and products.
bool IndexWriter::may_overflow(const std::vector<Term>& terms, bool wide) const {
  double reach = 0;
  for (const Term& term : terms) {
    double size = std::abs(static_cast<double>(term.coefficient));
    for (const auto& factor : term.factors) {
      const Range range = ranges_.of(Dim::from_atom(factor));
      size *= std::max({-range.low, range.high, 1.0});
    }
    reach += size;
  }
  return !Range{0, reach}.fits(wide ? 63 : 32);
}

IndexWriter::Integer IndexWriter::parameter(const Dim& value, Parameter::Kind kind) {
  const size_t position =
      std::ranges::find(parameters_, std::pair(value, kind)) - parameters_.begin();
  if (position == parameters_.size()) {
    parameters_.emplace_back(value, kind);
    shader_.parameters.push_back({kind, Formula(value, symbols_)});
  }
  return {Dialect::word(Shader::kFirstPlace + shader_.bindings.size() + position), true};
}

IndexWriter::Integer IndexWriter::write(const Dim& dim, bool wide) {
  if (dim.is_static()) return {literal(dim.value(), wide), wide};
  for (const Scope& scope : std::views::reverse(scopes_)) {
    if (const auto found = scope.known[wide].find(dim); found != scope.known[wide].end())
      return found->second;
  }
  Integer written = write_anew(dim, wide);
  if (written.wide != wide) written = name(as(written, wide), wide);
  return scopes_.back().known[wide][dim] = written;
}

IndexWriter::Integer IndexWriter::write_anew(const Dim& dim, bool wide) {
  if (wide && !is_wide(dim)) return write(dim, false);
  if (suits_host(dim)) return parameter(dim, Parameter::Kind::kValue);
  if (const Atom* atom = dim.atom()) return write_atom(*atom);
  std::vector<Term> terms = dim.terms();
  // In C only unsigned integers wrap, but a compiler finds neighbouring addresses only in signed
  // ones.
  const bool wraps = may_overflow(terms, wide);
  const auto operand = [&](const std::string& text) {
    return wraps ? as_unsigned(text, wide) : text;
  };
  const auto result = [&](const std::string& sum) {
    return name(wraps ? as_signed(sum, wide) : sum, wide);
  };
  // Neighbouring elements share all but this.
  if (const int64_t offset = terms.back().coefficient; terms.back().factors.empty()) {
    terms.pop_back();
    const Integer rest = write(Dim::from_terms(std::move(terms)), wide);
    return result(cat(operand(rest.text), " + ", operand(literal(offset, wide))));
  }

  // Each product of what varies, with all the sizes that multiply it.
  std::vector<std::pair<Dim, Dim>> products;
  for (const Term& term : terms) {
    Term varying{1}, fixed{term.coefficient};
    for (const auto& factor : term.factors)
      (has_variable(Dim::from_atom(factor)) ? varying : fixed).factors.push_back(factor);
    if (!ranges_.of(Dim::from_terms({fixed})).fits(56))
      std::tie(varying.factors, fixed.factors) = std::pair(term.factors, Term().factors);
    const Dim product = Dim::from_terms({varying});
    auto found = std::ranges::find(products, product, &std::pair<Dim, Dim>::first);
    if (found == products.end() || (found->second.is_static() && fixed.factors.empty()))
      found = products.emplace(products.end(), product, 0);
    found->second += Dim::from_terms({fixed});
  }
  std::vector<std::string> addends;
  for (const auto& [product, scale] : products) {
    std::vector<std::string> factors;
    const std::vector<Term> single = product.terms();
    for (const auto& factor : single.front().factors)
      factors.push_back(write(Dim::from_atom(factor), wide).text);
    if (scale != 1 || factors.empty()) {
      factors.push_back(scale.is_static() ? literal(scale.value(), wide)
                                          : as(parameter(scale, Parameter::Kind::kValue), wide));
    }
    addends.push_back(join(factors, " * ", operand));
  }
  return result(join(addends, " + "));
}

IndexWriter::Integer IndexWriter::write_atom(const Atom& atom) {
  if (atom.kind == Atom::Kind::kIndex) {
    for (const Scope& scope : std::views::reverse(scopes_)) {
      if (const auto found = scope.variables.find(atom.name); found != scope.variables.end())
        return found->second;
    }
    PLAIT_CHECK(false, "the variable ", atom.name, " is out of scope");
  }
  if (atom.kind == Atom::Kind::kDivide) return quotient(atom.left, atom.right);
  const bool wide = is_wide(atom.left) || is_wide(atom.right);
  const std::string left = write(atom.left, wide).text, right = write(atom.right, wide).text;
  if (atom.kind == Atom::Kind::kBroadcast)
    return name(cat(left, " == 1 ? ", right, " : ", left), wide);
  const auto op = atom.kind == Atom::Kind::kMin ? loops::ScalarOp::kMin : loops::ScalarOp::kMax;
  return name(cat(dialect_.function(op, dtype(wide)), '(', left, ", ", right, ')'), wide);
}

IndexWriter::Integer IndexWriter::quotient(const Dim& dividend, const Dim& divisor) {
  const bool is_natural = ranges_.is_nonnegative(divisor);
  const bool wide = is_wide(dividend) || is_wide(divisor);
  const std::string a = write(dividend, wide).text;
  if (divisor.is_static() && divisor > 0 && std::has_single_bit<uint64_t>(divisor.value()))
    return name(cat(a, " >> ", std::countr_zero<uint64_t>(divisor.value())), wide);
  const std::string b = write(divisor, wide).text;
  if (is_natural && ranges_.is_nonnegative(dividend))
    return name(quotient_of_naturals(a, b, divisor, wide), wide);

  const std::string zero = literal(0, wide);
  const std::string top = is_natural ? a : name(cat(b, " < 0 ? -", a, " : ", a), wide).text;
  const std::string bottom = is_natural ? b : name(cat(b, " < 0 ? -", b, " : ", b), wide).text;
  // Below zero, the floor of x / d is the complement of that of ~x / d.
  const std::string sign = name(cat(top, " >> ", wide ? 63 : 31), wide).text;
  const std::string natural = name(cat(top, " ^ ", sign), wide).text;
  const std::string whole =
      name(quotient_of_naturals(natural, bottom, is_natural ? std::optional(divisor) : std::nullopt,
                                wide),
           wide)
          .text;
  return name(cat(b, " == 0 ? ", zero, " : ", whole, " ^ ", sign), wide);
}

std::string IndexWriter::quotient_of_naturals(const std::string& a, const std::string& b,
                                              const std::optional<Dim>& divisor, bool wide) {
  const auto divide = [&](const std::string& top, const std::string& bottom, bool in_wide) {
    return as_signed(cat(as_unsigned(top, in_wide), " / ", as_unsigned(bottom, in_wide)), in_wide);
  };
  if (divisor && divisor->is_static()) return divide(a, b, wide);
  if (!wide && divisor && suits_host(*divisor)) {
    const Integer word = parameter(*divisor, Parameter::Kind::kReciprocal);
    const std::string top = as_unsigned(a, false);
    const std::string high = dialect_.high_product(top, as_unsigned(as(word, false), false));
    return as_signed(
        cat('(', top, " + ", high, ") >> ", as({cat(word.text, " >> 32"), true}, false)), false);
  }
  const std::string zero = literal(0, wide);
  if (!wide) return cat(b, " == 0 ? ", zero, " : ", divide(a, b, false));
  // Dividing in 64 bits takes hundreds of instructions, and is seldom needed.
  const std::string narrow = as({divide(as({a, true}, false), as({b, true}, false), false)}, true);
  return cat(b, " == 0 ? ", zero, " : (", a, " | ", b, ") >> 31 == 0 ? ", narrow, " : ",
             divide(a, b, true));
}

}  // namespace plait::codegen::gpu
