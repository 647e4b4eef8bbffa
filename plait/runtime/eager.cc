// A call that has been seen before, at any sizes, costs a key on the stack and one probe of a table
// that belongs to the thread. Inference runs only for a new kind of call, and to word an error.
//
// A program takes contiguous inputs. So a small strided operand is packed, and a large one stays
// *in place*: the program takes the memory that it spans, and views that with named strides.
#include "plait/runtime/eager.h"

#include <algorithm>
#include <array>
#include <bit>
#include <bitset>
#include <cstdlib>
#include <utility>

#include "plait/graph/builder.h"
#include "plait/graph/inference.h"
#include "plait/graph/layout.h"
#include "plait/graph/region.h"
#include "plait/runtime/binding.h"
#include "plait/runtime/program.h"
#include "plait/runtime/replay.h"
#include "plait/runtime/requirements.h"

namespace plait {
namespace {

constexpr size_t kCallsKept = 1024;
// Few, since each keeps its bodies' constants alive.
constexpr size_t kControlCallsKept = 16;
constexpr size_t kCallsKeptByThread = 256;
// Of a longer list, equal lengths share a name, lest the expressions for its sizes grow too long.
constexpr size_t kMostLengths = 16;
constexpr int64_t kManyRows = 256;
// Packing fewer elements takes a few microseconds, which is not worth another compilation.
constexpr int64_t kFewestInPlace = 4096;

struct Request {
  bool is_in_place(size_t operand) const { return operand < in_place.size() && in_place[operand]; }

  const OpDef& op;
  const std::vector<Tensor>& operands;
  const Attributes& attributes;
  std::span<const std::string> devices;
  int threads;
  std::bitset<64> in_place{};  // By operand.
};

// Whether the op is likely to be faster on the operand as it lies than on a packed copy.
bool is_better_in_place(const Request& request, size_t position) {
  const Tensor& operand = request.operands[position];
  const TensorData& data = operand.held();
  if (data.layout.is_row_major() || data.joint != nullptr ||
      operand.numel().value() < kFewestInPlace ||
      reinterpret_cast<uintptr_t>(data.origin) % operand.dtype().bytes() != 0)
    return false;
  // A write reads all its operands first, and one that is packed is a copy already.
  if (request.op.effect() == Effect::kWrite && position > 0 &&
      operand.may_overlap(request.operands.front()))
    return false;
  if (request.op.pure().is_elementwise() || request.operands.size() == 1 || operand.rank() == 1 ||
      std::abs(operand.strides()->back()) <= 1)
    return true;
  // Each element of a row has a cache line of its own, so packing pays unless ids pick a few rows.
  constexpr int64_t kRowsForEachId = 8;
  int64_t most_ids = -1;
  for (size_t i = 0; i < request.operands.size(); ++i) {
    const DTypes dtypes = request.op.operand_at(i).dtypes;
    if (dtypes == DTypes::kIntegers || dtypes == DTypes::kIds)
      most_ids = std::max(most_ids, request.operands[i].numel().value());
  }
  return most_ids >= 0 && most_ids <= std::ranges::max(operand.shape().sizes()) / kRowsForEachId;
}

// All that lies from the operand's lowest element to its highest, as a vector.
Tensor memory_beneath(const Tensor& operand) {
  const auto [low, high] = operand.held().layout.span(operand.shape());
  const std::byte* first = operand.raw_data() + low * operand.dtype().bytes();
  return Tensor::from_storage(operand.storage(), {operand.dtype(), {high - low}},
                              first - operand.storage()->data());
}

// A list that stays off the heap while it is short.
class Words {
 public:
  void add(int64_t word) {
    if (size_ >= few_.size()) [[unlikely]]
      return add_on_heap(word);
    few_[size_++] = word;
  }
  std::span<const int64_t> all() const {
    return {many_.empty() ? few_.data() : many_.data(), size_};
  }

 private:
  [[gnu::noinline]] void add_on_heap(int64_t word) {
    if (many_.empty()) many_.assign(few_.begin(), few_.end());
    many_.push_back(word);
    ++size_;
  }

