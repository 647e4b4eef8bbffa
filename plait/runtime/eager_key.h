// What tells one kind of eager call from another, and the graph that serves all of a kind. The two
// must name a call's extents in the same order.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <bitset>
#include <cstdlib>
#include <span>
#include <string>
#include <vector>

#include "plait/graph/layout.h"
#include "plait/graph/op.h"
#include "plait/graph/region.h"

namespace plait::eager {

struct Request {
  bool is_in_place(size_t operand) const { return operand < in_place.size() && in_place[operand]; }

  const OpDef& op;
  const std::vector<Tensor>& operands;
  const Attributes& attributes;
  std::span<const std::string> devices;
  int threads;
  std::bitset<64> in_place{};  // By operand.
};

// A list that stays off the heap while it is short.
class Words {
 public:
  void add(int64_t word) {
    if (size_ >= few_.size()) [[unlikely]]
      return add_on_heap(word);
    few_[size_++] = word;
  }
  std::span<const int64_t> all() const {
    return {many_.empty() ? few_.data() : many_.data(), size_};
  }

 private:
  [[gnu::noinline]] void add_on_heap(int64_t word) {
    if (many_.empty()) many_.assign(few_.begin(), few_.end());
    many_.push_back(word);
    ++size_;
  }

  std::array<int64_t, 48> few_;
  uint32_t size_ = 0;  // Of another type than the words, so that storing one cannot change it.
  std::vector<int64_t> many_;
};

// Gives names to the extents of a call, so that one compilation serves other sizes too.
//
// A *length* is an extent that stands alone, as a vector's does. It has a name of its own, so that
// ids compile nothing more when they happen to be empty, or as many as some others. Of the other
// extents, 0 and 1 stay as they are and equal ones share a name, since that usually tells how the
// axes relate. A negative number in an attribute has a meaning of its own, and stays too.
class Naming {
 public:
  explicit Naming(bool exact) : exact_(exact) {}

  // The extent itself if it keeps its value, or else a number that stands for its name.
  int64_t code(int64_t extent, bool is_length) {
    if (exact_ || extent < (is_length ? 0 : kFirstName)) return extent;
    const std::span<const int64_t> known = values();
    for (size_t i = 0; !is_length && i < known.size(); ++i) {
      if (known[i] == extent && !has_length(i)) return kFirstName + static_cast<int64_t>(i);
    }
    if (is_length) lengths_.add(std::ssize(known));
    values_.add(extent);
    return kFirstName + std::ssize(known);
  }
  void rename(Dim& extent, bool is_length) {
    const int64_t name = code(extent.value(), is_length);
    if (!exact_ && name >= kFirstName) extent = size_symbol(name - kFirstName);
  }
  // The codes of an operand's strides, with their signs, and last that of the length of its memory.
  // Steps of 0 and 1 keep their values, so that rows are still loaded as vectors.
  Ints codes_in_place(const Tensor& operand) {
    const auto [low, high] = operand.held().layout.span(operand.shape());
    Ints codes = operand.strides().value();
    for (size_t axis = 0; axis < codes.size(); ++axis) {
      const int64_t stride = operand.shape()[axis] == 1 ? 0 : codes[axis];
      codes[axis] = stride > 1 ? code(stride, true) : stride < -1 ? -code(-stride, true) : stride;
    }
    codes.push_back(code(high - low, true));
    return codes;
  }
  static Dim named(int64_t code) {
    if (std::abs(code) < kFirstName) return code;
    return code > 0 ? size_symbol(code - kFirstName) : -named(-code);
  }
  // By name.
  std::span<const int64_t> values() const { return values_.all(); }

 private:
  static constexpr int64_t kFirstName = 2;

  bool has_length(size_t name) const {
    return std::ranges::count(lengths_.all(), static_cast<int64_t>(name)) > 0;
  }

  bool exact_;
  Words values_, lengths_;
};

// Equal for two requests that one program serves. A body or code is told by its address, so what is
// kept under the key must keep that alive.
class Key {
 public:
  Key(const Request& request, bool exact);

  bool is_exact() const { return exact_; }
  std::span<const int64_t> words() const { return words_.all(); }
  size_t hash() const {
    uint64_t hash = 0;
    for (const int64_t word : words()) hash = std::rotl(hash, 7) + static_cast<uint64_t>(word);
    return (hash ^ hash >> 32) * 0x9E3779B97F4A7C15U >> 40;
  }
  // The values of the names that the program has.
  std::span<const int64_t> sizes() const { return naming_.values(); }

 private:
  void add(int64_t word) { words_.add(word); }
  void add_extents(const Shape& shape, bool are_lengths) {
    add(shape.rank());
    for (const Dim& extent : shape) add(naming_.code(extent.value(), are_lengths));
  }

  void add_value(bool flag) { add(flag ? 1 : 0); }
  void add_value(int64_t integer) { add(integer); }
  void add_value(double number) { add(std::bit_cast<int64_t>(number)); }
  void add_value(DType dtype) {
    const auto [form, scale] = dtype.key();
    add(static_cast<int64_t>(form));
    if (dtype.is_fixed()) add(static_cast<int64_t>(scale));
  }
  void add_value(const Dim& extent) { add(naming_.code(extent.value(), true)); }
  void add_value(const Shape& shape) { add_extents(shape, shape.size() == 1); }
  void add_value(const Body& body) { add(reinterpret_cast<intptr_t>(body.get())); }
  void add_value(const lang::CodePtr& code) { add(reinterpret_cast<intptr_t>(code.get())); }
  void add_value(const Ints& integers) {
    add(std::ssize(integers));
    for (const int64_t integer : integers) add(integer);
  }
  void add_value(const std::string& text) {
    add(std::ssize(text));
    for (size_t first = 0; first < text.size(); first += sizeof(uint64_t)) {
      uint64_t word = 0;
      for (size_t i = first; i < std::min(first + sizeof(word), text.size()); ++i)
        word = word << 8 | static_cast<uint8_t>(text[i]);
      add(static_cast<int64_t>(word));
    }
  }

  bool exact_;
  Naming naming_;
  Words words_;
};

// The request as a graph, whose last node is the op, and whose extents have the names that its
// `Key` gives them. An exact one has no operand in place. Throws what inference does.
GraphPtr graph_of(const Request& request, bool exact);

}  // namespace plait::eager
