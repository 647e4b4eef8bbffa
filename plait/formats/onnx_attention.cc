// `Attention`, written out as its specification has it. The compiler makes one node of that unless
// the scores are an output (passes/recognize_attention.cc).
#include <array>
#include <cmath>
#include <limits>

#include "plait/formats/onnx_importer.h"

namespace plait::onnx {
namespace {

constexpr double kNever = -std::numeric_limits<double>::infinity();

// The inputs' positions.
enum : uint8_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kKeyCounts };

// As [batch, heads, length, features].
Tensor by_head(Context& c, size_t position, std::string_view heads_attribute) {
  const Tensor& x = c.input(position);
  const std::optional<int64_t> heads = c.find<int64_t>(heads_attribute);
  if (x.rank() != c.input(kQuery).rank() || (x.rank() != 3 && x.rank() != 4)) {
    fail(ErrorKind::kValue, "expected Q, K and V all of rank 3 or all of rank 4, got ", x.type());
  }
  const Shape& shape = x.shape();
  if (x.rank() == 4) {
    if (heads && shape[1].is_static() && shape[1] != *heads) {
      fail(ErrorKind::kValue, "attribute ", quote(heads_attribute), " is ", *heads,
           ", but the input is ", x.type());
    }
    return x;
  }
  if (heads.value_or(0) < 1) {
    fail(ErrorKind::kValue, "inputs of rank 3 need a positive attribute ", quote(heads_attribute));
  }
  return ops::transpose(ops::reshape(x, {shape[0], shape[1], *heads, shape[2] / *heads}),
                        {0, 2, 1, 3});
}

// Each head of keys or values serves some heads of queries in a row.
Tensor repeat_heads(const Tensor& x, const Dim& heads) {
  const Shape& shape = x.shape();
  if (shape[1] == heads || shape[1] == 1) return x;
  if (heads.is_static() && shape[1].is_static() && heads / shape[1] * shape[1] != heads)
    fail(ErrorKind::kValue, heads, " heads of queries cannot share ", shape[1],
         " of keys or values");
  const Tensor spaced = ops::unsqueeze(x, 2);
  return ops::reshape(ops::broadcast_to(spaced, spaced.shape().with(2, heads / shape[1])),
                      shape.with(1, heads));
}

Tensor root_of_scale(Context& c, const Tensor& query) {
  const std::optional<double> scale = c.find<double>("scale");
  const Dim features = query.shape().back();
  if (!scale && !features.is_static()) {
    const Tensor count = Operand(features).to_tensor(query.dtype().arithmetic());
    return as_dtype(ops::rsqrt(ops::sqrt(count)), query.dtype());
  }
  const double whole = scale ? *scale : 1 / std::sqrt(static_cast<double>(features.value()));
  return Operand(std::sqrt(whole)).to_tensor(query.dtype());
}

// A mask that stops short hides the keys after it.
Tensor padded_mask(const Tensor& given, const TensorType& scores) {
  const bool selects = given.dtype().is_bool();
  Tensor mask = selects ? given : as_dtype(given, scores.dtype);
  if (mask.rank() > scores.shape.rank())
    fail(ErrorKind::kValue, "cannot broadcast the mask ", given.type(), " to ", scores.shape);
  if (mask.rank() > 0 && mask.shape().back() != scores.shape.back()) {
    const Shape none = Shape::filled(mask.rank(), 0);
    const Dim missing = scores.shape.back() - mask.shape().back();
    mask = ops::pad(mask, none, none.with(mask.rank() - 1, missing),
                    selects ? Operand(false) : Operand(kNever));
  }
  return mask;
}

// Which keys each query may see.
struct Visibility {
  void restrict_to(const Tensor& more) { allowed = allowed ? *allowed & more : more; }

  // Finding the first key that is allowed spares making the causal triangle.
  Tensor zeros_if_blind(const Tensor& rows) const {
    if (!allowed) return rows;
    if (!last) return ops::where(ops::any(*allowed, -1, true), rows, 0);
    const Tensor positions = ops::where(*allowed, keys, Scalar::highest(DType::kInt64));
    return ops::where(ops::min(positions, -1, true) <= *last, rows, 0);
  }