  std::array<int64_t, 48> few_;
  uint32_t size_ = 0;  // Of another type than the words, so that storing one cannot change it.
  std::vector<int64_t> many_;
};

// Gives names to the extents of a call, so that one compilation serves other sizes too.
//
// A *length* is an extent that stands alone, as a vector's does. It has a name of its own, so that
// ids compile nothing more when they happen to be empty, or as many as some others. Of the other
// extents, 0 and 1 stay as they are and equal ones share a name, since that usually tells how the
// axes relate. A negative number in an attribute has a meaning of its own, and stays too.
class Naming {
 public:
  explicit Naming(bool exact) : exact_(exact) {}

  // The extent itself if it keeps its value, or else a number that stands for its name.
  int64_t code(int64_t extent, bool is_length) {
    if (exact_ || extent < (is_length ? 0 : kFirstName)) return extent;
    const std::span<const int64_t> known = values();
    for (size_t i = 0; !is_length && i < known.size(); ++i) {
      if (known[i] == extent && !has_length(i)) return kFirstName + static_cast<int64_t>(i);
    }
    if (is_length) lengths_.add(std::ssize(known));
    values_.add(extent);
    return kFirstName + std::ssize(known);
  }
  void rename(Dim& extent, bool is_length) {
    const int64_t name = code(extent.value(), is_length);
    if (!exact_ && name >= kFirstName) extent = size_symbol(name - kFirstName);
  }
  // The codes of an operand's strides, with their signs, and last that of the length of its memory.
  // Steps of 0 and 1 keep their values, so that rows are still loaded as vectors.
  Ints codes_in_place(const Tensor& operand) {
    const auto [low, high] = operand.held().layout.span(operand.shape());
    Ints codes = operand.strides().value();
    for (size_t axis = 0; axis < codes.size(); ++axis) {
      const int64_t stride = operand.shape()[axis] == 1 ? 0 : codes[axis];
      codes[axis] = stride > 1 ? code(stride, true) : stride < -1 ? -code(-stride, true) : stride;
    }
    codes.push_back(code(high - low, true));
    return codes;
  }
  static Dim named(int64_t code) {
    if (std::abs(code) < kFirstName) return code;
    return code > 0 ? size_symbol(code - kFirstName) : -named(-code);
  }
  // By name.
  std::span<const int64_t> values() const { return values_.all(); }

 private:
  static constexpr int64_t kFirstName = 2;

  bool has_length(size_t name) const {
    return std::ranges::count(lengths_.all(), static_cast<int64_t>(name)) > 0;
  }

  bool exact_;
  Words values_, lengths_;
};

bool has_lengths(const Request& request, const Shape& shape) {
  return shape.size() == 1 && request.operands.size() <= kMostLengths;
}

bool names_found_size(const OpDef& op, std::string_view attribute) {
  const AttributeDef* declared = op.finds_sizes() ? op.find_attribute(attribute) : nullptr;
  return declared != nullptr && declared->names_found_size;
}

// Equal for two requests that one program serves. A body is told by its address, so what is kept
// under the key must keep the body alive.
class Key {
 public:
  Key(const Request& request, bool exact) : exact_(exact), naming_(exact) {
    add(reinterpret_cast<intptr_t>(&request.op));
    add(request.threads * int64_t{2} + (exact ? 1 : 0));
    add(std::ssize(request.devices));
    for (const std::string& device : request.devices) add_value(device);
    add(std::ssize(request.operands));
    for (const Tensor& operand : request.operands) {
      const TensorType& type = operand.type();
      add_value(type.dtype);
      add_extents(type.shape, has_lengths(request, type.shape));
    }
    add(static_cast<int64_t>(request.in_place.to_ullong()));
    for (size_t i = 0; request.in_place.any() && i < request.operands.size(); ++i) {
      if (request.is_in_place(i)) add_value(naming_.codes_in_place(request.operands[i]));
    }
    for (const auto& [name, value] : request.attributes) {
      if (names_found_size(request.op, name)) continue;
      add_value(name);
      add(static_cast<int64_t>(value.index()));
      std::visit([this](const auto& held) { add_value(held); }, value);
    }
  }

  bool is_exact() const { return exact_; }
  std::span<const int64_t> words() const { return words_.all(); }
  size_t hash() const {
    uint64_t hash = 0;
    for (const int64_t word : words()) hash = std::rotl(hash, 7) + static_cast<uint64_t>(word);
    return (hash ^ hash >> 32) * 0x9E3779B97F4A7C15U >> 40;
  }
  // The values of the names that the program has.
  std::span<const int64_t> sizes() const { return naming_.values(); }

