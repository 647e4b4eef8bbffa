#include "plait/graph/op.h"

#include <cctype>
#include <map>
#include <utility>

#include "plait/graph/element.h"
#include "plait/graph/inference.h"
#include "plait/graph/updates.h"

namespace plait {
namespace {

// Written only while the library loads, and never destroyed.
std::map<std::string, OpDef, std::less<>>& registry() {
  static auto* const ops = new std::map<std::string, OpDef, std::less<>>();
  return *ops;
}

OpDef& insert(const OpDef& op) {
  const auto [entry, added] = registry().emplace(op.name(), op);
  PLAIT_CHECK(added, op.name(), " is defined twice");
  return entry->second;
}

}  // namespace

bool accepts(DTypes set, DType dtype) {
  switch (set) {
    case DTypes::kBools:
      return dtype.is_bool();
    case DTypes::kIntegers:
      return dtype.is_integer();
    case DTypes::kFloats:
      return dtype.is_float();
    case DTypes::kNumbers:
      return !dtype.is_bool();
    case DTypes::kIds:
      return dtype == DType::kInt32 || dtype == DType::kInt64;
    case DTypes::kIntegersOrBools:
      return !dtype.is_float();
    default:
      return true;
  }
}

OpDef& OpDef::operand(std::string name, DTypes dtypes, OperandDef::Count count) {
  operands_.push_back({std::move(name), dtypes, count});
  return *this;
}

OpDef& OpDef::attribute(std::string name, AttributeKind kind) {
  attributes_.push_back({std::move(name), kind, std::nullopt});
  return *this;
}

OpDef& OpDef::attribute(std::string name, Attribute default_value) {
  attributes_.push_back({std::move(name), kind_of(default_value), std::move(default_value)});
  return *this;
}

OpDef& OpDef::infer(Inference inference) {
  return infer_list([inference = std::move(inference)](Call& call) {
    std::vector<TensorType> results;
    results.push_back(inference(call));
    return results;
  });
}

OpDef& OpDef::infer_list(ListInference inference) {
  inference_ = std::move(inference);
  return *this;
}

OpDef& OpDef::element(ElementRule rule, Cost cost) {
  element_rule_ = std::move(rule);
  cost_ = cost;
  return *this;
}

OpDef& OpDef::tiles(TilingRule rule) {
  tiling_rule_ = rule;
  return *this;
}

OpDef& OpDef::procedure(DomainRule domain, std::function<void(Element&)> rule) {
  domain_ = std::move(domain);
  const auto stores = [rule = std::move(rule)](Element& element) {
    rule(element);
    return loops::Register();
  };
  return element(stores, Cost::kExpensive);
}

Domain OpDef::domain(const Node& node) const {
  if (taken_rule_) return {};
  return domain_ ? domain_(node) : Domain{node.output()->shape()};
}

OpDef& OpDef::patch(PatchRule rule) {
  patch_rule_ = rule;
  return decompose([rule = std::move(rule)](const Application& in) {
    return put(in[0], rule(in, positions_in(in[0].shape())));
  });
}

OpDef& OpDef::fault(FaultRule rule, ErrorKind kind) {
  fault_kind_ = kind;
  fault_rule_ = std::move(rule);
  return *this;
}

OpDef& OpDef::loop_nest(LoopsRule rule) {
  loops_rule_ = std::move(rule);
  return *this;
}

OpDef& OpDef::writes(OperandRule rule) {
  written_rule_ = std::move(rule);
  return *this;
}

OpDef& OpDef::takes_over(OperandRule rule) {
  taken_rule_ = std::move(rule);
  return *this;
}

OpDef& OpDef::speaks(Question question) {
  speaking_rule_ = std::move(question);
  return *this;
}

OpDef& OpDef::takes_packed() {
  takes_packed_ = true;
  return *this;
}

OpDef& OpDef::picks_extremes() {
  picks_extremes_ = true;
  return *this;
}

OpDef& OpDef::fuses() {
  fuses_ = true;
  return *this;
}

OpDef& OpDef::control(Control kind) {
  control_ = kind;
  return *this;
}

OpDef& OpDef::decompose(Decomposition decomposition) {
  return decompose_list([decomposition = std::move(decomposition)](const Application& in) {
    return std::vector{decomposition(in)};
  });
}

OpDef& OpDef::decompose_list(ListDecomposition decomposition) {
  decomposition_ = std::move(decomposition);
  return *this;
}

OpDef& OpDef::finds_size(std::string attribute) {
  attributes_.push_back({std::move(attribute), AttributeKind::kDim, std::nullopt, true});
  finds_sizes_ = true;
  return *this;
}

OpDef& OpDef::elementwise() {
  elementwise_ = true;
  if (inference_) return *this;
  return infer(
      [](Call& call) { return TensorType{call.common_dtype(), call.broadcast_operands()}; });
}

OpDef& OpDef::scalar(loops::ScalarOp op) {
  scalar_op_ = op;
  const auto rule = [op](Element& element) {
    std::vector<loops::Register> operands;
    for (size_t i = 0; i < element.count(); ++i) operands.push_back(element.load_broadcast(i));
    return element.emitter().apply(op, std::move(operands));
  };
  return elementwise().element(rule,
                               loops::is_transcendental(op) ? Cost::kExpensive : Cost::kCheap);
}

OpDef& OpDef::view(ViewMap map) {
  view_map_ = std::move(map);
  rearranges_ = true;
  const auto rule = [](Element& element) {
    const Node& node = element.node();
    return element.load(0, node.op->view_map()({element.index(), element.shape(0),
                                                node.output()->shape(), node.attributes}));
  };
  return element(rule, Cost::kFree);
}

OpDef& OpDef::rearranges() {
  rearranges_ = true;
  return *this;
}

OpDef& OpDef::repeats() {
  repeats_ = true;
  return *this;
}

OpDef& OpDef::overwrites() {
  overwrites_ = true;
  return *this;
}

OpDef& OpDef::internal() {
  internal_ = true;
  return *this;
}

OpDef& OpDef::keeps_bytes() {
  keeps_bytes_ = true;
  return *this;
}

std::string OpDef::function_name() const {
  if (!function_name_.empty()) return function_name_;
  if (effect_ != Effect::kPure) return pure().function_name() + '_';
  std::string name;
  for (const char c : name_) {
    if (std::isupper(c) != 0 && !name.empty()) name += '_';
    name += static_cast<char>(std::tolower(c));
  }
  return name;
}

OpDef& OpDef::without_twin() {
  wants_twin_ = false;
  return *this;
}

OpDef& OpDef::called(std::string function_name) {
  function_name_ = std::move(function_name);
  return *this;
}

const OperandDef& OpDef::operand_at(size_t position) const {
  return operands_.at(std::min(position, operands_.size() - 1));
}

const AttributeDef* OpDef::find_attribute(std::string_view name) const {
  for (const AttributeDef& attribute : attributes_) {
    if (attribute.name == name) return &attribute;
  }
  return nullptr;
}

const OpDef& define(const OpDef& op) {
  PLAIT_CHECK(op.inference_ && (op.element_rule_ || op.decomposition_ || op.loops_rule_ ||
                                op.written_rule_ || op.control_ != Control::kNone),
              op.name());
  OpDef& pure = insert(op);
  pure.function_name_ = op.function_name();  // Builders ask for it on every call.
  if (!op.wants_twin_ || !(op.elementwise_ || op.rearranges_ || op.patch_rule_)) return pure;

  OpDef twin(op.name_ + "Inplace", op.doc_);
  twin.operands_ = op.operands_;
  twin.attributes_ = op.attributes_;
  twin.twin_ = &pure;
  twin.internal_ = op.internal_;
  twin.effect_ = op.rearranges_ ? Effect::kView : Effect::kWrite;
  twin.inference_ = op.inference_;
  if (op.elementwise_) {
    twin.infer([&pure](Call& call) {
      for (size_t i = 1; i < call.count(); ++i)
        call.require_broadcasts_to(call.shape(i), call.shape(0));
      const DType dtype = pure.inference()(call).front().dtype;
      if (dtype != call.dtype(0)) {
        call.fail(ErrorKind::kType,
                  cat("a write keeps its target's dtype, but the result is ", dtype));
      }
      return call.type(0);
    });
  }
  pure.twin_ = &insert(twin);
  return pure;
}

const OpDef* find_op(std::string_view name) {
  const auto found = registry().find(name);
  return found == registry().end() ? nullptr : &found->second;
}

const OpDef& op_named(std::string_view name) {
  if (const OpDef* op = find_op(name)) return *op;
  std::vector<std::string> names;
  for (const auto& [known, op] : registry()) names.push_back(known);
  fail(ErrorKind::kUnsupported, "unknown op ", quote(name), suggestion(name, names));
}

std::vector<const OpDef*> all_ops() {
  std::vector<const OpDef*> ops;
  for (const auto& [name, op] : registry()) ops.push_back(&op);
  return ops;
}

}  // namespace plait
