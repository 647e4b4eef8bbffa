// A circuit on words. Equal gates are one, constants fold, and only what is asked for is emitted.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "plait/codegen/bits/nests.h"

namespace plait::codegen::bits {

// One bit for each lane: a node of the circuit, or its complement.
struct Gate {
  Gate operator~() const { return {code ^ 1}; }
  bool is_complement() const { return (code & 1) != 0; }
  friend auto operator<=>(Gate, Gate) = default;

  uint32_t code = 0;
};

inline constexpr Gate kNone{0}, kAll{1};

// A set of lanes, as the `and` of a gate that is the same in all lanes and one that may not be.
struct Lanes {
  bool is_empty() const { return when == kNone || which == kNone; }

  Gate when = kAll, which = kAll;
};

class Gates {
 public:
  // It throws `Obstacle` rather than grow beyond `most_nodes`.
  Gates(Nest& out, size_t most_nodes) : out_(out), most_nodes_(most_nodes), nodes_(1) {}

  Gate of_word(Number word);
  // Bit `position` of an integer or a `bool`, in all lanes.
  Gate of_bit(Register value, int position);

  Gate both(Gate a, Gate b);
  Gate either(Gate a, Gate b) { return ~both(~a, ~b); }
  Gate differ(Gate a, Gate b);
  Gate choose(Gate condition, Gate a, Gate b);

  // Those of `lanes` in which `condition` holds.
  Lanes within(Lanes lanes, Gate condition);
  Gate of_lanes(Lanes lanes) { return both(lanes.when, lanes.which); }
  // Whether it is set whatever the conditions given to `within` are. It may miss that.
  bool is_always(Gate gate) const;

  std::optional<uint32_t> constant_in(Gate gate) const;
  Number word(Gate gate);
  // Whether it is set in some lane, as a `bool`.
  Number any(Gate gate);

  // Of those that each word computes.
  int emitted() const { return emitted_; }

 private:
  enum class Kind : uint8_t { kWord, kBit, kAnd, kXor };
  struct Node {
    Kind kind = Kind::kWord;
    uint32_t a = 0, b = 0;  // Gates' codes, or a register's id and a position.
    bool uniform = true;    // It is the same in all lanes.
    bool is_condition = false;
    Register source{}, word{};
  };

  const Node& node_of(Gate gate) const { return nodes_[gate.code / 2]; }
  Gate add(Node node);
  Gate join(Kind kind, Gate a, Gate b);
  std::optional<Gate> absorb(Gate a, Gate b);
  void split(Gate condition, Lanes& parts, int depth);
  Register emit(const Node& node);

  Nest& out_;
  size_t most_nodes_;
  std::vector<Node> nodes_;
  std::map<std::tuple<Kind, uint32_t, uint32_t>, Gate> known_;
  int emitted_ = 0;
};

}  // namespace plait::codegen::bits
