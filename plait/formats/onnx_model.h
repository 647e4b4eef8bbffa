// An ONNX model as plain structures, so that only one file of the importer sees Protocol Buffers.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "plait/formats/io.h"
#include "plait/graph/tensor.h"

namespace plait::onnx {

// Decodes a stored tensor, and may be called once. Decoding waits so that a model's unsupported ops
// are reported before the unsupported dtypes that come with them, and unused weights cost nothing.
using TensorReader = std::function<Tensor()>;

// `monostate` stands for the kinds that no importer reads, such as graphs.
using AttributeValue = std::variant<std::monostate, int64_t, double, std::string, Ints,
                                    std::vector<float>, TensorReader>;

// One node of the model. An input or output that is left out has an empty name.
struct Operation {
  // The type, after its domain unless that is the default one.
  std::string qualified_type() const { return domain.empty() ? type : domain + "." + type; }

  std::string type, domain;
  std::string label;  // Its name in quotes, or else its position, such as #12.
  std::vector<std::string> inputs, outputs;
  std::map<std::string, AttributeValue, std::less<>> attributes;
};

// An input or output of the model.
struct Declaration {
  std::string name;
  int element_type = 0;  // 0 unless it is declared to be a tensor.
  // An extent that has neither a size nor a name is empty.
  std::optional<std::vector<std::optional<Dim>>> shape;
};

struct Model {
  int64_t opset = 0;  // Of the default domain, or 0 if the model does not import it.
  std::vector<Operation> operations;
  std::vector<Declaration> inputs, outputs;
  std::map<std::string, TensorReader, std::less<>> initializers;
};

// External data is looked for in the folder of `path`.
Model read_model(std::string_view bytes, const std::string& path);
// The same without ever holding the whole file beside its weights.
Model read_model(const InputFile& file);

// The dtype of one of ONNX's element types. If there is none, throws about `what`.
DType dtype_of(int64_t element_type, std::string_view what);

// Reads a tensor from the file that `entries` describe, which must lie in the folder of
// `model_path`. `what` names the tensor.
Tensor read_external(const std::map<std::string, std::string>& entries, const TensorType& type,
                     const std::string& model_path, std::string_view what);

}  // namespace plait::onnx
