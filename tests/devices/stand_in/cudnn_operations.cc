// What each operation of cuDNN's computes.
#include <algorithm>
#include <numbers>
#include <numeric>

#include "tests/devices/stand_in/descriptor.h"

namespace stand_in {
namespace {

using Numbers = std::vector<int64_t>;

// Calls `visit` with each index within `shape`, the last axis fastest.
template <typename Visit>
void for_each_index(const Numbers& shape, const Visit& visit) {
  Numbers index(shape.size());
  for (size_t axis = 0; axis < shape.size();) {
    visit(index);
    for (axis = shape.size() - 1; axis < shape.size() && ++index[axis] == shape[axis]; --axis)
      index[axis] = 0;
  }
}

// Row-major.
struct Array {
  explicit Array(Numbers extents)
      : shape(std::move(extents)),
        values(std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies())) {}

  // An extent of 1 repeats.
  size_t place(const Numbers& index) const {
    size_t position = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      position = position * shape[axis] + (shape[axis] == 1 ? 0 : index[axis]);
    return position;
  }
  double operator[](const Numbers& index) const { return values[place(index)]; }
  double& operator[](const Numbers& index) { return values[place(index)]; }

  Numbers shape;
  std::vector<double> values;
};

Array channels_last(const Array& array) {
  Numbers order = array.shape;
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  Array moved(order);
  const size_t channels = array.shape[1], places = array.values.size() / array.shape[0] / channels;
  for (size_t i = 0; i < array.values.size(); ++i)
    moved.values[(i / places / channels * places + i % places) * channels + i / places % channels] =
        array.values[i];
  return moved;
}

double dot(const double* a, const double* b, int64_t count) {
  return std::transform_reduce(a, a + count, b, 0.0);
}

class Interpreter {
 public:
  Interpreter(const Execution& execution, const Gpu& gpu) : execution_(execution), gpu_(gpu) {}