  Tensor keys;                      // Their positions.
  std::optional<Tensor> last{};     // If causal, the position of each query.
  std::optional<Tensor> allowed{};  // By everything else.
};

// What follows from the positions alone, of which `past` lie before the first query's.
Visibility visible_by_position(Context& c, const Shape& scores, const Dim& past) {
  const Tensor keys = ops::arange(0, scores[3], DType::kInt64);
  Tensor queries = ops::unsqueeze(ops::arange(past, past + scores[2], DType::kInt64), 1);
  Visibility visible{keys};
  if (c.opset() >= 24 && c.has_input(kKeyCounts)) {
    if (c.has_input(kPastKey))
      fail(ErrorKind::kValue, R"(inputs "nonpad_kv_seqlen" and "past_key" exclude each other)");
    const Tensor counts = ops::reshape(c.input(kKeyCounts), {scores[0], 1, 1, 1});
    queries = queries + (counts - scores[2]);
    visible.restrict_to(keys < counts);
  }
  if (c.flag("is_causal")) visible.last = queries;
  if (c.opset() < 25) return visible;
  const auto window = [&](std::string_view name, const Tensor& from, const Tensor& to) {
    const auto size = c.get<int64_t>(name, -1);
    if (size < -1)
      fail(ErrorKind::kValue, "attribute ", quote(name), " must be -1 or more, but is ", size);
    if (size >= 0) visible.restrict_to(to - from <= size);
  };
  window("left_window_size", keys, queries);
  window("right_window_size", queries, keys);
  return visible;
}

DType softmax_dtype(Context& c, DType own) {
  const std::optional<int64_t> code = c.find<int64_t>("softmax_precision");
  const DType dtype = code ? dtype_of(*code, R"(attribute "softmax_precision")") : own;
  if (!dtype.is_float())
    fail(ErrorKind::kValue, R"(attribute "softmax_precision" must be a float, but is )", dtype);
  return dtype;
}

Results attention(Context& c) {
  const Tensor query = by_head(c, kQuery, "q_num_heads");
  Tensor key = by_head(c, kKey, "kv_num_heads"), value = by_head(c, kValue, "kv_num_heads");
  const Dim fresh = key.shape()[2], heads = query.shape()[1];
  if (c.has_input(kPastKey) || c.has_input(kPastValue)) {
    key = ops::concat({c.input(kPastKey), key}, 2);
    value = ops::concat({c.input(kPastValue), value}, 2);
  }

  // Each of these four may be the last output.
  const Tensor root = root_of_scale(c, query);
  const Tensor products =
      ops::matmul(query * root, ops::matrix_transpose(repeat_heads(key, heads)) * root);
  const double cap = c.get("softcap", 0.0);
  const Tensor capped = cap > 0 ? ops::tanh(products / cap) * cap : products;
  Tensor scores = capped;
  Visibility visible = visible_by_position(c, scores.shape(), key.shape()[2] - fresh);
  const std::optional<Tensor> by_position = visible.allowed;
  if (c.has_input(kMask)) {
    const Tensor mask = padded_mask(c.input(kMask), scores.type());
    const Tensor spread = ops::broadcast_to(mask, scores.shape());
    scores = mask.dtype().is_bool() ? ops::where(spread, scores, kNever) : scores + spread;
    const Tensor sees = mask.dtype().is_bool() ? mask : mask != kNever;
    visible.restrict_to(mask.rank() > 0 ? sees : ops::unsqueeze(sees, 0));
  }
  if (by_position) scores = ops::where(*by_position, scores, kNever);
  if (visible.last) scores = ops::where(visible.keys <= *visible.last, scores, kNever);
  const Tensor weights =
      as_dtype(ops::softmax(as_dtype(scores, softmax_dtype(c, query.dtype()))), query.dtype());

  Tensor y = as_dtype(visible.zeros_if_blind(ops::matmul(weights, repeat_heads(value, heads))),
                      query.dtype());
  if (c.input(kQuery).rank() == 3) {
    const Shape shape = y.shape();
    y = ops::reshape(ops::transpose(y, {0, 2, 1, 3}), {shape[0], shape[2], shape[1] * shape[3]});
  }
  const auto mode = c.get<int64_t>("qk_matmul_output_mode", 0);
  if (mode < 0 || mode > 3)
    fail(ErrorKind::kValue, R"(attribute "qk_matmul_output_mode" must be 0 to 3, but is )", mode);
  if (c.output_count() < 4) return {y, key, value};
  return {y, key, value,
          mode == 3 ? visible.zeros_if_blind(weights) : std::array{products, capped, scores}[mode]};
}

}  // namespace

std::vector<Importer> attention_importers() { return {{"Attention", 23, attention}}; }

}  // namespace plait::onnx
