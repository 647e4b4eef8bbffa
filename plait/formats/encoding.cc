#include "plait/formats/encoding.h"

#include <climits>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <variant>
#include <vector>

#include "plait/formats/container.h"
#include "plait/formats/graph.pb.h"
#include "plait/graph/inference.h"
#include "plait/graph/lang/text.h"
#include "plait/graph/op.h"
#include "plait/graph/reserved.h"
#include "plait/graph/statements.h"
#include "plait/graph/text.h"

namespace plait {
namespace {

void encode(const Dim& dim, wire::Dim& out) {
  if (dim.is_static()) return out.set_number(dim.value());
  out.set_expression(dim.to_string());
  // A dimension beyond the parser's limits must fail now, while the graph still exists.
  parse_dim(out.expression());
}

void encode(const Shape& shape, wire::Shape& out) {
  for (const Dim& dim : shape) encode(dim, *out.add_dims());
}

void encode(const TensorType& type, wire::Type& out) {
  out.set_dtype(type.dtype.name());
  encode(type.shape, *out.mutable_shape());
}

// What the graphs of one file share, while it is written.
struct Encoder {
  container::Writer writer;
  std::unordered_map<const Graph*, uint64_t> subgraphs;
  SequenceNumbers sequences;
  Codes codes;
  std::vector<Tensor> copies;  // That the writer is to read.
};

void encode(const Attribute& value, wire::Attribute& out, const Encoder& encoder) {
  switch (kind_of(value)) {
    case AttributeKind::kBool:
      return out.set_boolean(std::get<bool>(value));
    case AttributeKind::kInt:
      return out.set_integer(std::get<int64_t>(value));
    case AttributeKind::kFloat:
      return out.set_real(std::get<double>(value));
    case AttributeKind::kString:
      return out.set_text(std::get<std::string>(value));
    case AttributeKind::kDType:
      return out.set_dtype(std::get<DType>(value).name());
    case AttributeKind::kDim:
      return encode(std::get<Dim>(value), *out.mutable_dim());
    case AttributeKind::kInts:
      return out.mutable_ints()->mutable_values()->Add(std::get<Ints>(value).begin(),
                                                       std::get<Ints>(value).end());
    case AttributeKind::kShape:
      return encode(std::get<Shape>(value), *out.mutable_shape());
    case AttributeKind::kBody:
      return out.set_subgraph(encoder.subgraphs.at(std::get<Body>(value).get()));
    case AttributeKind::kCode:
      return out.set_kernel(encoder.codes.positions.at(std::get<lang::CodePtr>(value).get()));
  }
}

void encode(const Value& value, wire::Statement& out, Encoder& encoder) {
  container::Writer& writer = encoder.writer;
  if (value.kind == Value::Kind::kInput) {
    out.mutable_input()->set_name(value.name);
    return encode(value.type, *out.mutable_input()->mutable_type());
  }
  wire::Data& data = value.is_constant() ? *out.mutable_constant() : *out.mutable_variable();
  data.set_name(value.name);
  encode(value.type, *data.mutable_type());
  if (is_reserved(value.data)) {
    data.set_blob(UINT64_MAX);  // So that a release which knows no stretches refuses it.
    wire::Reserved& reserved = *data.mutable_reserved();
    for (const auto& [offset, bytes] : stretches_of(value.data)) {
      wire::Stretch& stretch = *reserved.add_stretches();
      stretch.set_offset(offset);
      stretch.set_blob(writer.add(bytes, /*shareable=*/false));
    }
    return;
  }
  // A copy clears the bits that are in no code, so equal graphs give equal bytes.
  const Tensor& tensor =
      value.dtype().shares_words() ? encoder.copies.emplace_back(value.data.copy()) : value.data;
  const std::string_view bytes(reinterpret_cast<const char*>(tensor.raw_data()),
                               value.type.nbytes().value());
  data.set_blob(writer.add(bytes, /*shareable=*/value.is_constant()));
}

void encode(const Node& node, wire::Node& out, Encoder& encoder) {
  out.set_op(node.op->name());
  for (const Value* operand : node.inputs) out.add_operands(operand->id);
  for (const auto& [name, value] : node.attributes) {
    wire::Attribute& attribute = *out.add_attributes();
    attribute.set_name(name);
    encode(value, attribute, encoder);
  }
  for (const Value* result : node.outputs) out.add_results(result->name);
  out.set_origin(node.origin);
  out.set_sequence(encoder.sequences.number_of(node.sequence));
  out.set_device(node.device);
}

void encode(const Output& output, wire::Output& out, Encoder& encoder) {
  out.set_name(output.name);
  out.set_value(output.value->id);
  out.set_origin(output.origin);
  out.set_sequence(encoder.sequences.number_of(output.sequence));
}

void encode(const Graph& graph, wire::Graph& out, Encoder& encoder) {
  out.set_name(graph.name());
  for (const Statement& statement : statements(graph)) {
    wire::Statement& encoded = *out.add_statements();
    if (const auto* value = std::get_if<const Value*>(&statement)) {
      encode(**value, encoded, encoder);
    } else if (const auto* node = std::get_if<const Node*>(&statement)) {
      encode(**node, *encoded.mutable_node(), encoder);
    } else {
      encode(*std::get<const Output*>(statement), *encoded.mutable_output(), encoder);
    }
  }
}

constexpr std::string_view kPerhapsNewer = "; a newer release of Plait may have saved the file";

DType decode_dtype(const std::string& name) {
  const std::optional<DType> dtype = DType::from_name(name);
  if (!dtype) fail(ErrorKind::kUnsupported, "unknown dtype ", quote(name), kPerhapsNewer);
  return *dtype;
}

Dim decode(const wire::Dim& dim) {
  if (dim.has_number()) return dim.number();
  if (dim.has_expression()) return parse_dim(dim.expression());
  fail(ErrorKind::kUnsupported, "a dimension is of an unknown kind", kPerhapsNewer);
}

Shape decode(const wire::Shape& shape) {
  Shape result;
  for (const wire::Dim& dim : shape.dims()) result.push_back(decode(dim));
  return result;
}

TensorType decode(const wire::Type& type) {
  return {decode_dtype(type.dtype()), decode(type.shape())};
}

Attribute decode(const wire::Attribute& attribute, const std::vector<Body>& subgraphs,
                 const std::vector<lang::CodePtr>& kernels) {
  switch (attribute.value_case()) {
    case wire::Attribute::kBoolean:
      return attribute.boolean();
    case wire::Attribute::kInteger:
      return attribute.integer();
    case wire::Attribute::kReal:
      return attribute.real();
    case wire::Attribute::kText:
      return attribute.text();
    case wire::Attribute::kDtype:
      return decode_dtype(attribute.dtype());
    case wire::Attribute::kDim:
      return decode(attribute.dim());
    case wire::Attribute::kInts:
      return Ints(std::vector(attribute.ints().values().begin(), attribute.ints().values().end()));
    case wire::Attribute::kShape:
      return decode(attribute.shape());
    case wire::Attribute::kSubgraph:
      if (attribute.subgraph() < subgraphs.size()) return subgraphs[attribute.subgraph()];
      fail(ErrorKind::kValue, "expected one of the ", subgraphs.size(),
           " subgraphs defined before it, got subgraph ", attribute.subgraph());
    case wire::Attribute::kKernel:
      if (attribute.kernel() < kernels.size()) return kernels[attribute.kernel()];
      fail(ErrorKind::kValue, "expected one of the ", kernels.size(), " kernels, got kernel ",
           attribute.kernel());
    case wire::Attribute::VALUE_NOT_SET:
      break;
  }
  fail(ErrorKind::kUnsupported, "the attribute ", quote(attribute.name()), " is of an unknown kind",
       kPerhapsNewer);
}

class Decoder {
 public:
  Decoder(const InputFile& file, const std::vector<container::Blob>& blobs,
          const std::vector<std::shared_ptr<Storage>>& storages)
      : file_(file), blobs_(blobs), storages_(storages) {}

