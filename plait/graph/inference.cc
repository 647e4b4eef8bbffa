#include "plait/graph/inference.h"

#include <algorithm>
#include <array>
#include <functional>
#include <set>
#include <unordered_set>
#include <utility>

#include "plait/graph/data_sizes.h"

namespace plait {
namespace {

using Relation = Requirement::Relation;

// By `DTypes` and by `AttributeKind`.
constexpr std::array kDTypesNames = {"any dtype",     "bool",     "an integer",
                                     "a float",       "a number", "an integer or bool",
                                     "int32 or int64"};
constexpr std::array kKindNames = {
    "a bool",      "an integer",         "a float", "a string", "a dtype",
    "a dimension", "a list of integers", "a shape", "a graph",  "a kernel"};

void check_operands(const OpDef& op, const Call& call) {
  using Count = OperandDef::Count;
  const std::vector<OperandDef>& declared = op.operands();
  const auto least =
      static_cast<size_t>(std::ranges::count_if(declared, [](const OperandDef& operand) {
        return operand.count == Count::kOne || operand.count == Count::kVariadic;
      }));
  const bool variadic = !declared.empty() && declared.back().is_list();
  if (call.count() < least || (call.count() > declared.size() && !variadic)) {
    const std::string expected = variadic                   ? cat("at least ", least)
                                 : least == declared.size() ? cat(least)
                                                            : cat(least, " to ", declared.size());
    fail(ErrorKind::kValue, op.function_name(), ": takes ", expected,
         expected.ends_with("1") ? " operand" : " operands", ", but was given ", call.count());
  }
  for (size_t i = 0; i < call.count(); ++i) {
    const OperandDef& operand = op.operand_at(i);
    if (accepts(operand.dtypes, call.dtype(i))) continue;
    call.fail(ErrorKind::kType, cat("the dtype of ", operand.name, " must be ",
                                    kDTypesNames[static_cast<size_t>(operand.dtypes)]));
  }
}

bool is_name(const Dim& dim) {
  return dim.atom() != nullptr && dim.atom()->kind == Atom::Kind::kSize;
}

// A size has no value until its node has run, so nothing that the node is given may have it.
void check_found_sizes(const OpDef& op, const Call& call, const Attributes& attributes) {
  Shape found, given;
  for (const auto& [name, value] : attributes) {
    if (const auto* dim = std::get_if<Dim>(&value))
      (op.find_attribute(name)->names_found_size ? found : given).push_back(*dim);
    if (const auto* shape = std::get_if<Shape>(&value)) given = given.append(*shape);
  }
  for (size_t i = 0; i < call.count(); ++i) given = given.append(call.shape(i));
  for (const Dim& size : found) {
    if (std::ranges::any_of(given, [&](const Dim& dim) { return dim.contains(size); }))
      call.fail(ErrorKind::kValue, cat("it cannot use the size ", size, ", which it finds"));
  }
}

Attributes complete_attributes(const OpDef& op, Attributes given) {
  for (const auto& [name, value] : given) {
    if (op.find_attribute(name) == nullptr) {
      std::vector<std::string> names;
      for (const AttributeDef& attribute : op.attributes()) names.push_back(attribute.name);
      fail(ErrorKind::kValue, op.function_name(), ": has no attribute ", quote(name),
           suggestion(name, names));
    }
    if (given.find(name) != &value) {
      fail(ErrorKind::kValue, op.function_name(), ": the attribute ", name, " is given twice");
    }
  }
  Attributes complete;
  for (const AttributeDef& attribute : op.attributes()) {
    const Attribute* value = given.find(attribute.name);
    if (value == nullptr && attribute.default_value) value = &*attribute.default_value;
    const char* kind = kKindNames[static_cast<size_t>(attribute.kind)];
    if (value == nullptr) {
      fail(ErrorKind::kValue, op.function_name(), ": needs the attribute ", attribute.name, ", ",
           kind);
    }
    if (kind_of(*value) != attribute.kind) {
      fail(ErrorKind::kType, op.function_name(), ": ", attribute.name, " must be ", kind,
           ", but is ", to_string(*value));
    }
    if (attribute.names_found_size && !is_name(std::get<Dim>(*value))) {
      fail(ErrorKind::kValue, op.function_name(), ": ", attribute.name,
           " must be a name for the size that it finds, but is ", to_string(*value));
    }
    complete.emplace_back(attribute.name, *value);
  }
  return complete;
}

}  // namespace

bool Requirement::holds(Relation relation, int64_t left, int64_t right) {
  if (relation == Relation::kAtMost) return left <= right;
  return left == right || (relation == Relation::kEqualOrOne && left == 1);
}

bool Requirement::holds(const Sizes& sizes) const {
  return holds(relation, left.evaluate(sizes), right.evaluate(sizes));
}

int64_t Call::axis(std::string_view name) const {
  const auto axis = get<int64_t>(name);
  if (axis < 0 || axis >= rank(0)) fail(ErrorKind::kValue, cat("there is no axis ", axis));
  return axis;
}

const Ints& Call::axes(std::string_view name) const {
  const Ints& axes = get<Ints>(name);
  std::vector<bool> seen(rank(0));
  for (const int64_t axis : axes) {
    if (axis < 0 || axis >= rank(0)) fail(ErrorKind::kValue, cat("there is no axis ", axis));
    if (seen[axis]) fail(ErrorKind::kValue, cat(name, " names axis ", axis, " twice"));
    seen[axis] = true;
  }
  return axes;
}

DType Call::common_dtype(size_t first, size_t end) const {
  for (size_t i = first; i < std::min(end, count()); ++i) {
    if (dtype(i) != dtype(first)) fail(ErrorKind::kType, "the dtypes differ");
  }
  return dtype(first);
}

void Call::require_equal(const Dim& a, const Dim& b, std::string_view problem) {
  if (a == b) return;
  check(!provably_at_most(a + 1, b) && !provably_at_most(b + 1, a), problem);
  requirements_.push_back({Relation::kEqual, a, b});
}

void Call::require_at_most(const Dim& a, const Dim& b, std::string_view problem) {
  if (provably_at_most(a, b)) return;
  check(!provably_at_most(b + 1, a), problem);
  requirements_.push_back({Relation::kAtMost, a, b});
}

void Call::require_broadcasts_to(const Shape& from, const Shape& to) {
  const auto refuse = [&](const std::string& detail) {
    fail(ErrorKind::kValue, cat("cannot broadcast ", from, " to ", to, detail));
  };
  if (from.size() > to.size()) refuse("");
  for (size_t axis = 0; axis < from.size(); ++axis) {
    const Dim& have = from[axis];
    const Dim& want = to[to.size() - from.size() + axis];
    if (have == want || have == 1) continue;
    if (have.is_static() && want.is_static())
      refuse(cat(", as ", have, " is neither ", want, " nor 1"));
    requirements_.push_back(
        {have.is_static() ? Relation::kEqual : Relation::kEqualOrOne, have, want});
  }
}

Shape Call::broadcast(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const Dim& x = a[a.size() - back];
    const Dim& y = b[b.size() - back];
    if (x.is_static() && y.is_static() && x != y && x != 1 && y != 1) {
      fail(ErrorKind::kValue, cat("the sizes ", x, " and ", y, " do not broadcast"));
    }
    result[result.size() - back] = plait::broadcast(x, y);
  }
  require_broadcasts_to(a, result);
  require_broadcasts_to(b, result);
  return result;
}

