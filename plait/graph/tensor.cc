#include "plait/graph/tensor.h"

#include <algorithm>
#include <cstring>
#include <ostream>
#include <utility>

#include "plait/core/codes.h"
#include "plait/core/device_reservation.h"
#include "plait/graph/graph.h"
#include "plait/graph/inference.h"
#include "plait/graph/layout.h"
#include "plait/graph/reserved.h"

namespace plait {
namespace {

void check_data_type(const TensorType& type) {
  if (!type.shape.is_static()) {
    fail(ErrorKind::kValue, "a tensor with data needs a static shape, but was given ", type,
         "; named dimensions exist only in graphs");
  }
  check_type(type, "a tensor");
}

// Of a type that has passed `check_data_type`, so that nothing overflows.
int64_t count_bytes(const TensorType& type) {
  int64_t count = 1;
  for (const Dim& extent : type.shape) count *= extent.value();
  if (type.dtype.shares_words()) count = word_of(type.dtype, count - 1) + 1;
  return count * type.dtype.word_bytes();
}

Range bytes_of(const TensorData& data) {
  const auto [first, last] = bytes_under(data);
  return {reinterpret_cast<intptr_t>(first), reinterpret_cast<intptr_t>(last)};
}

}  // namespace

std::pair<std::byte*, std::byte*> bytes_under(const TensorData& data) {
  if (data.layout.is_row_major() && data.first == 0)
    return {data.origin, data.origin + count_bytes(data.type) - 1};
  const DType dtype = data.type.dtype;
  const auto [low, high] = data.layout.span(data.type.shape);
  return {data.origin + word_of(dtype, data.first + low) * dtype.word_bytes(),
          data.origin + (word_of(dtype, data.first + high - 1) + 1) * dtype.word_bytes() - 1};
}

Tensor::Tensor(const Value* value) : value_(value->graph->shared_from_this(), value) {}

Tensor Tensor::empty(TensorType type) {
  check_data_type(type);
  std::shared_ptr<Storage> storage = Storage::allocate(count_bytes(type));
  std::byte* origin = storage->data();
  // Stores leave the spare part of a last word as it is.
  if (type.dtype.shares_words() && storage->bytes() > 0)
    std::memset(origin + storage->bytes() - sizeof(uint32_t), 0, sizeof(uint32_t));
  return Tensor(
      std::make_shared<const TensorData>(std::move(type), std::move(storage), Layout(), origin));
}

Tensor Tensor::empty(TensorType type, const std::string& device) {
  const DeviceMemory* memory = DeviceMemory::of(device);
  if (memory == nullptr) return empty(std::move(type));
  check_data_type(type);
  const int64_t bytes = count_bytes(type);
  std::shared_ptr<Storage> storage = memory->allocate(bytes);
  std::byte* origin = storage->data();
  if (type.dtype.shares_words() && bytes > 0) {
    memory->clear(origin + bytes - sizeof(uint32_t), sizeof(uint32_t));
    memory->wait();
  }
  return Tensor(
      std::make_shared<const TensorData>(std::move(type), std::move(storage), Layout(), origin));
}

Tensor Tensor::zeros(TensorType type, const std::string& device) {
  check_data_type(type);
  const int64_t bytes = count_bytes(type);
  const DeviceMemory* memory = DeviceMemory::of(device);
  if (memory == nullptr) return from_storage(Storage::zeros(bytes), std::move(type));
  std::shared_ptr<Storage> storage = memory->allocate(bytes);
  memory->clear(storage->data(), bytes);
  memory->wait();
  return from_storage(std::move(storage), std::move(type));
}

Tensor Tensor::from_storage(std::shared_ptr<Storage> storage, TensorType type, int64_t byte_offset,
                            std::optional<Ints> strides) {
  check_data_type(type);
  if (strides && strides->size() != type.shape.size()) {
    fail(ErrorKind::kValue, "a tensor of type ", type, " cannot have the strides ", *strides);
  }
  Layout layout = strides ? Layout::strided(type.shape, std::move(*strides)) : Layout();
  const auto [low, high] = layout.span(type.shape);
  const DType dtype = type.dtype;
  const Dim first = Dim(word_of(dtype, low)) * dtype.word_bytes() + byte_offset;
  const Dim end = (Dim(word_of(dtype, high - 1)) + 1) * dtype.word_bytes() + byte_offset;
  if (low == high) {
    byte_offset = 0;
  } else if (first.value() < 0 || std::cmp_greater(end.value(), storage->bytes())) {
    fail(ErrorKind::kValue, "a tensor of type ", type, " takes bytes ", first, " to ", end,
         " of storage that has ", storage->bytes());
  }
  std::byte* origin = storage->data() + byte_offset;
  if (dtype.shares_words() && low != high && reinterpret_cast<uintptr_t>(origin) % 4 != 0)
    fail(ErrorKind::kValue, "a tensor of type ", type, " needs memory that is aligned to 4 bytes");
  if (!storage->is_on_host() && reinterpret_cast<uintptr_t>(origin) % dtype.word_bytes() != 0) {
    fail(ErrorKind::kValue, "on ", storage->device(), ", a tensor of type ", type,
         " needs memory that is aligned to ", dtype.word_bytes(), " bytes");
  }
  return Tensor(std::make_shared<const TensorData>(std::move(type), std::move(storage),
                                                   std::move(layout), origin));
}

const void* Tensor::identity() const {
  return has_data() ? static_cast<const void*>(data_.get()) : value_.get();
}

const TensorType& Tensor::type() const { return value_ != nullptr ? value_->type : held().type; }

std::string Tensor::name() const { return value_ != nullptr ? value_->name : ""; }

bool Tensor::is_aliased() const {
  return value_ != nullptr ? value_->root->has_views : storage()->has_views();
}

const TensorData& Tensor::held() const {
  if (data_ != nullptr) return *data_;
  if (value_ == nullptr) fail(ErrorKind::kValue, "the tensor is undefined");
  fail(ErrorKind::kValue, "the tensor (", value_->type,
       ") belongs to a graph, so has no data; make it an output and run a session");
}

Tensor Tensor::to(const std::string& device) const {
  return this->device() == DeviceMemory::name_for(device) ? *this : copy_to(device);
}

void* Tensor::checked_data(DType expected, bool for_writing) const {
  if (dtype() != expected) {
    fail(ErrorKind::kType, "data: asked for ", expected, ", but the tensor is ", type());
  }
  if (!is_contiguous()) {
    fail(ErrorKind::kValue, "data: the tensor is not contiguous; use to_vector() or contiguous()");
  }
  if (for_writing && !storage()->writable()) {
    fail(ErrorKind::kValue, "data: the memory is read-only; ask for a const element type");
  }
  return raw_data();
}

Tensor Tensor::convert(DType target) const {
  // A `bool` in memory may be any byte, which a C++ `bool` may not.
  if (dtype() == target && !target.is_bool()) return contiguous();
  if (!is_on_host()) return to("cpu").convert(target).to(device());
  const Tensor source = codes();
  const Tensor result = empty({target.code(), shape()});
  const int64_t count = numel().value();
  for (int64_t i = 0; i < count; ++i) {
    Scalar::load(dtype(), source.raw_data() + i * dtype().bytes())
        .store(target, result.raw_data() + i * target.bytes());
  }
  return tensor_from_codes(result, target);
}

Scalar Tensor::item() const {
  if (held().type.shape.numel() != 1) {
    fail(ErrorKind::kValue, "item: needs exactly one element, but the tensor is ", type());
  }
  return at(0);
}

Scalar Tensor::at(int64_t position) const {
  const TensorData& data = held();
  if (position < 0 || position >= numel().value()) {
    fail(ErrorKind::kIndex, "at: position ", position, " is outside ", type());
  }
  if (!is_on_host()) {
    const Cell cell = cell_of(data, position);
    TensorData one = {{dtype(), {}}, data.storage, {}, cell.word, nullptr, cell.slot};
    one.shares_last_word = dtype().shares_words();
    return Tensor(std::make_shared<const TensorData>(std::move(one))).copy_to("cpu").at(0);
  }
  if (!dtype().shares_words()) return Scalar::load(dtype(), cell_of(data, position).word);
  uint32_t code = 0;
  read_codes(data, position, {&code, 1});
  return Scalar::load(dtype(), &code);
}

const std::shared_ptr<Storage>& Tensor::storage() const { return held().storage; }

std::byte* Tensor::raw_data() const {
  if (!is_on_host()) [[unlikely]] {
    fail(ErrorKind::kValue, "the tensor (", type(), ") lies on ", device(),
         ", whose memory the host cannot reach; copy it with to(\"cpu\")");
  }
  return address();
}

std::byte* Tensor::address() const {
  const TensorData& data = held();
  PLAIT_CHECK(DeviceReservation::of(*data.storage) == nullptr, "it has to be committed first");
  return data.joint == nullptr ? data.origin : cell_of(data, 0).word;
}

bool Tensor::is_contiguous() const {
  const TensorData& data = held();
  if (data.type.dtype.shares_words()) return fills_words(data);
  // An element's size is a power of two.
  return data.joint == nullptr && data.layout.is_row_major() &&
         (reinterpret_cast<uintptr_t>(data.origin) & (data.type.dtype.bytes() - 1)) == 0;
}

std::optional<Ints> Tensor::strides() const {
  if (held().joint != nullptr) return std::nullopt;
  return data_->layout.strides(shape());
}

bool Tensor::is_writable() const { return write_obstacle(held()) == nullptr; }

bool Tensor::may_overlap(const Tensor& other) const {
  if (!storage()->is_beside(*other.storage())) return false;
  if (held().joint == nullptr && other.held().joint == nullptr) {
    const Range a = bytes_of(*data_);
    const Range b = bytes_of(*other.data_);
    return std::max(a.low, b.low) <= std::min(a.high, b.high);
  }
  BoxIndex spans;
  for (const TensorData* leaf : leaves_of(held())) spans.add({bytes_of(*leaf)});
  return std::ranges::any_of(leaves_of(other.held()), [&](const TensorData* leaf) {
    return spans.any_meeting({bytes_of(*leaf)}, [](size_t) { return true; });
  });
}

std::pair<int64_t, int64_t> Tensor::span() const {
  std::pair<int64_t, int64_t> span = {INT64_MAX, INT64_MIN};
  for (const TensorData* leaf : leaves_of(held())) {
    const Range bytes = bytes_of(*leaf);
    if (bytes.low > bytes.high) continue;
    span = {std::min<int64_t>(span.first, bytes.low), std::max<int64_t>(span.second, bytes.high)};
  }
  return span;
}

Tensor Tensor::copy() const {
  if (!is_on_host()) return copy_to(device());
  if (is_reserved(*this)) return from_stretches(type(), stretches_of(*this));
  Tensor result = empty(held().type);
  copy_elements(*data_, *result.data_);
  return result;
}

Tensor Tensor::copy_to(const std::string& device) const {
  if (is_on_host() && DeviceMemory::of(device) == nullptr) return copy();
  Tensor result = is_reserved(*this) ? reserved_zeros(type(), device) : empty(type(), device);
  copy_elements(*data_, *result.data_);
  return result;
}

void Tensor::assign(const Tensor& source) const {
  const TensorData& to = held();
  if (source.held().type != to.type) {
    fail(source.dtype() == dtype() ? ErrorKind::kValue : ErrorKind::kType, "cannot assign ",
         source.type(), " to ", to.type);
  }
  if (const char* obstacle = write_obstacle(to))
    fail(ErrorKind::kValue, "cannot write to ", obstacle);
  if (is_reserved(*this) && is_reserved(source)) {
    if (storage().get() == source.storage().get()) return;
    if (is_on_host() && source.is_on_host()) return assign_reserved(*this, source);
  }
  const bool both_joined = to.joint != nullptr && source.data_->joint != nullptr;
  copy_elements((both_joined || may_overlap(source) ? source.copy() : source).held(), to);
}

Tensor Tensor::view(Shape shape, const Index& source) const {
  storage()->note_view();
  return Tensor(std::make_shared<const TensorData>(view_of(*this, std::move(shape), source)));
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  constexpr int64_t kMostShown = 16;
  if (!tensor.defined()) return out << "undefined";
  out << tensor.type();
  if (!tensor.has_data()) return out;
  const int64_t count = tensor.numel().value();
  const auto show = [&](int64_t position) { return tensor.at(position).to_string(tensor.dtype()); };
  return out << " {" << join(Ints::range(0, std::min(count, kMostShown)), ", ", show)
             << (count > kMostShown ? ", ...}" : "}");
}

Tensor tensor_from_bytes(std::span<const std::byte> bytes, TensorType type) {
  check_data_type(type);
  if (type.dtype.shares_words() && type.nbytes() != bytes.size()) {
    fail(ErrorKind::kValue, "tensor: ", type, " takes ", type.nbytes(), " bytes, but ",
         bytes.size(), " were given");
  }
  if (type.nbytes() != bytes.size()) {
    fail(ErrorKind::kValue, "tensor: ", type, " has ", type.shape.numel(), " elements, but ",
         bytes.size() / type.dtype.bytes(), " were given");
  }
  Tensor result = Tensor::empty(std::move(type));
  if (!bytes.empty()) std::memcpy(result.raw_data(), bytes.data(), bytes.size());
  return result;
}

Tensor scalar_tensor(const Scalar& value, DType dtype) {
  Tensor result = Tensor::empty({dtype, {}});
  value.store(dtype, result.raw_data());
  return result;
}

Tensor borrow(void* data, TensorType type, bool writable) {
  check_data_type(type);
  const int64_t bytes = type.nbytes().value();
  if (data == nullptr && bytes > 0) fail(ErrorKind::kValue, "borrow: the pointer is null");
  return Tensor::from_storage(Storage::borrow(data, bytes, nullptr, writable), std::move(type));
}

}  // namespace plait
