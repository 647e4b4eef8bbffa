#include "plait/codegen/bits/gates.h"

#include <algorithm>
#include <bitset>
#include <utility>

namespace plait::codegen::bits {

Gate Gates::add(Node node) {
  if (nodes_.size() > most_nodes_) throw Obstacle{"its arithmetic is too wide for logic"};
  const Gate fresh{static_cast<uint32_t>(2 * nodes_.size())};
  const auto [entry, is_new] = known_.try_emplace({node.kind, node.a, node.b}, fresh);
  if (is_new) nodes_.push_back(node);
  return entry->second;
}

Gate Gates::of_word(Number word) {
  const std::optional<loops::Bits> known = out_.constant_in(word.reg);
  if (known == 0U || known == ~uint32_t{0}) return known == 0U ? kNone : kAll;
  if (known && *known % 2 != 0) return ~of_word(!word);  // So that complements are seen to be.
  return add({.a = static_cast<uint32_t>(word.reg.id), .uniform = false, .word = word.reg});
}

Gate Gates::of_bit(Register value, int position) {
  if (const std::optional<loops::Bits> known = out_.constant_in(value))
    return (*known >> position & 1) != 0 ? kAll : kNone;
  return add({.kind = Kind::kBit,
              .a = static_cast<uint32_t>(value.id),
              .b = static_cast<uint32_t>(position),
              .source = value});
}

std::optional<uint32_t> Gates::constant_in(Gate gate) const {
  const Node& node = node_of(gate);
  if (node.kind != Kind::kWord) return std::nullopt;
  const std::optional<loops::Bits> bits = gate <= kAll ? 0 : out_.constant_in(node.word);
  if (!bits) return std::nullopt;
  return static_cast<uint32_t>(gate.is_complement() ? ~*bits : *bits);
}

Gate Gates::join(Kind kind, Gate a, Gate b) {
  const std::optional<uint32_t> left = constant_in(a), right = constant_in(b);
  if (left && right)
    return of_word(out_.word(kind == Kind::kAnd ? *left & *right : *left ^ *right));
  return add(
      {kind, std::min(a, b).code, std::max(a, b).code, node_of(a).uniform && node_of(b).uniform});
}

// `a & b`, if `b` is an `and` or an `or` of `a` or its complement.
std::optional<Gate> Gates::absorb(Gate a, Gate b) {
  const Node node = node_of(b);
  if (node.kind != Kind::kAnd) return std::nullopt;
  for (const auto& [one, other] : {std::pair(node.a, node.b), std::pair(node.b, node.a)}) {
    if (Gate{one} == ~a) return b.is_complement() ? a : kNone;
    if (Gate{one} == a) return b.is_complement() ? join(Kind::kAnd, a, ~Gate{other}) : b;
  }
  return std::nullopt;
}

Gate Gates::both(Gate a, Gate b) {
  if (b < a) std::swap(a, b);
  if (a == kNone || a == ~b) return kNone;
  if (a == kAll || a == b) return b;
  const std::optional<Gate> simpler = absorb(a, b);
  return simpler ? *simpler : join(Kind::kAnd, a, b);
}

Gate Gates::differ(Gate a, Gate b) {
  if (a.is_complement()) return ~differ(~a, b);
  if (b.is_complement()) return ~differ(a, ~b);
  if (b < a) std::swap(a, b);
  if (a == kNone || a == b) return a == b ? kNone : b;
  if (const Node& node = node_of(b);
      node.kind == Kind::kXor && (node.a == a.code || node.b == a.code))
    return {node.a ^ node.b ^ a.code};
  return join(Kind::kXor, a, b);
}

Gate Gates::choose(Gate condition, Gate a, Gate b) {
  if (a == b) return a;
  if (a == ~b) return differ(condition, b);
  const Gate taken = both(condition, a);
  return either(taken, both(~condition, b));
}

void Gates::split(Gate condition, Lanes& parts, int depth) {
  constexpr int kMostDepth = 6;
  const Node node = node_of(condition);
  if (node.uniform) {
    parts.when = both(parts.when, condition);
  } else if (node.kind == Kind::kAnd && !condition.is_complement() && depth < kMostDepth) {
    split({node.a}, parts, depth + 1);
    split({node.b}, parts, depth + 1);
  } else {
    parts.which = both(parts.which, condition);
  }
}

Lanes Gates::within(Lanes lanes, Gate condition) {
  Lanes parts;
  split(condition, parts, 0);
  if (parts.when == kAll) parts.which = condition;
  nodes_[parts.which.code / 2].is_condition = true;
  return {both(lanes.when, parts.when), both(lanes.which, parts.which)};
}

// It fills in a truth table over the conditions.
bool Gates::is_always(Gate gate) const {
  constexpr int kMostConditions = 10;
  constexpr size_t kMostNodes = 256;
  using Table = std::bitset<1 << kMostConditions>;
  std::map<uint32_t, Table> tables = {{0, {}}};
  int conditions = 0;
  size_t visits = 0;
  const std::function<Table(Gate)> table_of = [&](Gate part) -> Table {
    if (part.is_complement()) return ~table_of(~part);
    if (const auto found = tables.find(part.code); found != tables.end()) return found->second;
    const Node& node = node_of(part);
    if (!node.is_condition && node.kind >= Kind::kAnd && ++visits < kMostNodes) {
      const Table a = table_of({node.a}), b = table_of({node.b});
      return tables[part.code] = node.kind == Kind::kAnd ? a & b : a ^ b;
    }
    Table& table = tables[part.code];
    for (size_t row = 0; conditions < kMostConditions && row < table.size(); ++row)
      table[row] = (row >> conditions & 1) != 0;
    ++conditions;
    return table;
  };
  return table_of(gate).all() && conditions <= kMostConditions;
}

Register Gates::emit(const Node& node) {
  if (node.kind == Kind::kAnd) {
    const Gate a{node.a}, b{node.b};
    if (a.is_complement() && b.is_complement()) return (!(word(~a) | word(~b))).reg;
    return (word(a) & word(b)).reg;
  }
  if (node.kind == Kind::kXor) return (word({node.a}) ^ word({node.b})).reg;
  const Number value = out_.number(node.source).cast(node.source.dtype.arithmetic());
  if (value.reg.dtype.is_bool()) return (-value.cast(kWord)).reg;
  return (-((value >> static_cast<int>(node.b)).cast(kWord) & 1)).reg;
}

// Chains of gates may be longer than the stack allows.
Number Gates::word(Gate gate) {
  if (gate <= kAll) return out_.word(gate == kAll ? ~uint32_t{0} : 0);
  std::vector<uint32_t> waiting = {gate.code / 2};
  while (!waiting.empty()) {
    Node& node = nodes_[waiting.back()];
    const size_t before = waiting.size();
    for (const uint32_t operand : {node.b / 2, node.a / 2}) {
      if (node.kind >= Kind::kAnd && !nodes_[operand].word.defined()) waiting.push_back(operand);
    }
    if (waiting.size() > before) continue;
    if (!node.word.defined()) {
      node.word = emit(node);
      emitted_ += node.uniform && out_.is_early(node.word) ? 0 : 1;
    }
    waiting.pop_back();
  }
  const Number result = out_.number(node_of(gate).word);
  return gate.is_complement() ? !result : result;
}

Number Gates::any(Gate gate) {
  const Node& node = node_of(gate);
  if (node.kind != Kind::kBit || !node.source.dtype.is_bool()) return any_lane(word(gate));
  return gate.is_complement() ? !out_.number(node.source) : out_.number(node.source);
}

}  // namespace plait::codegen::bits
