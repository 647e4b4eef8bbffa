// One definition per op. Everything that any layer knows about an op, it reads from here.
//
// A *primitive* has an element rule, which gives one element of the result in the loop IR, or a
// procedure, which stores the elements itself. A *composite* has a decomposition into other ops.
// A composite that a template can run has an element rule as well, for the devices that tile it.
// The in-place twin of an op is derived from it.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plait/core/error.h"
#include "plait/graph/attributes.h"
#include "plait/graph/graph.h"
#include "plait/graph/loops/scalar_op.h"

namespace plait {

class Call;
class Element;
struct Tiling;
namespace loops {
struct Kernel;
struct Register;
}  // namespace loops

// A set of dtypes that an operand accepts. Ids are `int32` or `int64`.
enum class DTypes : uint8_t { kAny, kBools, kIntegers, kFloats, kNumbers, kIntegersOrBools, kIds };
bool accepts(DTypes set, DType dtype);

enum class Effect : uint8_t {
  kPure,   // But for what its bodies or its code write, which `Node::written` tells.
  kView,   // The result is an alias of the first operand, or of all if they are a list.
  kWrite,  // The pure twin's result overwrites the first operand, and the result is its alias.
};

// How a node runs its bodies. Each body takes all the node's arguments, which are its last
// operands.
enum class Control : uint8_t {
  kNone,
  kCall,         // Call(arguments...) body=
  kRepeat,       // Repeat(count: i64[], arguments...) body=
  kWhile,        // While(arguments...) condition= body=
  kConditional,  // Conditional(condition: bool[], arguments...) then_branch= else_branch=
};

// What computing an element again costs, which decides whether fusion may.
enum class Cost : uint8_t { kFree, kCheap, kExpensive, kReduction };

struct OperandDef {
  // Those that are not one come last. A variadic operand is a list of at least one.
  enum class Count : uint8_t { kOne, kOptional, kVariadic, kAnyNumber };

  bool is_list() const { return count >= Count::kVariadic; }

  std::string name;
  DTypes dtypes;
  Count count;
};

struct AttributeDef {
  std::string name;
  AttributeKind kind;
  std::optional<Attribute> default_value;
  bool names_found_size = false;
};

// What an op's decomposition and its patch rule are given.
struct Application {
  const Tensor& operator[](size_t operand) const { return operands[operand]; }
  template <typename T>
  const T& get(std::string_view name) const {
    return attributes.get<T>(name);
  }

  const std::vector<Tensor>& operands;
  const Attributes& attributes;
  const TensorType& result;  // The first, if there are several.
};

// What a view map is given.
struct ViewSite {
  const Index& index;  // Of an element of the result.
  const Shape& source;
  const Shape& result;
  const Attributes& attributes;
};

// The loops around a procedure.
struct Domain {
  Shape extents;
  Ints ordered_axes{};  // These run in order. Along the others, no two turns touch one element.
};

// A write to some elements of a tensor.
struct Patch {
  Tensor positions;  // Which elements: what a rearrangement or a gather makes of their positions.
  Tensor values;     // Broadcast to `positions`.
  // The axes of `positions` along which one may repeat. The writes take effect in row-major order.
  Ints ordered_axes{};
  std::optional<loops::ScalarOp> combine{};  // With the old element: add, mul, max or min.
};

class OpDef {
 public:
  using Inference = std::function<TensorType(Call&)>;
  using ListInference = std::function<std::vector<TensorType>(Call&)>;
  // Words a fault.
  using FaultRule = std::function<std::string(int64_t index, int64_t extent)>;
  using DomainRule = std::function<Domain(const Node&)>;
  using ElementRule = std::function<loops::Register(Element&)>;
  using Decomposition = std::function<Tensor(const Application&)>;
  using ListDecomposition = std::function<std::vector<Tensor>(const Application&)>;
  // Gives the index of the operand's element that the result shows.
  using ViewMap = std::function<Index(const ViewSite&)>;
  // `positions` is `int64`, has the first operand's shape, and tells where each of its elements is.
  using PatchRule = std::function<Patch(const Application&, const Tensor& positions)>;

  // Gives the positions of some operands of a node, in ascending order.
  using OperandRule = std::function<std::vector<size_t>(const Attributes&)>;
  // Gives nothing for a node that tiles would not serve.
  using TilingRule = std::optional<Tiling> (*)(const Node&);
  using Question = std::function<bool(const Attributes&)>;
  // Gives the kernel its body. `buffers` has each operand's, which is its result's if one takes it
  // over.
  using LoopsRule = std::function<void(const Node&, std::span<const int> buffers, loops::Kernel&)>;

  OpDef(std::string name, std::string doc) : name_(std::move(name)), doc_(std::move(doc)) {}

  // Defining.

