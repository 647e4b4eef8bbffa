#include "plait/graph/reserved.h"

#include <cstring>
#include <deque>
#include <utility>

#include "absl/strings/escaping.h"
#include "plait/core/device_reservation.h"
#include "plait/core/error.h"
#include "plait/core/reservation.h"
#include "plait/graph/text_literals.h"

namespace plait {
namespace {

void write_stretches(const Tensor& target, const std::vector<Stretch>& stretches) {
  for (const auto& [offset, bytes] : stretches)
    bytes.copy(reinterpret_cast<char*>(target.raw_data()) + offset, bytes.size());
}

}  // namespace

Tensor reserved_zeros(const TensorType& type) {
  return Tensor::from_storage(Storage::reserve(type.nbytes().value()), type);
}

Tensor reserved_zeros(const TensorType& type, const std::string& device) {
  const DeviceMemory* memory = DeviceMemory::of(device);
  if (memory == nullptr) return reserved_zeros(type);
  return Tensor::from_storage(std::make_shared<DeviceReservation>(*memory, type.nbytes().value()),
                              type);
}

bool is_reserved(const Tensor& data) {
  const Storage& storage = *data.storage();
  return storage.is_reserved() && data.is_contiguous() && data.nbytes() == storage.bytes();
}

std::vector<Stretch> stretches_of(const Tensor& data) {
  const std::string_view all(reinterpret_cast<const char*>(data.raw_data()), data.nbytes().value());
  if (!is_reserved(data)) return {{0, all}};
  std::vector<Stretch> stretches;
  for (const auto& [offset, bytes] : written_spans(*data.storage()))
    stretches.push_back({offset, all.substr(offset, bytes)});
  return stretches;
}

Tensor from_stretches(const TensorType& type, const std::vector<Stretch>& stretches) {
  const auto size = static_cast<uint64_t>(type.nbytes().value());
  uint64_t end = 0;
  for (const auto& [offset, bytes] : stretches) {
    if (offset < end || offset > size || bytes.size() > size - offset) {
      fail(ErrorKind::kValue, "expected data between bytes ", end, " and ", size, " of ", type,
           ", got ", bytes.size(), " bytes at ", offset);
    }
    end = offset + bytes.size();
  }
  Tensor data = reserved_zeros(type);
  write_stretches(data, stretches);
  return data;
}

void assign_reserved(const Tensor& target, const Tensor& source) {
  if (target.raw_data() == source.raw_data()) return;
  clear_reserved(*target.storage());
  write_stretches(target, stretches_of(source));
}

namespace text {

void write_reserved(std::string& out, const Tensor& data) {
  out += "reserved {";
  out += join(stretches_of(data), ", ", [](const Stretch& stretch) {
    return cat(stretch.offset, ": \"", absl::Base64Escape(stretch.bytes), '"');
  });
  out += '}';
}

Tensor read_reserved(Lexer& lexer, const TensorType& type) {
  const Token first = lexer.peek();
  std::deque<std::string> contents;
  std::vector<Stretch> stretches;
  lexer.list("{", "}", "the data", [&] {
    const auto offset = read_number(lexer, DType::kUInt64).as<uint64_t>();
    lexer.expect(":", "after the offset");
    const Token token = lexer.expect(Token::Kind::kString, "a string of base64");
    if (!absl::Base64Unescape(token.text.substr(1, token.text.size() - 2),
                              &contents.emplace_back()))
      lexer.fail(token, ErrorKind::kValue, "expected base64, got ", abbreviate(token.text));
    stretches.push_back({offset, contents.back()});
  });
  return lexer.at(first, [&] { return from_stretches(type, stretches); });
}

}  // namespace text
}  // namespace plait
