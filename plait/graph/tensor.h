// A `Tensor` is a handle: to a value in a graph, or to storage seen through an index map.
// Copying one shares it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <map>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "plait/core/scalar.h"
#include "plait/core/shape.h"
#include "plait/core/storage.h"

namespace plait {

class Graph;
struct TensorData;
struct Value;

class Tensor {
 public:
  // Refers to nothing; anything but `defined()` throws.
  Tensor() = default;
  explicit Tensor(const Value* value);
  explicit Tensor(std::shared_ptr<const TensorData> data) : data_(std::move(data)) {}

  // Contiguous, uninitialised host memory.
  static Tensor empty(TensorType type);
  // The same in the memory of a device.
  static Tensor empty(TensorType type, const std::string& device);
  static Tensor zeros(TensorType type, const std::string& device);
  // Element (0, 0...) lies `byte_offset` bytes into `storage`. `strides` count elements, may be
  // zero or negative, and default to row-major. Throws if an element lies outside the storage.
  static Tensor from_storage(std::shared_ptr<Storage> storage, TensorType type,
                             int64_t byte_offset = 0, std::optional<Ints> strides = std::nullopt);

  bool defined() const { return value_ != nullptr || data_ != nullptr; }
  bool has_data() const { return data_ != nullptr; }
  // The graph's value, or null for a tensor that holds data.
  const Value* value() const { return value_.get(); }
  // Equal for copies of one handle, and for handles to one value.
  const void* identity() const;

  const TensorType& type() const;
  const Shape& shape() const { return type().shape; }
  DType dtype() const { return type().dtype; }
  int rank() const { return shape().rank(); }
  Dim numel() const { return shape().numel(); }
  Dim nbytes() const { return type().nbytes(); }
  std::string name() const;
  // True of a view, and of its source once the view is built.
  bool is_aliased() const;

  // The rest is for tensors that hold data, and throws for others.

  // Whose memory holds it. Host memory is "cpu", whichever device computed the contents.
  const std::string& device() const { return storage()->device(); }
  bool is_on_host() const { return storage()->is_on_host(); }
  // This tensor if `device` can use its memory, else a copy that it can.
  Tensor to(const std::string& device) const;

  // Needs the exact dtype, a contiguous tensor on the host, and unless `T` is const, writable
  // memory.
  template <typename T>
  T* data() const {
    return static_cast<T*>(checked_data(DType::of<T>(), !std::is_const_v<T>));
  }
  // These convert, as a cast does.
  template <typename T>
  T item() const {
    return item().as<T>();
  }
  template <typename T>
  std::vector<T> to_vector() const {
    const Tensor converted = to("cpu").convert(DType::of<T>());
    const T* first = converted.data<const T>();
    return std::vector<T>(first, first + converted.numel().value());
  }
  Scalar item() const;
  // A contiguous tensor of `dtype`, cast one element at a time. It may be this one.
  Tensor convert(DType dtype) const;
  // The bits of each element, in a contiguous tensor of `dtype().code()`. It may share the memory.
  Tensor codes() const;
  // The element at a row-major position.
  Scalar at(int64_t position) const;

  // A view that `concat_` made may show several, and this is then the first.
  const std::shared_ptr<Storage>& storage() const;
  // The address of element (0, 0...), or of the word that it shares. Throws unless on the host.
  std::byte* raw_data() const;
  // The same in whichever memory holds it: for launches and arithmetic, never to be dereferenced.
  std::byte* address() const;
  // Row-major with no gaps, and aligned to its element size. It shares no word with other elements.
  bool is_contiguous() const;
  // In elements. There are none if the index map is not affine, as after flattening a transpose or
  // after `concat_`.
  std::optional<Ints> strides() const;
  // False for read-only memory, and for a view that shows an element twice.
  bool is_writable() const;
  // Whether the spans of bytes that hold the two tensors meet. `aliases` answers per element.
  bool may_overlap(const Tensor& other) const;
  // The addresses of its first and last bytes, in its memory. The first is the greater if empty.
  std::pair<int64_t, int64_t> span() const;

  // A contiguous copy in memory of its own, beside this one or on `device`.
  Tensor copy() const;
  Tensor copy_to(const std::string& device) const;
  // This tensor if it is contiguous, else a copy.
  Tensor contiguous() const { return is_contiguous() ? *this : copy(); }
  // Overwrites the elements with those of `source`, which has the same type. It may overlap, or
  // lie on another device.
  void assign(const Tensor& source) const;
  // An alias of `shape` whose element at `index_over(shape, "i")` is this tensor's at `source`.
  // The row-major position of `source` must be affine in that index.
  Tensor view(Shape shape, const Index& source) const;
  // Where the elements lie, as graph/layout.h describes it.
  const TensorData& held() const;

 private:
  void* checked_data(DType dtype, bool for_writing) const;

  std::shared_ptr<const Value> value_;  // Keeps its graph alive.
  std::shared_ptr<const TensorData> data_;
};

using TensorMap = std::map<std::string, Tensor, std::less<>>;

// Prints the type, and the first elements if there are any.
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

// A tensor that holds a copy of `bytes`, which must be exactly as many as `type` takes.
Tensor tensor_from_bytes(std::span<const std::byte> bytes, TensorType type);
// The reverse of `Tensor::codes`.
Tensor tensor_from_codes(const Tensor& codes, DType dtype);
// A tensor of rank 0 that holds `value`, cast to `dtype`.
Tensor scalar_tensor(const Scalar& value, DType dtype);
// A contiguous tensor on the caller's memory, which must outlive it.
Tensor borrow(void* data, TensorType type, bool writable = true);

template <typename T>
Tensor borrow(T* data, Shape shape) {
  return borrow(const_cast<std::remove_const_t<T>*>(data), {DType::of<T>(), std::move(shape)},
                !std::is_const_v<T>);
}

// These copy `values`.
template <typename T>
Tensor tensor(std::span<const T> values, Shape shape) {
  return tensor_from_bytes(std::as_bytes(values), {DType::of<T>(), std::move(shape)});
}
template <typename T, size_t kExtent>
Tensor tensor(std::span<T, kExtent> values, Shape shape) {
  return tensor_from_bytes(std::as_bytes(values), {DType::of<T>(), std::move(shape)});
}
template <typename T>
Tensor tensor(const std::vector<T>& values, Shape shape) {
  if constexpr (std::is_same_v<T, bool>) {
    const std::vector<uint8_t> bytes(values.begin(), values.end());
    return tensor_from_bytes(std::as_bytes(std::span(bytes)), {DType::kBool, std::move(shape)});
  } else {
    return tensor(std::span(values), std::move(shape));
  }
}
template <typename T>
Tensor tensor(const std::vector<T>& values) {
  return tensor(values, Shape{values.size()});
}
template <typename T>
Tensor tensor(std::initializer_list<T> values, Shape shape) {
  return tensor(std::span(values.begin(), values.size()), std::move(shape));
}
template <typename T>
Tensor tensor(std::initializer_list<T> values) {
  return tensor(values, Shape{values.size()});
}

}  // namespace plait
