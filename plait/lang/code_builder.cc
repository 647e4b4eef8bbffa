#include "plait/lang/code_builder.h"

#include <cmath>
#include <limits>
#include <map>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "plait/core/error.h"
#include "plait/graph/lang/rules.h"

namespace plait::lang {
namespace {

template <typename T>
int append(std::vector<T>& table, T entry) {
  table.push_back(std::move(entry));
  return static_cast<int>(table.size()) - 1;
}

std::vector<int> followed_by(std::vector<int> indices, int value) {
  indices.push_back(value);
  return indices;
}

}  // namespace

struct CodeBuilder::State {
  // A block that is being written. It joins its parent when it ends, so whatever is appended to the
  // outermost block meanwhile, as constants are, comes before it.
  struct Open {
    Instruction owner{};  // A function's body has a `kCall` of itself.
    bool otherwise = false;

    Block& block() { return otherwise ? owner.otherwise : owner.body; }
  };

  // The body, or an open function.
  struct Frame {
    size_t depth = 0;  // How many blocks are open at its top level.
    std::map<std::pair<uint64_t, std::array<uint64_t, 2>>, int> constants{};
  };

  Block& block_at(size_t depth) { return depth == 0 ? code.body : open[depth - 1].block(); }

  // Gives the instruction its results. If a check fails, these are left over and never defined.
  void complete(Instruction& instruction, std::optional<DType> chosen) {
    for (const DType dtype : infer(code, instruction, chosen))
      instruction.results.push_back(append(code.values, dtype));
  }

  const std::vector<int>& emit_outside(int blocks, Instruction instruction,
                                       std::optional<DType> chosen = {}) {
    complete(instruction, chosen);
    checker.add_outside(blocks, instruction);
    return block_at(open.size() - blocks).emplace_back(std::move(instruction)).results;
  }

  const std::vector<int>& emit(Instruction instruction, std::optional<DType> chosen = {}) {
    complete(instruction, chosen);
    checker.add(instruction);
    return block_at(open.size()).emplace_back(std::move(instruction)).results;
  }

  const std::vector<int>& begin(Instruction instruction) {
    complete(instruction, std::nullopt);
    checker.add(instruction);
    return open.emplace_back(Open{std::move(instruction)}).owner.results;
  }

  // The accesses of one line share a site.
  int access_site(const std::vector<int>& indices) {
    if (indices.empty()) return -1;
    const auto [entry, added] = access_sites.try_emplace(origin);
    if (added) entry->second = append(code.sites, Site{.origin = origin});
    return entry->second;
  }

  void say(Opcode opcode, const std::vector<std::string>& texts, const std::vector<int>& values,
           const std::vector<std::string>& formats) {
    if (texts.size() != values.size() + 1 || formats.size() != values.size()) {
      plait::fail(ErrorKind::kValue, "a message of ", values.size(),
                  " values needs as many formats", " and one more text, got ", formats.size(),
                  " and ", texts.size());
    }
    Site site{opcode == Opcode::kPrint ? Site::Kind::kPrint : Site::Kind::kAssert, origin,
              texts[0]};
    for (size_t i = 0; i < values.size(); ++i)
      site.fields.push_back({dtype_of(code, values[i]), formats[i], texts[i + 1]});
    emit({.opcode = opcode, .operands = values, .site = append(code.sites, std::move(site))});
  }

