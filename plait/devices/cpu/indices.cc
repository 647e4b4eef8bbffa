#include "plait/devices/cpu/indices.h"

#include <llvm/IR/PatternMatch.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "plait/core/error.h"

namespace plait::cpu {

using llvm::Value;
using loops::ScalarOp;

// A variable is never negative, so one for a signed integer has a bias, which each use takes off.
void Indices::bind(const Dim& symbol, Value* value, int depth) {
  namespace pattern = llvm::PatternMatch;
  const std::string& name = symbol.atom()->name;
  symbols_[name] = {value, depth};
  biased_.erase(name);
  Value* plain = nullptr;
  const llvm::APInt* constant = nullptr;
  const bool adds = match(value, m_Add(pattern::m_Value(plain), pattern::m_APInt(constant)));
  if (!adds && !match(value, m_Sub(pattern::m_Value(plain), pattern::m_APInt(constant)))) return;
  const Dim unbiased = Dim::index(name + "'", symbol.atom()->left);
  if (unbiased.atom() == nullptr || !constant->isSignedIntN(40)) return;
  symbols_[unbiased.atom()->name] = {plain, depth};
  biased_[name] = unbiased + (adds ? 1 : -1) * constant->getSExtValue();
}

// Only sums and products are rebuilt, since they alone assume nothing of a symbol's range.
Dim Indices::without_biases(const Dim& dim) const {
  if (biased_.empty()) return dim;
  try {
    Dim sum = 0;
    for (const Term& term : dim.terms()) {
      Dim product = term.coefficient;
      for (const auto& factor : term.factors) {
        const auto found = factor->is_symbol() ? biased_.find(factor->name) : biased_.end();
        product *= found != biased_.end() ? found->second : Dim::from_atom(factor);
      }
      sum += product;
    }
    return sum;
  } catch (const Error&) {
    return dim;  // A coefficient overflowed on the way.
  }
}

std::pair<Value*, int64_t> Indices::displaced(const Dim& dim) {
  std::vector<Term> terms = without_biases(dim).terms();
  int64_t constant = 0;
  if (!terms.empty() && terms.back().factors.empty()) {
    constant = terms.back().coefficient;
    terms.pop_back();
  }
  return {evaluate(Dim::from_terms(std::move(terms))).value, constant};
}

void Indices::divide_sizes(const Dim& dim) {
  const auto is_variable = [](const auto& atom) { return atom->kind == Atom::Kind::kIndex; };
  dim.any_atom([&](const auto& atom) {
    if (atom->kind != Atom::Kind::kDivide || atom->right.is_static()) return false;
    const Dim quotient = Dim::from_atom(atom);
    if (!quotient.any_atom(is_variable)) quotients_.emplace(quotient, evaluate(quotient));
    return false;
  });
}

Indices::Result Indices::evaluate(const Dim& dim) {
  if (dim.is_static()) return {builder_.getInt64(dim.value()), 0};
  std::vector<Result> terms;
  for (const Term& term : dim.terms()) {
    std::vector<Result> factors;
    if (term.coefficient != 1 || term.factors.empty())
      factors.push_back(evaluate(term.coefficient));
    for (const auto& factor : term.factors) {
      const auto known = factor->kind == Atom::Kind::kDivide && !quotients_.empty()
                             ? quotients_.find(Dim::from_atom(factor))
                             : quotients_.end();
      factors.push_back(known != quotients_.end() ? known->second : evaluate_atom(*factor));
    }
    terms.push_back(combine(llvm::Instruction::Mul, std::move(factors)));
  }
  return combine(llvm::Instruction::Add, std::move(terms));
}

// Outermost first, so that each loop can hoist the part that does not change within it.
Indices::Result Indices::combine(llvm::Instruction::BinaryOps op, std::vector<Result> parts) {
  constexpr size_t kMostTermsAnalysed = 4;
  std::ranges::stable_sort(parts, {}, &Result::depth);
  Value* value = parts[0].value;
  for (size_t i = 1; i < parts.size(); ++i) {
    value = builder_.CreateBinOp(op, value, parts[i].value);
    // LLVM's analysis of loops takes cubic time in the terms of a sum, but stops at a freeze.
    const bool ends_sizes =
        parts[i].depth == 0 && (i + 1 == parts.size() || parts[i + 1].depth > 0);
    if (ends_sizes && i >= kMostTermsAnalysed) value = builder_.CreateFreeze(value);
  }
  return {value, parts.back().depth};
}

Indices::Result Indices::evaluate_atom(const Atom& atom) {
  if (atom.is_symbol()) {
    const auto found = symbols_.find(atom.name);
    PLAIT_CHECK(found != symbols_.end(), atom.name, " is not in scope");
    return found->second;
  }
  const Result left = evaluate(atom.left), right = evaluate(atom.right);
  Value* value = nullptr;
  if (atom.kind == Atom::Kind::kDivide) {
    value = floor_divide(atom, left.value, right.value);
  } else if (atom.kind == Atom::Kind::kBroadcast) {
    Value* is_one = builder_.CreateICmpEQ(left.value, builder_.getInt64(1));
    value = builder_.CreateSelect(is_one, right.value, left.value);
  } else {
    const ScalarOp op = atom.kind == Atom::Kind::kMin ? ScalarOp::kMin : ScalarOp::kMax;
    value = arithmetic_.apply(op, DType::kInt64, {left.value, right.value});
  }
  return {value, std::max(left.depth, right.depth)};
}

Value* Indices::floor_divide(const Atom& atom, Value* x, Value* y) {
  auto& b = builder_;
  if (atom.right.is_static() && atom.right.value() > 0) {
    const uint64_t divisor = atom.right.value();
    if (std::has_single_bit(divisor)) return b.CreateAShr(x, std::countr_zero(divisor));
  }
  const auto divide = [&](DType dtype, Value* dividend) {
    return arithmetic_.apply(ScalarOp::kDiv, dtype, {dividend, y});
  };
  if (never_negative(atom.left) && never_negative(atom.right)) return divide(DType::kUInt64, x);
  Value* remainder = arithmetic_.apply(ScalarOp::kFmod, DType::kInt64, {x, y});
  Value* rounded_up =
      b.CreateAnd(b.CreateIsNotNull(remainder), b.CreateIsNeg(b.CreateXor(remainder, y)));
  return b.CreateSub(divide(DType::kInt64, x), b.CreateZExt(rounded_up, b.getInt64Ty()));
}

bool Indices::never_negative(const Dim& dim) {
  const auto [entry, is_new] = never_negative_.try_emplace(dim, false);
  if (is_new) entry->second = provably_at_most(0, dim);
  return entry->second;
}

}  // namespace plait::cpu
