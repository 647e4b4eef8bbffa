#include "plait/codegen/tiles/code_stream.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "plait/codegen/formula.h"
#include "plait/codegen/lane_values.h"

namespace plait::codegen {
namespace {

using formula::Number;
using loops::Register;

constexpr int kWordBits = 32, kFractionBits = 23;
constexpr uint32_t kExponent = 0x7f800000;

}  // namespace

// Each place in a window takes a register for its mask, so more than four would not pay.
CodeStream::CodeStream(TileEmitter& out, int bits, int vectors)
    : out_(out),
      bits_(bits),
      vectors_(vectors),
      window_(4 * bits <= kFractionBits ? 4 : 2),
      period_(std::max(window_, vectors)) {}

void CodeStream::start_reading(const Dim& position) {
  const Number unknown{&out_, out_.index(position + out_.kernel().task)};
  zero_ = (unknown >> 63).cast(DType::kUInt32).reg;
}

Register CodeStream::constant(uint32_t bits) const {
  return splat(out_, (Number{&out_, zero_} ^ bits).reg, out_.lanes());
}

int64_t CodeStream::size_of(int64_t terms) const {
  return (terms * vectors_ * bits_ + kWordBits - 1) / kWordBits * out_.lanes();
}

void CodeStream::for_each_cycle(int64_t terms, int least, const Cycle& cycle) const {
  const int fields = std::max({kWordBits / std::gcd(kWordBits, bits_), period_, least});
  const int length = fields / vectors_;
  const int64_t whole = terms / length;
  out_.loop("cycle", whole,
            [&](const Dim& turn) { cycle(turn * length, turn * size_of(length), length); });
  if (terms % length != 0)
    cycle(whole * length, whole * size_of(length), static_cast<int>(terms % length));
}

void CodeStream::write(int buffer, const Dim& start, int count,
                       const std::function<Register(int)>& field) const {
  const Number zero{&out_, out_.constant(0, DType::kUInt32, out_.lanes())};
  std::vector<Number> words((count * bits_ + kWordBits - 1) / kWordBits, zero);
  for (int i = 0; i < count; ++i) {
    // What pads a panel may be any float.
    const Number code =
        (Number{&out_, field(i)} + std::ldexp(1.0, kFractionBits)).bitcast(DType::kUInt32) &
        ((1 << bits_) - 1);
    const int word = i * bits_ / kWordBits, shift = i * bits_ % kWordBits;
    words[word] = words[word] | (code << shift);
    if (shift + bits_ > kWordBits) words[word + 1] = code >> (kWordBits - shift);
  }
  for (int i = 0; i < std::ssize(words); ++i)
    out_.store_vector(buffer, start + i * out_.lanes(), words[i].bitcast(out_.dtype()).reg);
}

float CodeStream::bias(int field) const {
  return std::ldexp(1.0F, kFractionBits - field % window_ * bits_);
}

Register CodeStream::offset(int field, double lowest) const {
  return out_.bitcast(constant(std::bit_cast<uint32_t>(bias(field) - static_cast<float>(lowest))),
                      out_.dtype());
}

CodeStream::Reader::Reader(const CodeStream& stream, int buffer, const Dim& start, int count)
    : stream_(stream), count_(count) {
  source_ = [&out = stream.out_, buffer, start](int number) {
    return out.bitcast(out.load_vector(buffer, start + number * out.lanes()), DType::kUInt32);
  };
}

Register CodeStream::Reader::biased(int field) {
  const int place = field % stream_.window_, first = field - place;
  const auto [known, added] = windows_.try_emplace(first);
  if (added) known->second = window(first, std::min(stream_.window_, count_ - first));
  const uint32_t kept = std::bit_cast<uint32_t>(stream_.bias(field)) |
                        ((1U << stream_.bits_) - 1) << (place * stream_.bits_);
  TileEmitter& out = stream_.out_;
  return out.bitcast(out.apply(loops::ScalarOp::kAnd, {known->second, stream_.constant(kept)}),
                     out.dtype());
}

Register CodeStream::Reader::word(int number) {
  const auto [known, added] = words_.try_emplace(number);
  if (added) known->second = source_(number);
  return known->second;
}

Register CodeStream::Reader::window(int first, int fields) {
  const int number = first * stream_.bits_ / kWordBits, shift = first * stream_.bits_ % kWordBits;
  Number bits{&stream_.out_, word(number)};
  if (shift != 0) bits = bits >> shift;
  if (shift + fields * stream_.bits_ > kWordBits)
    bits = bits | (Number{&stream_.out_, word(number + 1)} << (kWordBits - shift));
  return (bits | Number{bits.out, stream_.constant(kExponent)}).reg;
}

}  // namespace plait::codegen