  Code code;
  Checker checker{code};
  std::string origin{};
  std::unordered_map<std::string, int> access_sites{};
  std::vector<Open> open{};
  std::vector<Frame> frames{1};
};

CodeBuilder::CodeBuilder(std::string name, bool strict)
    : state_(new State{{.name = std::move(name), .strict = strict}}) {}

CodeBuilder::~CodeBuilder() = default;

CodeBuilder::State& CodeBuilder::state() const {
  if (state_ == nullptr) plait::fail(ErrorKind::kValue, "the kernel has already been finished");
  return *state_;
}

const Code& CodeBuilder::code() const { return state_ == nullptr ? *finished_ : state_->code; }

void CodeBuilder::set_origin(std::string origin) { state().origin = std::move(origin); }

int CodeBuilder::add_array(Array array) {
  if (array.kind == Array::Kind::kLocal)
    plait::fail(ErrorKind::kValue, "expected an operand or a result: a local is declared");
  state().checker.add_array(array);
  return append(state().code.arrays, std::move(array));
}

int CodeBuilder::declare(DType dtype, Ints extents, std::string name) {
  return declare_outside(0, dtype, std::move(extents), std::move(name));
}

int CodeBuilder::declare_outside(int blocks, DType dtype, Ints extents, std::string name) {
  Array local{Array::Kind::kLocal, std::move(name), dtype, std::move(extents)};
  state().checker.add_array(local);
  const int array = append(state().code.arrays, std::move(local));
  state().emit_outside(blocks, {.opcode = Opcode::kDeclare, .array = array});
  return array;
}

int CodeBuilder::constant(const Scalar& value, DType dtype) {
  State& s = state();
  State::Frame& frame = s.frames.back();
  uint64_t bits = 0;
  value.store(dtype, &bits);
  const std::pair key(bits, dtype.key());
  if (const auto found = frame.constants.find(key); found != frame.constants.end())
    return found->second;
  const auto blocks = static_cast<int>(s.open.size() - frame.depth);
  const int made = s.emit_outside(blocks, {.constant = Scalar::load(dtype, &bits)}, dtype)[0];
  frame.constants.emplace(key, made);
  return made;
}

int CodeBuilder::extent(int array, int axis) {
  return state().emit({.opcode = Opcode::kExtent, .array = array, .axis = axis})[0];
}

int CodeBuilder::apply(ScalarOp op, const std::vector<int>& operands) {
  Instruction instruction{.opcode = Opcode::kScalar, .operands = operands, .op = op};
  const DType dtype = operands.empty() ? DType() : dtype_of(code(), operands.back());
  if (dtype == dtype.arithmetic()) return state().emit(std::move(instruction))[0];
  for (size_t i = op == ScalarOp::kSelect ? 1 : 0; i < operands.size(); ++i) {
    if (const DType other = dtype_of(code(), operands[i]); other != dtype) {
      plait::fail(ErrorKind::kType, loops::name_of(op), " needs operands of one dtype, got ",
                  other.short_name(), " and ", dtype.short_name());
    }
    instruction.operands[i] = cast(operands[i], dtype.arithmetic());
  }
  const int result = state().emit(std::move(instruction))[0];
  return loops::is_comparison(op) ? result : cast(result, dtype);
}

int CodeBuilder::cast(int value, DType dtype) {
  if (dtype_of(code(), value) == dtype) return value;
  return state().emit({.opcode = Opcode::kScalar, .operands = {value}, .op = ScalarOp::kCast},
                      dtype)[0];
}

int CodeBuilder::bitcast(int value, DType dtype) {
  if (dtype_of(code(), value) == dtype) return value;
  return state().emit({.opcode = Opcode::kScalar, .operands = {value}, .op = ScalarOp::kBitcast},
                      dtype)[0];
}

int CodeBuilder::floor_divide(int a, int b) {
  if (const DType dtype = dtype_of(code(), a); dtype.is_packed() && dtype == dtype_of(code(), b))
    return cast(floor_divide(cast(a, dtype.arithmetic()), cast(b, dtype.arithmetic())), dtype);
  return state().emit({.opcode = Opcode::kFloorDivide, .operands = {a, b}})[0];
}

int CodeBuilder::floor_modulo(int a, int b) {
  if (const DType dtype = dtype_of(code(), a); dtype.is_packed() && dtype == dtype_of(code(), b))
    return cast(floor_modulo(cast(a, dtype.arithmetic()), cast(b, dtype.arithmetic())), dtype);
  return state().emit({.opcode = Opcode::kFloorModulo, .operands = {a, b}})[0];
}

int CodeBuilder::random(DType dtype) {
  if (code().seed < 0) state().code.seed = add_array({.name = "seed", .dtype = DType::kUInt64});
  const DType word = dtype.bits() == 64 ? DType::kUInt64 : DType::kUInt32;
  const auto draw = [&] { return cast(state().emit({.opcode = Opcode::kRandom})[0], word); };
  int bits = draw();
  if (dtype.bits() == 64) {
    const int high = apply(ScalarOp::kShiftLeft, {bits, constant(32, word)});
    bits = apply(ScalarOp::kOr, {high, draw()});
  }
  if (dtype.is_integer()) return cast(bits, dtype);
  // No more bits than the significand holds, so that nothing rounds up to 1.
  const int digits = dtype == DType::kFloat64    ? std::numeric_limits<double>::digits
                     : dtype == DType::kFloat32  ? std::numeric_limits<float>::digits
                     : dtype == DType::kFloat16  ? 11
                     : dtype == DType::kBFloat16 ? 8
                                                 : 1;
  bits = apply(ScalarOp::kShiftRight, {bits, constant(word.bits() - digits, word)});
  if (dtype.is_bool()) return cast(bits, dtype);
  // Processors convert signed integers faster.
  const DType real = dtype.arithmetic();
  const int units = cast(cast(bits, word.bits() == 64 ? DType::kInt64 : DType::kInt32), real);
  return cast(apply(ScalarOp::kMul, {units, constant(std::ldexp(1.0, -digits), real)}), dtype);
}

int CodeBuilder::load(int array, const std::vector<int>& indices) {
  return state().emit({.opcode = Opcode::kLoad,
                       .operands = indices,
                       .array = array,
                       .site = state().access_site(indices)})[0];
}

void CodeBuilder::store(int array, const std::vector<int>& indices, int value) {
  state().emit({.opcode = Opcode::kStore,
                .operands = followed_by(indices, value),
                .array = array,
                .site = state().access_site(indices)});
}

int CodeBuilder::atomic(ScalarOp op, int array, const std::vector<int>& indices, int value) {
  return state().emit({.opcode = Opcode::kAtomic,
                       .operands = followed_by(indices, value),
                       .op = op,
                       .array = array,
                       .site = state().access_site(indices)})[0];
}

int CodeBuilder::exchange(int array, const std::vector<int>& indices, int expected, int value) {
  return state().emit({.opcode = Opcode::kAtomic,
                       .operands = followed_by(followed_by(indices, expected), value),
                       .op = ScalarOp::kEqual,
                       .array = array,
                       .site = state().access_site(indices)})[0];
}

std::vector<int> CodeBuilder::begin_for(const std::vector<int>& bounds, bool parallel,
                                        bool in_words) {
  return state().begin(
      {.opcode = Opcode::kFor, .operands = bounds, .parallel = parallel, .in_words = in_words});
}

void CodeBuilder::begin_loop() { state().begin({.opcode = Opcode::kLoop}); }

void CodeBuilder::begin_if(int condition) {
  state().begin({.opcode = Opcode::kIf, .operands = {condition}});
}

void CodeBuilder::begin_else() {
  State& s = state();
  if (s.open.empty() || s.open.back().owner.opcode != Opcode::kIf || s.open.back().otherwise)
    plait::fail(ErrorKind::kValue, "an else must follow the body of an if");
  s.checker.open_otherwise();
  s.open.back().otherwise = true;
}

void CodeBuilder::end() {
  State& s = state();
  if (s.open.empty()) plait::fail(ErrorKind::kValue, "there is no open block to end");
  s.checker.close();
  Instruction owner = std::move(s.open.back().owner);
  s.open.pop_back();
  if (owner.opcode == Opcode::kCall) {
    s.code.functions[owner.function].body = std::move(owner.body);
    s.frames.pop_back();
  } else {
    s.block_at(s.open.size()).push_back(std::move(owner));
  }
}

void CodeBuilder::emit_break() { state().emit({.opcode = Opcode::kBreak}); }

void CodeBuilder::emit_continue() { state().emit({.opcode = Opcode::kContinue}); }

int CodeBuilder::begin_function(std::string name, const std::vector<DType>& parameters,
                                std::vector<DType> results) {
  State& s = state();
  Function made{.name = std::move(name), .results = std::move(results)};
  for (const DType dtype : parameters) made.parameters.push_back(append(s.code.values, dtype));
  const int function = append(s.code.functions, std::move(made));
  s.checker.open_function(function);
  s.open.push_back({{.opcode = Opcode::kCall, .function = function}});
  s.frames.push_back({s.open.size()});
  return function;
}

std::vector<int> CodeBuilder::call(int function, const std::vector<int>& arguments) {
  State& s = state();
  return s.emit({.opcode = Opcode::kCall,
                 .operands = arguments,
                 .function = function,
                 .site = append(s.code.sites, Site{Site::Kind::kCall, s.origin})});
}

void CodeBuilder::emit_return(const std::vector<int>& results) {
  state().emit({.opcode = Opcode::kReturn, .operands = results});
}

void CodeBuilder::print(const std::vector<std::string>& texts, const std::vector<int>& values,
                        const std::vector<std::string>& formats) {
  state().say(Opcode::kPrint, texts, values, formats);
}

void CodeBuilder::fail(const std::vector<std::string>& texts, const std::vector<int>& values,
                       const std::vector<std::string>& formats) {
  state().say(Opcode::kFail, texts, values, formats);
}

CodePtr CodeBuilder::finish() {
  if (!state().open.empty())
    plait::fail(ErrorKind::kValue, "the kernel cannot be finished while a block is open");
  verify(state_->code);
  finished_ = std::make_shared<const Code>(std::move(state_->code));
  state_.reset();
  return finished_;
}

}  // namespace plait::lang