  void run(const Descriptor& operation) {
    if (operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
      return convolve(operation);
    if (operation.type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) return multiply(operation);
    if (operation.type == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR) return reduce(operation);
    apply(operation);
  }

 private:
  static Numbers shape_of(const Descriptor& tensor) {
    return tensor.all<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS);
  }
  static int64_t id_of(const Descriptor& tensor) {
    return tensor.one<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID);
  }
  static Format format_of(const Descriptor& tensor) {
    const auto type = tensor.one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE);
    return type == CUDNN_DATA_HALF       ? Format::kHalf
           : type == CUDNN_DATA_BFLOAT16 ? Format::kBrain
                                         : Format::kSingle;
  }

  // Calls `visit` with the memory of each element, in row-major order.
  template <typename Visit>
  void for_each_element(const Descriptor& tensor, const Visit& visit) const {
    const Numbers shape = shape_of(tensor),
                  strides = tensor.all<int64_t>(CUDNN_ATTR_TENSOR_STRIDES);
    expect(std::ranges::min(shape) > 0 && std::ranges::min(strides) >= 0,
           "a tensor is empty, or has a negative stride");
    const auto offset = [&](const Numbers& index) {
      return std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0});
    };
    const size_t bytes = bytes_of(format_of(tensor));
    std::byte* start = memory_at(gpu_, execution_.addresses.at(id_of(tensor)),
                                 (offset(shape) - offset(Numbers(shape.size(), 1)) + 1) * bytes);
    for_each_index(shape, [&](const Numbers& index) { visit(start + offset(index) * bytes); });
  }

  const Array& read(const Descriptor& tensor) {
    const auto [known, added] = arrays_.try_emplace(id_of(tensor), shape_of(tensor));
    Array& array = known->second;
    if (!added) return array;
    expect(!tensor.has(CUDNN_ATTR_TENSOR_IS_VIRTUAL), "nothing makes a virtual tensor");
    auto next = array.values.begin();
    const Format format = format_of(tensor);
    if (tensor.has(CUDNN_ATTR_TENSOR_IS_BY_VALUE)) {
      *next = execution_.numbers.at(id_of(tensor));
    } else {
      for_each_element(tensor, [&](const std::byte* element) { *next++ = load(format, element); });
    }
    return array;
  }

  Array read_factor(const Descriptor& tensor) {
    Array array = read(tensor);
    const bool as_tf32 = execution_.as_tf32 && format_of(tensor) == Format::kSingle;
    if (!as_tf32 && !execution_.is_rough) return array;
    for (double& value : array.values)
      value = execution_.is_rough ? round_to_bits(value, 5) : to_tf32(value);
    return array;
  }

  void write(const Descriptor& tensor, Array array) {
    const Format format = format_of(tensor);
    auto next = array.values.begin();
    if (!tensor.has(CUDNN_ATTR_TENSOR_IS_VIRTUAL))
      return for_each_element(tensor, [&](std::byte* element) { store(format, element, *next++); });
    for (double& value : array.values) value = rounded(format, value);
    arrays_.emplace(id_of(tensor), std::move(array));
  }

  void convolve(const Descriptor& operation) {
    const Descriptor& window = operation.part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC);
    const Descriptor& result = operation.part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y);
    expect(window.one<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE) ==
               CUDNN_CROSS_CORRELATION,
           "it does not flip windows");
    for (const auto name :
         {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
          CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y}) {
      expect(operation.part(name).all<int64_t>(CUDNN_ATTR_TENSOR_STRIDES).at(1) == 1,
             "cuDNN's fast engines need the channels last, in the weights too");
    }
    const Array x =
        channels_last(read_factor(operation.part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X)));
    const Array w =
        channels_last(read_factor(operation.part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W)));
    const auto strides = window.all<int64_t>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
               dilations = window.all<int64_t>(CUDNN_ATTR_CONVOLUTION_DILATIONS);
    const auto before = window.all<int64_t>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
               after = window.all<int64_t>(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS);
    Array y(shape_of(result));
    const Numbers taps(w.shape.begin() + 1, w.shape.end() - 1);
    for (size_t i = 0; i < taps.size(); ++i)
      expect(y.shape[2 + i] ==
                 (x.shape[1 + i] + before[i] + after[i] - (taps[i] - 1) * dilations[i] - 1) /
                         strides[i] +
                     1,
             "a convolution's result has the wrong extent");
    const int64_t inputs = w.shape.back(), outputs = w.shape[0],
                  in_group = outputs / (x.shape.back() / inputs);
    const size_t each_filter = w.values.size() / outputs,
                 each_channel = y.values.size() / y.shape[0] / outputs;
    const auto alpha = operation.one<float>(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA);
    const std::vector<double> padding(x.shape.back());
    Numbers places = y.shape, source(x.shape.size());
    places[1] = 1;
    for_each_index(places, [&](const Numbers& place) {
      double* sums = &y[place];
      const double* filter = w.values.data();
      source[0] = place[0];
      for_each_index(taps, [&](const Numbers& tap) {
        bool is_inside = true;
        for (size_t i = 0; i < tap.size(); ++i) {
          source[1 + i] = place[2 + i] * strides[i] + tap[i] * dilations[i] - before[i];
          is_inside &= source[1 + i] >= 0 && source[1 + i] < x.shape[1 + i];
        }
        const double* channels = is_inside ? &x.values[x.place(source)] : padding.data();
        for (int64_t k = 0; k < outputs; ++k)
          sums[k * each_channel] +=
              alpha * dot(channels + k / in_group * inputs, filter + k * each_filter, inputs);
        filter += inputs;
      });
    });
    write(result, std::move(y));
  }

  // Each head of the right operand serves as many neighbours on the left as it must.
  void multiply(const Descriptor& operation) {
    const Array a = read_factor(operation.part(CUDNN_ATTR_OPERATION_MATMUL_ADESC)),
                b = read_factor(operation.part(CUDNN_ATTR_OPERATION_MATMUL_BDESC));
    const Descriptor& result = operation.part(CUDNN_ATTR_OPERATION_MATMUL_CDESC);
    Array c(shape_of(result));
    expect(a.shape[0] == b.shape[0] && a.shape[1] % b.shape[1] == 0 && a.shape[3] == b.shape[2] &&
               c.shape == Numbers{a.shape[0], a.shape[1], a.shape[2], b.shape[3]},
           "the extents of a product do not fit");
    for_each_index(a.shape, [&](const Numbers& at) {
      const double factor = a[at],
                   *line = &b.values[b.place({at[0], at[1] / (a.shape[1] / b.shape[1]), at[3], 0})];
      double* sums = &c[{at[0], at[1], at[2], 0}];
      for (int64_t column = 0; column < c.shape[3]; ++column) sums[column] += factor * line[column];
    });
    write(result, std::move(c));
  }

  void reduce(const Descriptor& operation) {
    const auto op = operation.part(CUDNN_ATTR_OPERATION_REDUCTION_DESC)
                        .one<cudnnReduceTensorOp_t>(CUDNN_ATTR_REDUCTION_OPERATOR);
    const Array& x = read(operation.part(CUDNN_ATTR_OPERATION_REDUCTION_XDESC));
    const Descriptor& result = operation.part(CUDNN_ATTR_OPERATION_REDUCTION_YDESC);
    Array y(shape_of(result));
    if (op == CUDNN_REDUCE_TENSOR_MAX) std::ranges::fill(y.values, -HUGE_VAL);
    for_each_index(x.shape, [&](const Numbers& at) {
      y[at] = op == CUDNN_REDUCE_TENSOR_MAX ? std::fmax(y[at], x[at]) : y[at] + x[at];
    });
    write(result, std::move(y));
  }

  double compute(cudnnPointwiseMode_t mode, const std::array<double, 3>& operands,
                 bool keeps_nan) const {
    const auto [x, b, t] = operands;
    // A fused softmax takes powers of 2, so it scales before it subtracts.
    const auto scaled = [](double score) {
      return std::isinf(static_cast<float>(score) * std::numbers::log2e_v<float>) ? score * HUGE_VAL
                                                                                  : score;
    };
    // clang-format off
    switch (mode) {
      case CUDNN_POINTWISE_ADD: return x + b;
      case CUDNN_POINTWISE_SUB: return scaled(x) - scaled(b);
      case CUDNN_POINTWISE_MUL: return x * b;
      case CUDNN_POINTWISE_DIV: return x / b;
      case CUDNN_POINTWISE_EXP: return std::exp(x);
      case CUDNN_POINTWISE_LOG: return std::log(x);
      case CUDNN_POINTWISE_CMP_GE: return x >= b ? 1 : 0;
      case CUDNN_POINTWISE_BINARY_SELECT: return t != 0 ? x : b;
      case CUDNN_POINTWISE_RELU_FWD: return x > 0 || (std::isnan(x) && keeps_nan && !execution_.loses_nan) ? x : 0;
      default: misuse("it does not know a pointwise mode");
    }
    // clang-format on
  }

  void apply(const Descriptor& operation) {
    const Descriptor& function = operation.part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    const Descriptor& result = operation.part(CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
    const auto mode = function.one<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE);
    const bool keeps_nan = function.has(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION);
    const int64_t axis =
        mode == CUDNN_POINTWISE_GEN_INDEX ? function.one<int64_t>(CUDNN_ATTR_POINTWISE_AXIS) : -1;
    Array y(shape_of(result));
    std::vector<const Array*> operands;
    for (const auto name :
         {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
          CUDNN_ATTR_OPERATION_POINTWISE_TDESC}) {
      if (!operation.has(name)) continue;
      expect(
          std::ranges::equal(operands.emplace_back(&read(operation.part(name)))->shape, y.shape,
                             [](int64_t own, int64_t whole) { return own == 1 || own == whole; }),
          "an operand does not broadcast");
    }
    for_each_index(y.shape, [&](const Numbers& at) {
      std::array<double, 3> values{};
      std::ranges::transform(operands, values.begin(),
                             [&](const Array* array) { return (*array)[at]; });
      y[at] = axis >= 0 ? static_cast<double>(at[axis]) : compute(mode, values, keeps_nan);
    });
    write(result, std::move(y));
  }

  const Execution& execution_;
  const Gpu& gpu_;
  std::map<int64_t, Array> arrays_;  // By the tensors' ids.
};

}  // namespace

void Execution::run(const Gpu& gpu) const {
  Interpreter interpreter(*this, gpu);
  for (const DescriptorPtr& operation : operations) interpreter.run(*operation);
}

}  // namespace stand_in
