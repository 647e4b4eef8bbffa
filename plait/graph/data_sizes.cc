#include "plait/graph/data_sizes.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "plait/core/strings.h"
#include "plait/graph/builder.h"
#include "plait/graph/element.h"
#include "plait/graph/inference.h"
#include "plait/graph/op.h"
#include "plait/graph/rewriter.h"

namespace plait {
namespace {

loops::Register load_count(Element& e) {
  loops::Emitter& out = e.emitter();
  const loops::Register count = e.load(0, {});
  const loops::Register zero = out.index(0);
  out.emit({.opcode = loops::Opcode::kFault,
            .operands = {out.apply(loops::ScalarOp::kLess, {count, zero}), count, zero},
            .site = e.node().id});
  return count;
}

const OpDef& measure_op =
    define(OpDef("Measure", "`count`, which also becomes the value of the dimension `size`.")
               .operand("count", DTypes::kIntegers)
               .finds_size("size")
               .infer([](Call& call) {
                 const TensorType expected{DType::kInt64, {}};
                 call.check(call.type(0) == expected, cat("count must be ", expected));
                 return expected;
               })
               .element(load_count, Cost::kCheap)
               .fault([](int64_t count, int64_t /*least*/) {
                 return cat("a size cannot be negative, but is ", count);
               }));

void add_own(const Node& node, std::vector<Dim>& sizes) {
  if (!node.op->finds_sizes()) return;
  for (const AttributeDef& attribute : node.op->attributes()) {
    if (attribute.names_found_size) sizes.push_back(node.attributes.get<Dim>(attribute.name));
  }
}

// `called_only` leaves out the bodies whose sizes stay within them.
void add_found(const Node& node, bool called_only, std::vector<Dim>& sizes) {
  add_own(node, sizes);
  if (node.op->control() == Control::kNone || (called_only && node.op->control() != Control::kCall))
    return;
  for (const Body& body : bodies_of(node.attributes)) {
    if (!body->finds_sizes()) continue;
    for (const Node& inner : body->nodes()) add_found(inner, called_only, sizes);
  }
}

// The named dimensions that nodes mention, in order.
class Mentions {
 public:
  void skip(const std::vector<Dim>& sizes) { seen_.insert(sizes.begin(), sizes.end()); }

  void add(const Node& node) {
    for (const auto* values : {&node.inputs, &node.outputs}) {
      for (const Value* value : *values) add(value->shape());
    }
    for (const auto& [name, value] : node.attributes) {
      if (const auto* dim = std::get_if<Dim>(&value)) add(Shape{*dim});
      if (const auto* shape = std::get_if<Shape>(&value)) add(*shape);
      if (const auto* body = std::get_if<Body>(&value)) add(**body);
    }
  }

  std::vector<Dim> take() { return std::move(sizes_); }

 private:
  void add(const Graph& body) {
    if (!bodies_.insert(&body).second) return;
    for (const Value* input : body.inputs()) add(input->shape());
    for (const Node& node : body.nodes()) add(node);
  }

  void add(const Shape& shape) {
    for (const Dim& dim : shape) {
      for (Dim& symbol : dim.symbols()) {
        if (seen_.insert(symbol).second) sizes_.push_back(std::move(symbol));
      }
    }
  }

  std::unordered_set<Dim> seen_;
  std::unordered_set<const Graph*> bodies_;
  std::vector<Dim> sizes_;
};

}  // namespace

void measure_as(const Tensor& count, const Dim& size) {
  record(measure_op, {count}, {{"size", size}});
}

std::vector<Dim> sizes_found_by(const Node& node) {
  std::vector<Dim> sizes;
  add_found(node, /*called_only=*/true, sizes);
  return sizes;
}

std::vector<Dim> sizes_found_within(const Graph& graph) {
  std::vector<Dim> sizes;
  if (!graph.finds_sizes()) return sizes;
  for (const Node& node : graph.nodes()) add_found(node, /*called_only=*/false, sizes);
  return sizes;
}

std::vector<Dim> sizes_needed_by(const Node& node) {
  std::vector<Dim> own;
  add_found(node, /*called_only=*/false, own);
  Mentions mentions;
  mentions.skip(own);
  mentions.add(node);
  return mentions.take();
}

std::vector<std::vector<const Node*>> finders_needed(const Graph& graph) {
  if (!graph.finds_sizes()) return {};
  std::vector<std::vector<const Node*>> needed(graph.nodes().size());
  std::unordered_map<Dim, const Node*> finders;
  for (const Node& node : graph.nodes()) {
    for (const Dim& size : sizes_needed_by(node)) {
      if (const auto found = finders.find(size); found != finders.end())
        needed[node.id].push_back(found->second);
    }
    for (const Dim& size : sizes_found_by(node)) finders.emplace(size, &node);
  }
  return needed;
}

FoundSizes::FoundSizes(const Graph& graph) {
  for (Dim& size : sizes_found_within(graph)) sizes_.insert(std::move(size));
}

bool FoundSizes::occur_in(const Dim& dim) const {
  return !sizes_.empty() && std::ranges::any_of(dim.symbols(), [&](const Dim& symbol) {
    return sizes_.contains(symbol);
  });
}

bool FoundSizes::occur_in(const Shape& shape) const {
  return std::ranges::any_of(shape, [&](const Dim& dim) { return occur_in(dim); });
}

bool FoundSizes::occur_in(const Requirement& requirement) const {
  return occur_in(requirement.left) || occur_in(requirement.right);
}

Body with_renamed_sizes(const Body& body, std::unordered_set<Dim>& taken) {
  return with_renamed_sizes(body, [&](const std::string& name) {
    for (size_t number = taken.size();; ++number) {
      const Dim fresh = cat(name, '_', number);
      if (taken.insert(fresh).second) return fresh;
    }
  });
}

Body with_renamed_sizes(const Body& body, const std::function<Dim(const std::string&)>& rename) {
  if (!body->finds_sizes()) return body;
  std::unordered_map<Dim, Dim> names;
  for (const Dim& size : sizes_found_within(*body)) {
    if (!names.contains(size)) names.emplace(size, rename(size.atom()->name));
  }
  return copy_graph(*body, [&](const Dim& atom) {
    const auto found = names.find(atom);
    return found == names.end() ? std::nullopt : std::optional(found->second);
  });
}

}  // namespace plait