 private:
  void add(int64_t word) { words_.add(word); }
  void add_extents(const Shape& shape, bool are_lengths) {
    add(shape.rank());
    for (const Dim& extent : shape) add(naming_.code(extent.value(), are_lengths));
  }

  void add_value(bool flag) { add(flag ? 1 : 0); }
  void add_value(int64_t integer) { add(integer); }
  void add_value(double number) { add(std::bit_cast<int64_t>(number)); }
  void add_value(DType dtype) { add(dtype.bits() << 8 | static_cast<int>(dtype.kind())); }
  void add_value(const Dim& extent) { add(naming_.code(extent.value(), true)); }
  void add_value(const Shape& shape) { add_extents(shape, shape.size() == 1); }
  void add_value(const Body& body) { add(reinterpret_cast<intptr_t>(body.get())); }
  void add_value(const Ints& integers) {
    add(std::ssize(integers));
    for (const int64_t integer : integers) add(integer);
  }
  void add_value(const std::string& text) {
    add(std::ssize(text));
    for (size_t first = 0; first < text.size(); first += sizeof(uint64_t)) {
      uint64_t word = 0;
      for (size_t i = first; i < std::min(first + sizeof(word), text.size()); ++i)
        word = word << 8 | static_cast<uint8_t>(text[i]);
      add(static_cast<int64_t>(word));
    }
  }

  bool exact_;
  Naming naming_;
  Words words_;
};

// Adds an input for the memory beneath an operand, and gives the view of it that is the operand.
const Value* add_in_place(Graph& graph, const TensorType& type, const Ints& codes, bool written) {
  Shape strides;
  Dim start = 0;
  for (size_t axis = 0; axis < type.shape.size(); ++axis) {
    strides.push_back(Naming::named(codes[axis]));
    if (codes[axis] < 0) start -= (type.shape[axis] - 1) * strides.back();
  }
  const Value* memory = graph.add_input({type.dtype, {Naming::named(codes.back())}}, "");
  const OpDef& view = op_named("Strided");
  return graph
      .add_node(written ? *view.inplace() : view, {memory},
                {{"shape", type.shape}, {"strides", strides}, {"start", start}})
      .output();
}

// The request as a graph, whose last node is the op, and whose extents have the names that its
// `Key` gives them. An exact one has no operand in place. Throws what inference does.
GraphPtr graph_of(const Request& request, bool exact) {
  const OpDef& op = request.op;
  Naming naming(exact);
  const auto rename = [&](Shape& shape, bool are_lengths) {
    for (Dim& extent : shape) naming.rename(extent, are_lengths);
  };
  auto graph = std::make_shared<Graph>();
  std::vector<TensorType> types;
  for (const Tensor& operand : request.operands)
    rename(types.emplace_back(operand.type()).shape, has_lengths(request, operand.shape()));
  std::vector<const Value*> inputs;
  for (size_t i = 0; i < types.size(); ++i) {
    inputs.push_back(!exact && request.is_in_place(i)
                         ? add_in_place(*graph, types[i],
                                        naming.codes_in_place(request.operands[i]),
                                        i == 0 && op.effect() == Effect::kWrite)
                         : graph->add_input(types[i], ""));
  }
  Attributes attributes = request.attributes;
  for (auto& [name, value] : attributes) {
    if (exact || names_found_size(op, name)) continue;
    if (auto* extent = std::get_if<Dim>(&value)) naming.rename(*extent, true);
    if (auto* shape = std::get_if<Shape>(&value)) rename(*shape, shape->size() == 1);
  }
  for (const AttributeDef& attribute : op.attributes()) {
    if (attribute.names_found_size) attributes.set(attribute.name, Dim("found_" + attribute.name));
  }
  const Node& node = graph->add_node(op, std::move(inputs), std::move(attributes));
  if (op.effect() == Effect::kWrite) return graph;
  for (const Value* result : node.outputs) graph->add_output(result, "");
  return graph;
}

// What serves the requests that have one key.
class Compiled {
 public:
  // Throws unless the request is valid at its own sizes.
  Compiled(const Request& request, const Key& key) : key_(key.words().begin(), key.words().end()) {
    const GraphPtr exact = graph_of(request, true);
    const GraphPtr graph = key.is_exact() ? exact : general_graph(request);
    if (graph == nullptr) return;
    if (request.in_place.any() && (!generates_vectors(request) || goes_to_library(request, *exact)))
      return;
    // A library has no code to compile, so it may have a program for each size where that helps.
    if (graph != exact && goes_to_library(request, *exact)) {
      if (!goes_to_library(request, *graph)) return;
      is_product_ = request.operands.size() > 1 && request.operands.front().dtype().is_float();
    }

    std::vector<Dim> symbols;
    std::vector<std::string> names;
    for (size_t i = 0; i < key.sizes().size(); ++i)
      names.push_back(symbols.emplace_back(size_symbol(i)).to_string());
    const auto is_given = [&](const Dim& dim) {
      return std::ranges::all_of(dim.symbols(), [&](const Dim& symbol) {
        return std::ranges::count(symbols, symbol) > 0;
      });
    };
    for (const auto& [relation, left, right] : graph->nodes().back().requirements) {
      if (is_given(left) && is_given(right))
        conditions_.push_back({relation, {left, symbols}, {right, symbols}});
    }
    program_ = std::make_unique<Program>(
        graph, std::move(names), std::vector(request.devices.begin(), request.devices.end()),
        SessionOptions{.threads = request.threads});
  }