  GraphPtr read(const wire::Program& program) && {
    for (const std::string& kernel : program.kernels()) read_kernel(kernel);
    for (const wire::Graph& subgraph : program.subgraphs()) {
      read_graph(subgraph, cat("subgraph ", subgraphs_.size(), ": "));
      subgraphs_.push_back(graph_);
    }
    read_graph(program.main(), "");
    return std::move(graph_);
  }

 private:
  void read_kernel(const std::string& text) {
    try {
      kernels_.push_back(lang::parse_code(text));
    } catch (const Error& error) {
      file_.fail(error.kind(), "kernel ", kernels_.size(), ": ", error.what(),
                 error.kind() == ErrorKind::kUnsupported ? kPerhapsNewer : "");
    }
  }

  void read_graph(const wire::Graph& encoded, std::string_view place) {
    graph_ = std::make_shared<Graph>(encoded.name());
    for (int i = 0; i < encoded.statements_size(); ++i) {
      try {
        add(encoded.statements(i));
      } catch (const Error& error) {
        file_.fail(error.kind(), place, "statement ", i, ": ", error.what());
      }
    }
  }

  template <typename Message>
  Provenance provenance_of(const Message& message) {
    Provenance provenance{message.origin(), nullptr, sequences_.sequence_of(message.sequence())};
    if constexpr (std::is_same_v<Message, wire::Node>) provenance.device = message.device();
    return provenance;
  }

