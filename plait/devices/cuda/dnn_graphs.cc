#include "plait/devices/cuda/dnn_graphs.h"

#include <limits>
#include <optional>

namespace plait::cuda::dnn {
namespace {

cudnnDataType_t data_type(DType dtype) {
  if (dtype.bytes() == 4) return CUDNN_DATA_FLOAT;
  return dtype == DType::kFloat16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
}

// Every operation computes in `float32`, unless it says otherwise.
class Builder {
 public:
  explicit Builder(DType dtype) : type_(data_type(dtype)) {}

  Descriptor stored(Slot slot, const Strided& array) {
    operations_.slots.emplace_back(next_id_, slot);
    return tensor(array, type_).finalize();
  }
  // One that is never stored.
  Descriptor passing(const Strided& array, cudnnDataType_t type = CUDNN_DATA_FLOAT) {
    return tensor(array, type)
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, true)
        .finalize();
  }
  Descriptor number(float value) {
    operations_.numbers.emplace_back(next_id_, value);
    return tensor({{1, 1, 1, 1}, {1, 1, 1, 1}}, CUDNN_DATA_FLOAT)
        .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, true)
        .finalize();
  }

  static Descriptor function(cudnnPointwiseMode_t mode, cudnnDataType_t type = CUDNN_DATA_FLOAT) {
    return Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
        .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
        .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, type);
  }

  // These give `result`.
  Descriptor apply(Descriptor function, const std::vector<Descriptor>& operands,
                   Descriptor result) {
    constexpr std::array kNames = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                                   CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                   CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
    Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, {function.finalize()});
    for (size_t i = 0; i < operands.size(); ++i) operation.set(kNames.at(i), {operands[i]});
    add(operation.set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {result}));
    return result;
  }
  Descriptor apply(cudnnPointwiseMode_t mode, const std::vector<Descriptor>& operands,
                   Descriptor result) {
    return apply(function(mode), operands, std::move(result));
  }

  Descriptor multiply(const Descriptor& left, const Descriptor& right, Descriptor result) {
    Descriptor product(CUDNN_BACKEND_MATMUL_DESCRIPTOR);
    product.set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
    add(Descriptor(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
            .set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, {left})
            .set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, {right})
            .set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, {result})
            .set(CUDNN_ATTR_OPERATION_MATMUL_DESC, {product.finalize()}));
    return result;
  }

  Descriptor reduce(cudnnReduceTensorOp_t op, const Descriptor& x, Descriptor result) {
    Descriptor reduction(CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
    reduction.set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, op)
        .set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
    add(Descriptor(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
            .set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, {x})
            .set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, {result})
            .set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, {reduction.finalize()}));
    return result;
  }

  // The groups follow from the channels of `x` and of the weights.
  Descriptor convolve(const Convolution& form, Descriptor result) {
    Descriptor window(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    window.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
        .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
        .set<int64_t>(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64,
                      std::ssize(form.strides))
        .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, form.strides)
        .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, form.dilations)
        .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, form.before)
        .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, form.after);
    add(Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, {stored(kX, form.x)})
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, {stored(kW, form.w)})
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, {result})
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, {window.finalize()})
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F));
    return result;
  }

  Operations finish() { return std::move(operations_); }

 private:
  Descriptor tensor(const Strided& array, cudnnDataType_t type) {
    return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, array.shape)
        .set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, array.strides)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, next_id_++)
        .set<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, kOperandAlignment);
  }
  void add(Descriptor operation) { operations_.list.push_back(operation.finalize()); }

  cudnnDataType_t type_;
  int64_t next_id_ = 1;
  Operations operations_;
};

Strided row_major(int64_t batch, int64_t heads, int64_t rows, int64_t columns) {
  return {{batch, heads, rows, columns}, {heads * rows * columns, rows * columns, columns, 1}};
}

}  // namespace