  OpDef& operand(std::string name, DTypes dtypes = DTypes::kAny,
                 OperandDef::Count count = OperandDef::Count::kOne);
  OpDef& attribute(std::string name, AttributeKind kind);
  OpDef& attribute(std::string name, Attribute default_value);
  OpDef& infer(Inference inference);
  OpDef& infer_list(ListInference inference);
  OpDef& element(ElementRule rule, Cost cost);
  // For a reduction with an element rule, which a template may then run (graph/tiling.h).
  OpDef& tiles(TilingRule rule);
  // For a result whose elements are not found one by one, such as a scan's. `rule` runs at each
  // index of the domain, and stores. Operands fuse into it, but it fuses into nothing. It may have
  // several results.
  OpDef& procedure(DomainRule domain, std::function<void(Element&)> rule);
  // The result is the first operand with some elements changed. Such an op is a composite, and has
  // a twin that writes those elements alone, through any view.
  OpDef& patch(PatchRule rule);
  OpDef& control(Control kind);
  // A primitive that is a kernel by itself. Its operands are stored, and it is always launched.
  OpDef& loop_nest(LoopsRule rule);
  // The node writes some elements of these operands, and its results are no aliases.
  OpDef& writes(OperandRule rule);
  // Its results, from the first, take over the memory of these operands.
  OpDef& takes_over(OperandRule rule);
  // Whether the node may print or fail on purpose. If so it always runs, and in its turn.
  OpDef& speaks(Question question);
  // For an op whose faults are not about an index that may count from the end.
  OpDef& fault(FaultRule rule, ErrorKind kind = ErrorKind::kValue);
  OpDef& decompose(Decomposition decomposition);
  OpDef& decompose_list(ListDecomposition decomposition);
  // Adds an attribute that names a size which the node finds from its data (graph/data_sizes.h).
  // `record` picks the name. Later nodes may use it if an extent of a result is it, or it plus
  // what was known before.
  OpDef& finds_size(std::string attribute);
  // The operands broadcast, and each element depends on theirs at the same index alone. Such an op
  // has a twin that writes.
  OpDef& elementwise();
  // An elementwise primitive that is one instruction of the loop IR.
  OpDef& scalar(loops::ScalarOp op);
  // The result only rearranges the operand. Such an op has a twin that aliases.
  OpDef& view(ViewMap map);
  // The same where no map can say how: the element rule moves elements of a list of operands, or of
  // the first at indices that the others give.
  OpDef& rearranges();
  // The view may show an element twice.
  OpDef& repeats();
  // The result takes over the first operand's memory.
  OpDef& overwrites();
  // For passes alone: no user's graph may hold it, and it is never merged or folded.
  OpDef& internal();
  // For an internal op that may join its user's kernel as any other op does.
  OpDef& fuses();
  // The result has the operand's bytes, so one buffer can serve both.
  OpDef& keeps_bytes();
  // Its rules take packed dtypes as they are, as do those of an op that only moves elements. Any
  // other op runs between casts to `arithmetic()` and back.
  OpDef& takes_packed();
  // With no element to pick, it gives an end of its dtype's range.
  OpDef& picks_extremes();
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
  bool is_rearranging() const { return rearranges_; }
  bool is_repeating() const { return repeats_; }
  bool is_overwriting() const { return overwrites_; }
  bool is_picking_extremes() const { return picks_extremes_; }
  bool is_taking_packed() const {
    return takes_packed_ || rearranges_ || overwrites_ || patch_rule_ || taken_rule_ ||
           control_ != Control::kNone;
  }
  bool is_internal() const { return internal_; }
  // Whether its kernel ends with it, although it has an element rule.
  bool ends_kernel() const {
    return is_procedure() || (internal_ && !fuses_ && cost_ != Cost::kFree);
  }
  bool is_procedure() const { return domain_ != nullptr; }
  // Whether the host takes the result, an `int64` of rank 0, as the size that the op finds.
  bool is_measuring() const { return finds_sizes_ && element_rule_ != nullptr; }
  bool finds_sizes() const { return finds_sizes_; }
  Control control() const { return control_; }
  // Of a control op, the position of the operand that its bodies take first.
  size_t first_argument() const { return operands_.empty() ? 0 : operands_.size() - 1; }
  // How many of a node's `count` operands, from the first, a view shows.
  size_t shown_operands(size_t count) const { return operands_.front().is_list() ? count : 1; }
  // The loops of the node's kernel: a procedure's own, or else those over the result.
  Domain domain(const Node& node) const;
  Cost cost() const { return cost_; }
  std::optional<loops::ScalarOp> scalar_op() const { return scalar_op_; }
  // Each may be empty.
  const ListInference& inference() const { return inference_; }
  const ElementRule& element_rule() const { return element_rule_; }
  const ListDecomposition& decomposition() const { return decomposition_; }
  TilingRule tiling_rule() const { return tiling_rule_; }
  const ViewMap& view_map() const { return view_map_; }
  const FaultRule& fault_rule() const { return fault_rule_; }
  ErrorKind fault_kind() const { return fault_kind_; }
  const PatchRule& patch_rule() const { return patch_rule_; }
  const LoopsRule& loops_rule() const { return loops_rule_; }
  const OperandRule& written_rule() const { return written_rule_; }
  const OperandRule& taken_rule() const { return taken_rule_; }
  const Question& speaking_rule() const { return speaking_rule_; }

 private:
  friend const OpDef& define(const OpDef& op);

  std::string name_, doc_, function_name_;
  std::vector<OperandDef> operands_;
  std::vector<AttributeDef> attributes_;
  Effect effect_ = Effect::kPure;
  const OpDef* twin_ = nullptr;
  bool elementwise_ = false;
  bool keeps_bytes_ = false;
  bool rearranges_ = false;
  bool repeats_ = false;
  bool overwrites_ = false;
  bool internal_ = false;
  bool fuses_ = false;
  bool takes_packed_ = false;
  bool picks_extremes_ = false;
  bool finds_sizes_ = false;
  bool wants_twin_ = true;
  Control control_ = Control::kNone;
  Cost cost_ = Cost::kCheap;
  std::optional<loops::ScalarOp> scalar_op_;
  ListInference inference_;
  DomainRule domain_;
  ElementRule element_rule_;
  ListDecomposition decomposition_;
  TilingRule tiling_rule_ = nullptr;
  ViewMap view_map_;
  PatchRule patch_rule_;
  LoopsRule loops_rule_;
  OperandRule written_rule_, taken_rule_;
  Question speaking_rule_;
  FaultRule fault_rule_;
  ErrorKind fault_kind_ = ErrorKind::kValue;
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
