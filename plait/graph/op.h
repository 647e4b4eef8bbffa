// One definition per op. Everything that any layer knows about an op, it reads from here.
//
// A *primitive* has an element rule, which gives one element of the result in the loop IR. A
// *composite* has a decomposition into other ops. The in-place twin of an op is derived from it.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "plait/graph/attributes.h"
#include "plait/graph/graph.h"
#include "plait/graph/loops/scalar_op.h"

namespace plait {

class Call;
class Element;
namespace loops {
struct Register;
}

// A set of dtypes that an operand accepts.
enum class DTypes : uint8_t { kAny, kBools, kIntegers, kFloats, kNumbers, kIntegersOrBools };
bool accepts(DTypes set, DType dtype);

enum class Effect : uint8_t {
  kPure,
  kView,   // The result is an alias of the first operand.
  kWrite,  // The pure twin's result overwrites the first operand, and the result is its alias.
};

// What computing an element again costs, which decides whether fusion may.
enum class Cost : uint8_t { kFree, kCheap, kExpensive, kReduction };

struct OperandDef {
  enum class Count : uint8_t { kOne, kOptional, kVariadic };  // Those that are not one come last.

  std::string name;
  DTypes dtypes;
  Count count;
};

struct AttributeDef {
  std::string name;
  AttributeKind kind;
  std::optional<Attribute> default_value;
};

// What an op's decomposition and its write-back rule are given.
struct Application {
  const Tensor& operator[](size_t operand) const { return operands[operand]; }
  template <typename T>
  const T& get(std::string_view name) const {
    return attributes.get<T>(name);
  }

  const std::vector<Tensor>& operands;
  const Attributes& attributes;
  const TensorType& result;
};

// What a view map is given.
struct ViewSite {
  const Index& index;  // Of an element of the result.
  const Shape& source;
  const Shape& result;
  const Attributes& attributes;
};

class OpDef {
 public:
  using Inference = std::function<TensorType(Call&)>;
  using ElementRule = std::function<loops::Register(Element&)>;
  using Decomposition = std::function<Tensor(const Application&)>;
  // Gives the index of the operand's element that the result shows.
  using ViewMap = std::function<Index(const ViewSite&)>;
  // Gives the operand's value once the view's elements have become `written`.
  using WriteBack = std::function<Tensor(const Application&, const Tensor& written)>;

  OpDef(std::string name, std::string doc) : name_(std::move(name)), doc_(std::move(doc)) {}

  // Defining.

  OpDef& operand(std::string name, DTypes dtypes = DTypes::kAny,
                 OperandDef::Count count = OperandDef::Count::kOne);
  OpDef& attribute(std::string name, AttributeKind kind);
  OpDef& attribute(std::string name, Attribute default_value);
  OpDef& infer(Inference inference);
  OpDef& element(ElementRule rule, Cost cost);
  OpDef& decompose(Decomposition decomposition);
  // The operands broadcast, and each element depends on theirs at the same index alone. Such an op
  // has a twin that writes.
  OpDef& elementwise();
  // An elementwise primitive that is one instruction of the loop IR.
  OpDef& scalar(loops::ScalarOp op);
  // The result only rearranges the operand. Such an op has a twin that aliases. Without
  // `write_back`, the result may show an element twice.
  OpDef& view(ViewMap map, WriteBack write_back = nullptr);
  // The result has the operand's bytes, so one buffer can serve both.
  OpDef& keeps_bytes();
  // For an elementwise op whose first operand is no place for its result.
  OpDef& without_twin();
  // The builder function that errors name, where it is not the op's name in snake case.
  OpDef& called(std::string function_name);

  // Asking.

  const std::string& name() const { return name_; }  // "ReshapeInplace"
  std::string function_name() const;                 // "reshape_"
  const std::string& doc() const { return doc_; }
  const std::vector<OperandDef>& operands() const { return operands_; }
  // The definition that covers the operand at `position` of a node.
  const OperandDef& operand_at(size_t position) const;
  const std::vector<AttributeDef>& attributes() const { return attributes_; }
  const AttributeDef* find_attribute(std::string_view name) const;

  Effect effect() const { return effect_; }
  const OpDef& pure() const { return effect_ == Effect::kPure ? *this : *twin_; }
  // Null if the op has no such twin.
  const OpDef* inplace() const { return effect_ == Effect::kPure ? twin_ : this; }

  bool is_elementwise() const { return elementwise_; }
  bool is_keeping_bytes() const { return keeps_bytes_; }
  Cost cost() const { return cost_; }
  std::optional<loops::ScalarOp> scalar_op() const { return scalar_op_; }
  // Each may be empty.
  const Inference& inference() const { return inference_; }
  const ElementRule& element_rule() const { return element_rule_; }
  const Decomposition& decomposition() const { return decomposition_; }
  const ViewMap& view_map() const { return view_map_; }
  const WriteBack& write_back() const { return write_back_; }

 private:
  friend const OpDef& define(const OpDef& op);

  std::string name_, doc_, function_name_;
  std::vector<OperandDef> operands_;
  std::vector<AttributeDef> attributes_;
  Effect effect_ = Effect::kPure;
  const OpDef* twin_ = nullptr;
  bool elementwise_ = false;
  bool keeps_bytes_ = false;
  bool wants_twin_ = true;
  Cost cost_ = Cost::kCheap;
  std::optional<loops::ScalarOp> scalar_op_;
  Inference inference_;
  ElementRule element_rule_;
  Decomposition decomposition_;
  ViewMap view_map_;
  WriteBack write_back_;
};

// Registers `op` and its twin, while the library loads.
const OpDef& define(const OpDef& op);
// Null if there is no such op.
const OpDef* find_op(std::string_view name);
// Throws, naming the nearest, if there is no such op.
const OpDef& op_named(std::string_view name);
// Sorted by name, twins included.
std::vector<const OpDef*> all_ops();

}  // namespace plait
