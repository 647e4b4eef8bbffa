// Tensors with data whose elements share words, so have no addresses of their own.
#include <algorithm>
#include <array>
#include <cstring>

#include "plait/core/codes.h"
#include "plait/core/error.h"
#include "plait/graph/layout.h"
#include "plait/graph/transfers.h"

namespace plait {
namespace {

// Calls `move(words, first, stride, codes)` for runs that cover the elements from `position` on.
template <typename Code, typename Move>
void for_each_run(const TensorData& data, int64_t position, std::span<Code> codes, Move move) {
  PLAIT_CHECK(is_on_host(data));
  const DType dtype = data.type.dtype;
  if (data.joint != nullptr) {
    for (size_t i = 0; i < codes.size(); ++i) {
      const Cell cell = cell_of(data, position + static_cast<int64_t>(i));
      move(dtype, cell.word, cell.slot, 1, codes.subspan(i, 1));
    }
    return;
  }
  if (data.layout.is_row_major()) return move(dtype, data.origin, data.first + position, 1, codes);
  const Shape& shape = data.type.shape;
  const int64_t row = shape.back().value(), stride = data.layout.strides(shape).back();
  while (!codes.empty()) {
    const auto length = std::min(codes.size(), static_cast<size_t>(row - position % row));
    move(dtype, data.origin, data.first + data.layout.offset(shape, position), stride,
         codes.first(length));
    codes = codes.subspan(length);
    position += static_cast<int64_t>(length);
  }
}

// Clears the bits that are in no code, so that equal tensors have equal bytes.
void copy_whole_words(const TensorData& from, const TensorData& to) {
  const DType dtype = to.type.dtype;
  const auto ones = [&](int64_t codes) { return ~uint32_t{0} >> (32 - codes * dtype.bits()); };
  const int64_t count = to.type.shape.numel().value();
  const int64_t whole = count / dtype.per_word(), rest = count % dtype.per_word();
  const auto* source = reinterpret_cast<const uint32_t*>(from.origin);
  auto* target = reinterpret_cast<uint32_t*>(to.origin);
  const uint32_t used = ones(dtype.per_word());
  for (int64_t i = 0; i < whole; ++i) target[i] = source[i] & used;
  if (rest > 0) target[whole] = source[whole] & ones(rest);
}

// Copies `count` neighbours, from and to any slots. The target's whole words take two shifts each.
void copy_run(DType dtype, const std::byte* from, int64_t first, std::byte* to, int64_t place,
              int64_t count) {
  const int per_word = dtype.per_word(), bits = dtype.bits();
  const auto copy_few = [&](int64_t some) {
    std::array<uint32_t, 32> room;  // NOLINT(*-member-init)
    load_codes(dtype, from, first, 1, std::span(room).first(some));
    store_codes(dtype, to, place, 1, std::span(room).first(some));
    first += some, place += some, count -= some;
  };
  copy_few(std::min(count, (word_of(dtype, place - 1) + 1) * per_word - place));
  const int64_t words = count / per_word;
  const auto* source = reinterpret_cast<const uint32_t*>(from) + word_of(dtype, first);
  auto* target = reinterpret_cast<uint32_t*>(to) + word_of(dtype, place);
  const auto shift = static_cast<int>(first - word_of(dtype, first) * per_word) * bits;
  const int width = per_word * bits;
  const uint32_t used = ~uint32_t{0} >> (32 - width);
  for (int64_t i = 0; i < words; ++i) {
    const uint32_t above = shift == 0 ? 0 : source[i + 1] << (width - shift);
    target[i] = ((source[i] & used) >> shift | above) & used;
  }
  first += words * per_word, place += words * per_word;
  copy_few(count - words * per_word);
}

// The length of the runs of neighbours in which both lie, or 1.
int64_t common_run(const TensorData& from, const TensorData& to) {
  if (from.joint != nullptr || to.joint != nullptr) return 1;
  const Shape& shape = to.type.shape;
  if (from.layout.is_row_major() && to.layout.is_row_major()) return shape.numel().value();
  const bool in_order =
      from.layout.strides(shape).back() == 1 && to.layout.strides(shape).back() == 1;
  return in_order ? shape.back().value() : 1;
}

}  // namespace

bool fills_words(const TensorData& data) {
  return data.joint == nullptr && data.layout.is_row_major() && data.first == 0 &&
         !data.shares_last_word;
}

void read_codes(const TensorData& data, int64_t position, std::span<uint32_t> codes) {
  for_each_run(data, position, codes, load_codes);
}

void write_codes(const TensorData& data, int64_t position, std::span<const uint32_t> codes) {
  for_each_run(data, position, codes, store_codes);
}

void copy_codes(const TensorData& from, const TensorData& to) {
  if (fills_words(from) && fills_words(to)) return copy_whole_words(from, to);
  const Shape& shape = to.type.shape;
  const int64_t count = shape.numel().value();
  if (const int64_t run = common_run(from, to); run > to.type.dtype.per_word()) {
    for (int64_t done = 0; done < count; done += run) {
      copy_run(to.type.dtype, from.origin, from.first + from.layout.offset(shape, done), to.origin,
               to.first + to.layout.offset(shape, done), run);
    }
    return;
  }
  std::array<uint32_t, kCodesAtOnce> room;  // NOLINT(*-member-init)
  for (int64_t done = 0; done < count; done += kCodesAtOnce) {
    const auto codes = std::span(room).first(std::min(kCodesAtOnce, count - done));
    read_codes(from, done, codes);
    write_codes(to, done, codes);
  }
}

Tensor Tensor::codes() const {
  const DType held_as = dtype().code();
  if (!dtype().shares_words()) {
    const Tensor whole = contiguous();
    return Tensor(std::make_shared<const TensorData>(TensorType{held_as, shape()}, whole.storage(),
                                                     Layout(), whole.held().origin));
  }
  if (!is_on_host()) return to("cpu").codes().to(device());
  Tensor result = empty({held_as, shape()});
  std::array<uint32_t, kCodesAtOnce> room;  // NOLINT(*-member-init)
  const int64_t count = numel().value();
  for (int64_t done = 0; done < count; done += kCodesAtOnce) {
    const auto some = std::span(room).first(std::min(kCodesAtOnce, count - done));
    read_codes(held(), done, some);
    held_as.bytes() == 1 ? (void)std::ranges::copy(some, result.data<uint8_t>() + done)
                         : (void)std::ranges::copy(some, result.data<uint16_t>() + done);
  }
  return result;
}

Tensor tensor_from_codes(const Tensor& codes, DType dtype) {
  if (codes.dtype() != dtype.code()) {
    fail(ErrorKind::kType, "the codes of ", dtype, " are ", dtype.code(), ", but these are ",
         codes.dtype());
  }
  const Tensor source = codes.contiguous();
  if (!dtype.shares_words()) {
    return Tensor(std::make_shared<const TensorData>(
        TensorType{dtype, codes.shape()}, source.storage(), Layout(), source.held().origin));
  }
  if (!source.is_on_host()) return tensor_from_codes(source.to("cpu"), dtype).to(source.device());
  Tensor result = Tensor::empty({dtype, codes.shape()});
  std::array<uint32_t, kCodesAtOnce> room;  // NOLINT(*-member-init)
  const int64_t count = codes.numel().value();
  for (int64_t done = 0; done < count; done += kCodesAtOnce) {
    const int64_t some = std::min(kCodesAtOnce, count - done);
    dtype.bytes() == 1 ? std::copy_n(source.data<const uint8_t>() + done, some, room.begin())
                       : std::copy_n(source.data<const uint16_t>() + done, some, room.begin());
    write_codes(result.held(), done, std::span(room).first(some));
  }
  return result;
}

}  // namespace plait
