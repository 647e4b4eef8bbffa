// A tensor's data in the text form: one number, a list, or base64.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <span>
#include <vector>

#include "absl/strings/escaping.h"
#include "plait/graph/layout.h"
#include "plait/graph/reserved.h"
#include "plait/graph/text_literals.h"

namespace plait::text {
namespace {

// Shorter data is listed even if its elements are all equal; longer data is never listed.
constexpr int64_t kShortestFill = 9;
constexpr int64_t kLongestList = 256;

std::string_view bytes_of(const Tensor& data) {
  return {reinterpret_cast<const char*>(data.raw_data()),
          static_cast<size_t>(data.nbytes().value())};
}

std::string bytes_of(const Scalar& value, DType dtype) {
  std::string bytes(dtype.bytes(), '\0');
  value.store(dtype, bytes.data());
  return bytes;
}

Tensor read_fill(Lexer& lexer, const TensorType& type, FillBudget& budget) {
  const Token first = lexer.peek();
  const Scalar value = read_number(lexer, type.dtype);
  const int64_t bytes = type.nbytes().value();
  if (!budget.spend(bytes)) {
    lexer.fail(first, ErrorKind::kValue, "single numbers may fill ",
               format_bytes(FillBudget::kBytes), " in one text, but with ", type, " (",
               format_bytes(bytes), ") they fill more");
  }
  Tensor data = lexer.at(first, [&] { return Tensor::empty(type); });
  if (bytes == 0) return data;
  const DType dtype = type.dtype;
  uint64_t code = 0;
  value.store(dtype, &code);
  const auto store_word = [&](int64_t at, int64_t codes) {
    uint64_t word = 0;
    for (int64_t slot = 0; slot < codes; ++slot) word |= code << (slot * dtype.bits());
    std::memcpy(data.raw_data() + at, &word, dtype.word_bytes());
  };
  store_word(0, dtype.per_word());
  for (int64_t done = dtype.word_bytes(); done < bytes; done *= 2) {
    std::memcpy(data.raw_data() + done, data.raw_data(), std::min(done, bytes - done));
  }
  store_word(bytes - dtype.word_bytes(), (type.shape.numel().value() - 1) % dtype.per_word() + 1);
  return data;
}

// Appends the codes of a list that holds the axes from `axis` on, or all of them if it is flat.
void read_list(Lexer& lexer, const TensorType& type, int axis, bool flat, std::string& bytes) {
  const Token first = lexer.peek();
  int64_t count = 0;
  lexer.list("[", "]", "the data", [&] {
    ++count;
    if (flat || axis + 1 == type.shape.rank()) {
      bytes += bytes_of(read_number(lexer, type.dtype), type.dtype);
    } else {
      read_list(lexer, type, axis + 1, flat, bytes);
    }
  });
  const int64_t expected = (flat ? type.shape.numel() : type.shape[axis]).value();
  if (count != expected) {
    lexer.fail(first, ErrorKind::kValue, "expected a list of ", expected, " for ",
               flat ? "" : cat("axis ", axis, " of "), type, ", got a list of ", count);
  }
}

std::string read_base64(Lexer& lexer, const TensorType& type) {
  const Token token = lexer.expect(Token::Kind::kString, "a string after base64");
  std::string bytes;
  if (!absl::Base64Unescape(token.text.substr(1, token.text.size() - 2), &bytes)) {
    lexer.fail(token, ErrorKind::kValue, "expected base64, got ", abbreviate(token.text));
  }
  if (type.nbytes() != bytes.size()) {
    lexer.fail(token, ErrorKind::kValue, "expected the base64 of ", type.nbytes(), " bytes for ",
               type, ", got that of ", bytes.size());
  }
  return bytes;
}

// The first elements of a contiguous tensor, as a vector.
Tensor head_of(const Tensor& data, int64_t count) {
  return Tensor::from_storage(data.storage(), {data.dtype(), {count}},
                              data.raw_data() - data.storage()->data());
}

// Whether the elements of a contiguous tensor have the same bits.
bool is_uniform(const Tensor& data) {
  const DType dtype = data.dtype();
  const int64_t count = data.numel().value();
  const size_t width = dtype.word_bytes();
  const std::string_view words = bytes_of(data).substr(0, count / dtype.per_word() * width);
  if (!words.empty() && words.substr(width) != words.substr(0, words.size() - width)) return false;
  if (!dtype.shares_words()) return true;
  // That leaves the codes within the first word and the last.
  const int64_t some = std::min<int64_t>(count, dtype.per_word());
  std::vector<uint32_t> codes(2 * some);
  read_codes(data.held(), 0, std::span(codes).first(some));
  read_codes(data.held(), count - some, std::span(codes).last(some));
  return std::ranges::count(codes, codes.front()) == std::ssize(codes);
}

// Every element can be written as a number but a NaN with a payload.
bool has_numbers(std::string_view bytes, DType dtype) {
  if (!dtype.is_float()) return true;
  const double nan = std::numeric_limits<double>::quiet_NaN();
  for (size_t at = 0; at < bytes.size(); at += dtype.bytes()) {
    const std::string_view element = bytes.substr(at, dtype.bytes());
    if (std::isnan(Scalar::load(dtype, element.data()).as<double>()) &&
        element != bytes_of(nan, dtype) && element != bytes_of(-nan, dtype)) {
      return false;
    }
  }
  return true;
}

// Writes the first element of `bytes`, and removes it.
void write_number(std::string& out, std::string_view& bytes, DType dtype) {
  const Scalar value = Scalar::load(dtype, bytes.data());
  if (value.is_float() && std::isnan(value.as<double>())) {
    const double nan = std::numeric_limits<double>::quiet_NaN();
    out += bytes.starts_with(bytes_of(nan, dtype)) ? "nan" : "-nan";
  } else {
    out += value.to_string(dtype);
  }
  bytes.remove_prefix(dtype.bytes());
}

void write_list(std::string& out, std::string_view& bytes, const TensorType& type, int axis) {
  if (axis == type.shape.rank()) return write_number(out, bytes, type.dtype);
  out += '[';
  for (int64_t i = 0; i < type.shape[axis].value(); ++i) {
    if (i > 0) out += ", ";
    write_list(out, bytes, type, axis + 1);
  }
  out += ']';
}

}  // namespace

Tensor read_data(Lexer& lexer, const TensorType& type, FillBudget& budget) {
  std::string bytes;
  if (lexer.peek().is("...")) {
    lexer.fail(lexer.peek(), ErrorKind::kValue,
               "expected data, got '...': this text is a summary that leaves large tensors out");
  }
  if (lexer.accept("reserved")) return read_reserved(lexer, type);
  if (lexer.accept("base64")) {
    bytes = read_base64(lexer, type);
    return tensor_from_bytes(std::as_bytes(std::span(bytes)), type);
  }
  if (!lexer.peek().is("[")) return read_fill(lexer, type, budget);
  read_list(lexer, type, 0, type.shape.rank() < 2 || !lexer.peek_second().is("["), bytes);
  const TensorType codes{type.dtype.code(), type.shape};
  return tensor_from_codes(tensor_from_bytes(std::as_bytes(std::span(bytes)), codes), type.dtype);
}

void write_data(std::string& out, const Tensor& data, FillBudget& budget) {
  if (is_reserved(data)) return write_reserved(out, data);
  const DType dtype = data.dtype();
  const int64_t count = data.numel().value();
  if (count == 0) {
    out += "[]";
    return;
  }
  // A copy clears the bits of shared words that are in no code.
  const Tensor whole = dtype.shares_words() ? data.copy() : data;
  const Tensor first_codes = head_of(whole, std::min(count, kLongestList)).codes();
  std::string_view bytes = bytes_of(first_codes);
  const bool fills = (data.rank() == 0 || count >= kShortestFill) && is_uniform(whole);
  if (fills && has_numbers(bytes.substr(0, dtype.bytes()), dtype) &&
      budget.spend(data.nbytes().value())) {
    write_number(out, bytes, dtype);
  } else if (data.rank() > 0 && count <= kLongestList && has_numbers(bytes, dtype)) {
    write_list(out, bytes, data.type(), 0);
  } else {
    out.append("base64 \"").append(absl::Base64Escape(bytes_of(whole))).append("\"");
  }
}

}  // namespace plait::text