  void add(const wire::Statement& statement) {
    if (statement.has_input()) {
      graph_->add_input(decode(statement.input().type()), statement.input().name());
    } else if (statement.has_constant()) {
      graph_->add_constant(tensor_of(statement.constant()), statement.constant().name());
    } else if (statement.has_variable()) {
      graph_->add_variable(tensor_of(statement.variable()), statement.variable().name());
    } else if (statement.has_node()) {
      add(statement.node());
    } else if (statement.has_output()) {
      const wire::Output& output = statement.output();
      graph_->add_output(value(output.value()), output.name(), provenance_of(output));
    } else {
      fail(ErrorKind::kUnsupported, "it is of an unknown kind", kPerhapsNewer);
    }
  }

  const Value* value(uint64_t id) const {
    if (id >= graph_->values().size()) {
      fail(ErrorKind::kValue, "expected one of the ", graph_->values().size(),
           " values defined before it, got value ", id);
    }
    return &graph_->values()[id];
  }

  uint64_t size_of_blob(uint64_t blob) const {
    if (blob >= blobs_.size())
      fail(ErrorKind::kValue, "expected one of the ", blobs_.size(), " blobs, got blob ", blob);
    return blobs_[blob].size;
  }

  // Each blob is copied once at most, so a small file cannot ask for much memory.
  Tensor tensor_of(const wire::Reserved& reserved, const TensorType& type) {
    std::vector<Stretch> stretches;
    for (const wire::Stretch& stretch : reserved.stretches()) {
      const uint64_t size = size_of_blob(stretch.blob());
      if (!copied_.insert(stretch.blob()).second)
        fail(ErrorKind::kValue, "blob ", stretch.blob(), " is in two stretches");
      const auto* bytes = reinterpret_cast<const char*>(storages_[stretch.blob()]->data());
      stretches.push_back({stretch.offset(), {bytes, size}});
    }
    return from_stretches(type, stretches);
  }

  Tensor tensor_of(const wire::Data& data) {
    TensorType type = decode(data.type());
    if (!type.shape.is_static()) {
      fail(ErrorKind::kValue, "expected a static shape for a tensor with data, got ", type);
    }
    check_type(type, quote(data.name()));
    if (data.has_reserved()) return tensor_of(data.reserved(), type);
    if (const uint64_t size = size_of_blob(data.blob()); type.nbytes() != size) {
      fail(ErrorKind::kValue, "expected ", type.nbytes(), " bytes for ", type, ", got ", size);
    }
    return Tensor::from_storage(storages_[data.blob()], std::move(type));
  }

