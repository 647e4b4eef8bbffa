// Quantising a graph's weights. python/plait/_quantize_weights.py gives the results their classes.
#include "plait/runtime/quantize_weights.h"
#include "python/bindings/graph.h"

namespace plait::python {
namespace {

nb::tuple members_of(const Deviation& deviation) {
  return nb::make_tuple(to_python(deviation.name), to_tuple(deviation.type.shape),
                        to_python(deviation.type.dtype), deviation.max_error, deviation.rms_error,
                        deviation.relative_error);
}

nb::tuple quantize(const Ir& ir, nb::handle bits, nb::handle group_size, nb::handle symmetric) {
  const QuantizeOptions options{to_integer(bits, "quantize_weights: bits"),
                                to_integer(group_size, "quantize_weights: group_size"),
                                to_bool(symmetric, "quantize_weights: symmetric")};
  const QuantizedIr result = quantize_weights(ir, options);
  nb::list weights, kept;
  for (const QuantizedIr::Weight& weight : result.weights) {
    weights.append(
        nb::make_tuple(members_of(weight), weight.axis, weight.bytes_before, weight.bytes_after));
  }
  for (const auto& [name, type, reason] : result.kept)
    kept.append(nb::make_tuple(to_python(name), to_python(reason)));
  return nb::make_tuple(result.ir, weights, kept, result.bytes_before, result.bytes_after);
}

// `inputs` holds pairs of a name and a tensor with data.
nb::list compare(const Ir& original, const Ir& changed, const nb::list& inputs, nb::handle device) {
  TensorMap tensors;
  for (const nb::handle pair : inputs) {
    const Tensor* tensor = if_tensor(pair[1]);
    if (tensor == nullptr) fail_type("quantize_weights: an input", "a tensor", pair[1]);
    tensors[to_text(pair[0], "quantize_weights: an input's name")] = *tensor;
  }
  const std::vector<std::string> devices = {to_text(device, "quantize_weights: device")};
  nb::list deviations;
  for (const Deviation& deviation : compare_outputs(original, changed, tensors, devices))
    deviations.append(members_of(deviation));
  return deviations;
}

}  // namespace

void bind_quantization(nb::module_& module) {
  module.def("quantize_weights", quantize);
  module.def("compare_outputs", compare);
}

}  // namespace plait::python