Shape Call::broadcast_operands() {
  Shape result = shape(0);
  for (size_t i = 1; i < count(); ++i) result = broadcast(result, shape(i));
  return result;
}

void Call::check(bool condition, std::string_view problem) const {
  if (!condition) fail(ErrorKind::kValue, problem);
}

void Call::fail(ErrorKind kind, std::string_view problem) const {
  constexpr size_t kMostShown = 8;
  std::string operands;
  const size_t shown = std::min(count(), kMostShown);
  for (size_t i = 0; i < shown; ++i) {
    const OperandDef& operand = op_.operand_at(i);
    const bool numbered = operand.is_list();
    operands += cat(i == 0             ? ": "
                    : i + 1 == count() ? " and "
                                       : ", ",
                    operand.name, numbered ? cat('[', i, ']') : "", " is ", type(i));
  }
  plait::fail(kind, op_.function_name(), ": ", problem, operands, shown < count() ? "..." : "");
}

void check_type(const TensorType& type, std::string_view what) {
  if (type.shape.rank() > kMaxRank) {
    fail(ErrorKind::kValue, what, " has rank ", type.shape.rank(), ", and the limit is ", kMaxRank);
  }
  // Strides must be representable too, and an extent of 0 would hide that they are not.
  int64_t bytes = type.dtype.bytes();
  for (const Dim& dim : type.shape) {
    if (!dim.is_static()) continue;
    if (dim.value() < 0) fail(ErrorKind::kValue, what, " has a negative extent: ", type);
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(dim.value(), 1), &bytes) ||
        bytes > kMaxBytes) {
      fail(ErrorKind::kValue, what, " is too large: ", type);
    }
  }
}