  void add(const wire::Node& encoded) {
    const OpDef& op = op_named(encoded.op());
    if (op.is_internal()) fail(ErrorKind::kValue, op.name(), " is for passes alone");
    std::vector<const Value*> operands;
    for (const uint64_t id : encoded.operands()) operands.push_back(value(id));
    Attributes attributes;
    for (const wire::Attribute& attribute : encoded.attributes()) {
      if (op.find_attribute(attribute.name()) == nullptr) {
        fail(ErrorKind::kUnsupported, describe_unknown_attribute(op, attribute.name()),
             kPerhapsNewer);
      }
      if (attributes.find(attribute.name()) != nullptr) {
        fail(ErrorKind::kValue, "the attribute ", attribute.name(), " is given twice");
      }
      attributes.set(attribute.name(), decode(attribute, subgraphs_, kernels_));
    }
    for (const Body& body : bodies_of(attributes)) uses_.note(*body);
    const Node& node =
        graph_->add_node(op, std::move(operands), std::move(attributes), provenance_of(encoded));
    if (std::cmp_not_equal(encoded.results_size(), node.outputs.size())) {
      fail(ErrorKind::kValue, "expected a name for each result of ", op.name(), ", which has ",
           node.outputs.size(), ", got ", encoded.results_size(), " names");
    }
    for (int i = 0; i < encoded.results_size(); ++i) {
      graph_->set_name(node.outputs[i], encoded.results(i));
    }
  }

  const InputFile& file_;
  const std::vector<container::Blob>& blobs_;
  const std::vector<std::shared_ptr<Storage>>& storages_;
  GraphPtr graph_;  // The one that is being read.
  std::vector<Body> subgraphs_;
  std::vector<lang::CodePtr> kernels_;
  std::unordered_set<uint64_t> copied_;  // The blobs of stretches.
  SubgraphUses uses_;
  SequenceNumbers sequences_;
};

void check_ops_exist(const wire::Program& program, const InputFile& file) {
  std::vector<std::string_view> unknown;
  const auto search = [&](const wire::Graph& graph) {
    for (const wire::Statement& statement : graph.statements()) {
      if (statement.has_node() && find_op(statement.node().op()) == nullptr) {
        unknown.push_back(statement.node().op());
      }
    }
  };
  for (const wire::Graph& subgraph : program.subgraphs()) search(subgraph);
  search(program.main());
  if (!unknown.empty()) {
    file.fail(ErrorKind::kUnsupported, describe_unknown_ops(unknown), kPerhapsNewer);
  }
}

}  // namespace

void write_plait_file(const Ir& ir, OutputFile& file) {
  Encoder encoder;
  wire::Program program;
  encoder.codes = codes_of(ir.main_graph());
  for (const lang::CodePtr& code : encoder.codes.distinct)
    program.add_kernels(lang::to_text(*code));
  for (const Graph* subgraph : subgraphs_of(ir.main_graph())) {
    encoder.subgraphs.emplace(subgraph, program.subgraphs_size());
    encode(*subgraph, *program.add_subgraphs(), encoder);
  }
  encode(ir.main_graph(), *program.mutable_main(), encoder);
  for (const container::Blob& blob : encoder.writer.blobs()) {
    wire::Blob& encoded = *program.add_blobs();
    encoded.set_offset(blob.offset);
    encoded.set_size(blob.size);
    encoded.mutable_checksums()->Add(blob.checksums.begin(), blob.checksums.end());
  }
  if (const size_t bytes = program.ByteSizeLong(); bytes > INT_MAX) {
    fail(ErrorKind::kUnsupported, "a graph may take 2 GiB apart from its weights, and this takes ",
         format_bytes(bytes));
  }
  encoder.writer.write(file, program.SerializeAsString());
}

Ir read_plait_file(const InputFile& file, bool map) {
  const container::Reader reader(file);
  wire::Program program;
  if (!program.ParseFromString(reader.graph()) || !program.has_main()) {
    file.fail(ErrorKind::kValue, "the file is malformed: its graph section holds no graph");
  }
  check_ops_exist(program, file);

  std::vector<container::Blob> blobs;
  for (const wire::Blob& blob : program.blobs()) {
    blobs.push_back(
        {blob.offset(), blob.size(), {blob.checksums().begin(), blob.checksums().end()}});
  }
  const std::vector<std::shared_ptr<Storage>> storages = reader.read(blobs, map);
  return Ir(Decoder(file, blobs, storages).read(program));
}

}  // namespace plait
