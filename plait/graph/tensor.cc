#include "plait/graph/tensor.h"

#include <cstring>
#include <ostream>
#include <utility>

#include "plait/graph/builder.h"
#include "plait/graph/graph.h"
#include "plait/graph/inference.h"
#include "plait/graph/layout.h"

namespace plait {

struct TensorData {
  TensorType type;
  std::shared_ptr<Storage> storage;
  std::byte* origin;  // What the layout's offsets count from.
  Layout layout;
  bool repeats = false;
};

namespace {

void check_data_type(const TensorType& type) {
  if (!type.shape.is_static()) {
    fail(ErrorKind::kValue, "a tensor with data needs a static shape, but was given ", type,
         "; named dimensions exist only in graphs");
  }
  check_type(type, "a tensor");
}

}  // namespace

Tensor::Tensor(const Value* value) : value_(value->graph->shared_from_this(), value) {}

Tensor Tensor::empty(TensorType type) {
  check_data_type(type);
  std::shared_ptr<Storage> storage = Storage::allocate(type.nbytes().value());
  std::byte* origin = storage->data();
  Tensor tensor;
  tensor.data_ =
      std::make_shared<const TensorData>(std::move(type), std::move(storage), origin, Layout());
  return tensor;
}

Tensor Tensor::from_storage(std::shared_ptr<Storage> storage, TensorType type, int64_t byte_offset,
                            std::optional<Ints> strides) {
  check_data_type(type);
  if (strides && strides->size() != type.shape.size()) {
    fail(ErrorKind::kValue, "a tensor of type ", type, " cannot have the strides ", *strides);
  }
  Layout layout = strides ? Layout::strided(type.shape, std::move(*strides)) : Layout();
  const auto [low, high] = layout.span(type.shape);
  const Dim first = Dim(low) * type.dtype.bytes() + byte_offset;
  const Dim end = Dim(high) * type.dtype.bytes() + byte_offset;
  if (low == high) {
    byte_offset = 0;
  } else if (first.value() < 0 || std::cmp_greater(end.value(), storage->bytes())) {
    fail(ErrorKind::kValue, "a tensor of type ", type, " takes bytes ", first, " to ", end,
         " of storage that has ", storage->bytes());
  }
  std::byte* origin = storage->data() + byte_offset;
  const bool repeats = layout.may_repeat(type.shape);
  Tensor tensor;
  tensor.data_ = std::make_shared<const TensorData>(std::move(type), std::move(storage), origin,
                                              std::move(layout), repeats);
  return tensor;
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
  held();
  return Executor::installed().transfer(*this, device);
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
  const Tensor source = contiguous();
  // A `bool` in memory may be any byte, which a C++ `bool` may not.
  if (dtype() == target && !target.is_bool()) return source;
  Tensor result = empty({target, shape()});
  const int64_t count = numel().value();
  for (int64_t i = 0; i < count; ++i) {
    Scalar::load(dtype(), source.raw_data() + i * dtype().bytes())
        .store(target, result.raw_data() + i * target.bytes());
  }
  return result;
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
  return Scalar::load(dtype(),
                      data.origin + data.layout.offset(shape(), position) * dtype().bytes());
}

const std::shared_ptr<Storage>& Tensor::storage() const { return held().storage; }

std::byte* Tensor::raw_data() const { return held().origin; }

bool Tensor::is_contiguous() const {
  const TensorData& data = held();
  return data.layout.is_row_major() &&
         reinterpret_cast<uintptr_t>(data.origin) % dtype().bytes() == 0;
}

std::optional<Ints> Tensor::strides() const { return held().layout.strides(shape()); }

bool Tensor::is_writable() const { return storage()->writable() && !held().repeats; }

bool Tensor::may_overlap(const Tensor& other) const {
  const auto bytes = [](const TensorData& data) {
    const auto [low, high] = data.layout.span(data.type.shape);
    const auto origin = reinterpret_cast<intptr_t>(data.origin);
    return std::pair(origin + low * data.type.dtype.bytes(),
                     origin + high * data.type.dtype.bytes());
  };
  const auto [first, end] = bytes(held());
  const auto [other_first, other_end] = bytes(other.held());
  return std::max(first, other_first) < std::min(end, other_end);
}

Tensor Tensor::copy() const {
  Tensor result = empty(held().type);
  result.assign(*this);
  return result;
}

void Tensor::assign(const Tensor& source) const {
  const TensorData& to = held();
  if (source.held().type != to.type) {
    fail(source.dtype() == dtype() ? ErrorKind::kValue : ErrorKind::kType, "cannot assign ",
         source.type(), " to ", to.type);
  }
  if (!is_writable()) {
    fail(ErrorKind::kValue, "cannot write to ",
         to.repeats ? "a view that may show one element twice, such as a broadcast"
                    : "read-only memory");
  }
  if (may_overlap(source)) return assign(source.copy());
  copy_elements(to.type, source.data_->origin, source.data_->layout, to.origin, to.layout);
}

Tensor Tensor::view(Shape shape, const Index& source) const {
  const TensorData& data = held();
  auto [layout, offset] = data.layout.compose(data.type.shape, shape, source);
  data.storage->note_view();
  const bool repeats = layout.may_repeat(shape);
  Tensor tensor;
  tensor.data_ = std::make_shared<const TensorData>(TensorType{dtype(), std::move(shape)}, data.storage,
                                              data.origin + offset * dtype().bytes(),
                                              std::move(layout), repeats || data.repeats);
  return tensor;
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