  bool is_for(const Key& key) const { return std::ranges::equal(key_, key.words()); }
  // If not, the request needs its operands packed or a program for its exact sizes, unless it is an
  // error.
  bool takes(const Request& request, std::span<const int64_t> sizes) const {
    if (program_ == nullptr) return false;
    // Preparing a library's product or convolution costs many small runs, and a program stays
    // prepared for only a few sizes. But a large count of rows seldom comes twice.
    if (is_product_ && request.operands.front().rank() > 0 &&
        request.operands.front().shape().front() < kManyRows)
      return false;
    return std::ranges::all_of(conditions_,
                               [&](const Condition& condition) { return condition.holds(sizes); });
  }
  Program& program() const { return *program_; }

 private:
  // Null if the op needs to know an extent.
  static GraphPtr general_graph(const Request& request) {
    try {
      return graph_of(request, false);
    } catch (const Error&) {
      return nullptr;
    }
  }

  static bool generates_vectors(const Request& request) {
    return std::ranges::all_of(request.devices, [](const std::string& name) {
      const DeviceInfo& info = open_device(name).info();
      return !info.literal && info.vector_bytes > 0;
    });
  }

  static bool goes_to_library(const Request& request, const Graph& graph) {
    const Device& device = open_device(request.devices.front());
    return request.op.effect() == Effect::kPure && !device.info().literal &&
           device.claim(graph).kind == Claim::Kind::kLibrary;
  }

  std::vector<int64_t> key_;
  std::vector<Condition> conditions_;
  std::unique_ptr<Program> program_;
  bool is_product_ = false;
};

using CompiledPtr = std::shared_ptr<const Compiled>;

// The calls that this thread has made lately, which it finds again without a lock.
class ThreadCalls {
 public:
  // Null once the thread has begun to end, since a later destructor may still run an op.
  static ThreadCalls* instance() {
    if (ended) return nullptr;
    thread_local const std::unique_ptr<ThreadCalls> calls = std::make_unique<ThreadCalls>();
    return calls.get();
  }
  ~ThreadCalls() { ended = true; }

  CompiledPtr find(const Key& key) {
    for (const CompiledPtr& compiled : pair_for(key)) {
      if (compiled != nullptr && compiled->is_for(key)) return compiled;
    }
    return nullptr;
  }
  void add(const Key& key, CompiledPtr compiled) {
    auto& [newer, older] = pair_for(key);
    older = std::exchange(newer, std::move(compiled));
  }

 private:
  using Pair = std::array<CompiledPtr, 2>;

  Pair& pair_for(const Key& key) { return pairs_[key.hash() % pairs_.size()]; }