std::string with_origin(std::string_view origin, std::string_view message) {
  return cat(origin, origin.empty() ? "" : ": ", message);
}

Inferred infer(const OpDef& op, const std::vector<TensorType>& operands, Attributes attributes,
               std::string_view origin) {
  try {
    Inferred inferred;
    inferred.attributes = complete_attributes(op, std::move(attributes));
    Call call(op, operands, inferred.attributes);
    check_operands(op, call);
    if (op.finds_sizes()) check_found_sizes(op, call, inferred.attributes);
    inferred.results = op.inference()(call);
    for (const TensorType& result : inferred.results) {
      for (const Dim& dim : result.shape) {
        const auto has_dim = [&](const TensorType& type) {
          return std::ranges::count(type.shape, dim) > 0;
        };
        if (dim.is_static() || std::ranges::any_of(operands, has_dim)) continue;
        call.require_at_most(0, dim, "an extent of the result is negative");
      }
      try {
        check_type(result, "the result");
      } catch (const Error& error) {
        fail(error.kind(), op.function_name(), ": ", error.what());
      }
    }
    inferred.requirements = call.take_requirements();
    return inferred;
  } catch (const Error& error) {
    fail(error.kind(), with_origin(origin, error.what()));
  }
}

std::vector<std::pair<Requirement, const Node*>> requirements_of(const Graph& graph, Reach reach) {
  const auto precedes = [](const Requirement& a, const Requirement& b) {
    if (a.relation != b.relation) return a.relation < b.relation;
    const int order = Dim::compare(a.left, b.left);
    return (order != 0 ? order : Dim::compare(a.right, b.right)) < 0;
  };
  std::set<Requirement, decltype(precedes)> seen;
  std::vector<std::pair<Requirement, const Node*>> all;
  std::unordered_set<const Graph*> visited;
  const std::function<void(const Graph&)> visit = [&](const Graph& part) {
    for (const Node& node : part.nodes()) {
      for (const Requirement& requirement : node.requirements) {
        if (seen.insert(requirement).second) all.emplace_back(requirement, &node);
      }
      if (reach == Reach::kOwnNodes || node.op->control() == Control::kNone) continue;
      for (const Body& body : bodies_of(node.attributes)) {
        if (visited.insert(body.get()).second) visit(*body);
      }
    }
  };
  visit(graph);
  return all;
}

void fail_requirement(const Node& node, const Sizes& sizes) {
  const auto has_value = [&](const Dim& symbol) { return sizes.contains(symbol.atom()->name); };
  // What the node finds, or a later one, stays a name.
  const std::vector<Dim> own = sizes_found_by(node);
  const Dim::Replacement evaluate = [&](const Dim& atom) -> std::optional<Dim> {
    if (!is_name(atom) || !has_value(atom) || std::ranges::count(own, atom) > 0)
      return std::nullopt;
    return atom.evaluate(sizes);
  };
  std::vector<TensorType> operands;
  for (const Value* input : node.inputs)
    operands.push_back({input->dtype(), input->shape().substitute(evaluate)});
  const auto show = [](const auto& size) { return cat(Dim(size.first), " = ", size.second); };
  const std::string context = cat(" (with ", join(sizes, ", ", show), ")");
  try {
    infer(*node.op, operands, node.attributes.substitute(evaluate), node.origin);
  } catch (const Error& error) {
    fail(error.kind(), error.what(), context);
  }
  // These sizes would do had they been known, as when an extent that is -1 means "infer it".
  fail(ErrorKind::kValue, with_origin(node.origin, node.op->function_name()),
       node.outputs.size() == 1 ? cat(": a result of type ", node.output()->type, " is impossible")
                                : ": its sizes are impossible",
       context);
}

}  // namespace plait