Operations operations_for(const Convolution& form, const Request& request) {
  const Epilogue& epilogue = request.epilogue;
  const bool has_relu = epilogue.activation == common::Activation::kRelu;
  Builder graph(request.dtype);
  int steps = int{epilogue.residual} + int{epilogue.bias} + int{has_relu};
  const auto next = [&] { return steps-- == 0 ? graph.stored(kY, form.y) : graph.passing(form.y); };
  Descriptor value = graph.convolve(form, next());
  // The precompiled engines take only this order.
  if (epilogue.residual)
    value = graph.apply(CUDNN_POINTWISE_ADD, {value, graph.stored(kResidual, form.y)}, next());
  if (epilogue.bias) {
    const size_t rank = form.y.shape.size();
    Strided bias{std::vector<int64_t>(rank, 1), std::vector<int64_t>(rank, form.y.shape[1])};
    std::swap(bias.shape[1], bias.strides[1]);
    value = graph.apply(CUDNN_POINTWISE_ADD, {value, graph.stored(kBias, bias)}, next());
  }
  if (has_relu) {
    graph.apply(Builder::function(CUDNN_POINTWISE_RELU_FWD)
                    .set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION,
                         CUDNN_PROPAGATE_NAN),
                {value}, next());
  }
  return graph.finish();
}

Operations operations_for(const Attention& form, const Request& request) {
  const std::vector<int64_t>& shape = form.query.shape;
  const Strided all = row_major(shape[0], shape[1], shape[2], form.key.shape[2]);
  const Strided each = row_major(shape[0], shape[1], shape[2], 1);
  Strided turned_key = form.key;
  std::swap(turned_key.shape[2], turned_key.shape[3]);
  std::swap(turned_key.strides[2], turned_key.strides[3]);

  Builder graph(request.dtype);
  Descriptor scores = graph.multiply(graph.stored(kX, form.query), graph.stored(kW, turned_key),
                                     graph.passing(all));
  scores = graph.apply(CUDNN_POINTWISE_MUL, {scores, graph.number(form.scale)}, graph.passing(all));
  if (form.mask)
    scores = graph.apply(CUDNN_POINTWISE_ADD, {scores, graph.stored(kMask, *form.mask)},
                         graph.passing(all));
  if (form.causal) {
    const auto positions = [&](int64_t axis) {
      return graph.apply(Builder::function(CUDNN_POINTWISE_GEN_INDEX, CUDNN_DATA_INT32)
                             .set(CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, axis),
                         {scores}, graph.passing(all, CUDNN_DATA_INT32));
    };
    const Descriptor seen =
        graph.apply(Builder::function(CUDNN_POINTWISE_CMP_GE, CUDNN_DATA_BOOLEAN),
                    {positions(2), positions(3)}, graph.passing(all, CUDNN_DATA_BOOLEAN));
    scores = graph.apply(CUDNN_POINTWISE_BINARY_SELECT,
                         {scores, graph.number(-std::numeric_limits<float>::infinity()), seen},
                         graph.passing(all));
  }
  const Descriptor peak = graph.reduce(CUDNN_REDUCE_TENSOR_MAX, scores, graph.passing(each));
  const Descriptor lowered = graph.apply(CUDNN_POINTWISE_SUB, {scores, peak}, graph.passing(all));
  const Descriptor raised = graph.apply(CUDNN_POINTWISE_EXP, {lowered}, graph.passing(all));
  const Descriptor total = graph.reduce(CUDNN_REDUCE_TENSOR_ADD, raised, graph.passing(each));
  // Only training needs this, but no engine takes a softmax without it.
  const Descriptor logarithm = graph.apply(CUDNN_POINTWISE_LOG, {total}, graph.passing(each));
  graph.apply(CUDNN_POINTWISE_ADD, {peak, logarithm}, graph.passing(each));
  const Descriptor weights = graph.apply(CUDNN_POINTWISE_DIV, {raised, total},
                                         graph.passing(all, data_type(request.dtype)));
  graph.multiply(weights, graph.stored(kValue, form.value), graph.stored(kY, form.y));
  return graph.finish();
}

}  // namespace plait::cuda::dnn