  static inline thread_local bool ended = false;
  std::array<Pair, kCallsKeptByThread / 2> pairs_;
};

CompiledPtr find_or_compile(const Request& request, const Key& key) {
  const bool has_bodies = request.op.control() != Control::kNone;
  ThreadCalls* own = has_bodies ? nullptr : ThreadCalls::instance();
  if (CompiledPtr compiled = own != nullptr ? own->find(key) : nullptr) return compiled;

  // Never destroyed: their kernels belong to plugins, whose own static objects may go first.
  using Calls = Recent<std::vector<int64_t>, const Compiled>;
  static Calls& calls = *new Calls(kCallsKept);
  static Calls& control_calls = *new Calls(kControlCallsKept);
  CompiledPtr compiled = (has_bodies ? control_calls : calls)
                             .find_or_make({key.words().begin(), key.words().end()}, [&] {
                               return std::make_shared<Compiled>(request, key);
                             });
  if (own != nullptr) own->add(key, compiled);
  return compiled;
}

// What the program takes for the operands. Empty if that is the operands themselves.
std::vector<Tensor> inputs_for(const Request& request, int64_t& copied_bytes) {
  const std::vector<Tensor>& operands = request.operands;
  std::vector<Tensor> inputs;
  const auto replace = [&](size_t position, Tensor input) {
    if (inputs.empty()) inputs = operands;
    inputs[position] = std::move(input);
  };
  for (size_t i = 0; request.in_place.any() && i < operands.size(); ++i) {
    if (request.is_in_place(i)) replace(i, memory_beneath(operands[i]));
  }
  if (request.op.effect() != Effect::kWrite) return inputs;
  // It reads all its operands before it writes. One that is packed is a copy already.
  const Tensor& target = operands.front();
  if (!target.is_contiguous() && !request.is_in_place(0)) return inputs;
  for (size_t i = 1; i < operands.size(); ++i) {
    if (!target.may_overlap(operands[i]) || !operands[i].is_contiguous()) continue;
    replace(i, operands[i].copy());
    copied_bytes += operands[i].nbytes().value();
  }
  return inputs;
}

std::vector<Tensor> run_program(const Request& request, Program& program,
                                std::span<const int64_t> sizes, int64_t& copied_bytes) {
  const Graph& graph = program.graph();
  for (const size_t written : graph.nodes().back().written) {
    if (const char* obstacle = write_obstacle(request.operands[written].held()))
      fail(ErrorKind::kValue, request.op.function_name(), ": cannot write to ", obstacle);
  }
  const std::vector<Tensor> replaced = inputs_for(request, copied_bytes);
  const std::vector<Tensor>& operands = replaced.empty() ? request.operands : replaced;

  if (request.op.effect() == Effect::kWrite) {
    program.run(sizes, operands, {});
    return {request.operands.front()};
  }
  if (is_entangled(graph, operands)) {
    EagerContext context{{request.devices.begin(), request.devices.end()}, request.threads};
    std::vector<Tensor> results = replay(graph, {}, operands, {}, context);
    copied_bytes += context.copied_bytes;
    return results;
  }
  std::vector<Tensor> results(graph.outputs().size());
  program.run(sizes, operands, results);
  return results;
}

std::vector<Tensor> serve(Request request, int64_t& copied_bytes) {
  try {
    if (request.op.control() == Control::kNone) {
      for (size_t i = 0; i < std::min(request.operands.size(), request.in_place.size()); ++i) {
        if (is_better_in_place(request, i)) request.in_place[i] = true;
      }
      // If no program takes them in place, one may take them packed.
      do {
        const Key key(request, false);
        const CompiledPtr compiled = find_or_compile(request, key);
        if (compiled->takes(request, key.sizes()))
          return run_program(request, compiled->program(), key.sizes(), copied_bytes);
      } while (std::exchange(request.in_place, {}).any());
    }
    const CompiledPtr compiled = find_or_compile(request, Key(request, true));
    return run_program(request, compiled->program(), {}, copied_bytes);
  } catch (const Error&) {
    // If the sizes are at fault, inference says so as it does on a first call.
    graph_of(request, true);
    throw;
  }
}

class EagerExecutor : public Executor {
 public:
  std::vector<Tensor> run(const OpDef& op, const std::vector<Tensor>& operands,
                          const Attributes& attributes, const std::string& device) override {
    int64_t copied_bytes = 0;
    return serve({op, operands, attributes, {&device, 1}, 0}, copied_bytes);
  }

  Tensor transfer(const Tensor& tensor, const std::string& device) override {
    if (!open_device(device).info().host_memory) {
      fail(ErrorKind::kUnsupported, "the device ", quote(device),
           " has memory of its own, and tensors live only in host memory");
    }
    return tensor;
  }
};

[[maybe_unused]] const bool installed = (Executor::install(*new EagerExecutor()), true);

}  // namespace

std::vector<Tensor> run_eagerly(const OpDef& op, const std::vector<Tensor>& operands,
                                const Attributes& attributes, EagerContext& context) {
  return serve({op, operands, attributes, context.devices, context.threads}, context.copied_bytes);
}

}  // namespace plait
