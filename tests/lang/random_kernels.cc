#include "tests/lang/random_kernels.h"

#include <algorithm>
#include <functional>
#include <map>

#include "plait/core/strings.h"
#include "tests/lang/random_values.h"

namespace plait::lang::fuzz {
namespace {

using enum ScalarOp;

// It keeps `reference` quick, and sums of floats exact.
constexpr int64_t kMostRepeats = 60'000;

class Generator {
 public:
  explicit Generator(uint64_t seed) : dice_(seed), case_(random_arguments(dice_)) {}

  Case generate() && {
    context_.careful = dice_.one_in(4);
    add_arrays();
    for (int64_t count = dice_.one_in(3) ? dice_.between(1, 2) : 0; count > 0; --count) function();
    for (int64_t loops = dice_.pick<int64_t>({1, 1, 1, 2, 2, 3}); loops > 0; --loops) {
      while (dice_.one_in(2)) dice_.one_in(2) ? declare() : statement(2);
      parallel_loop();
    }
    while (dice_.one_in(3)) statement(2);
    for (const Memory& memory : std::vector(context_.memories)) {
      if (out_.code().arrays[memory.array].kind == Array::Kind::kLocal) publish(memory);
    }
    if (out_.code().seed >= 0) {
      case_.arguments.push_back({.root = static_cast<int>(case_.roots.size())});
      case_.roots.push_back(scalar_tensor(dice_.bits(), DType::kUInt64));
    }
    case_.code = out_.finish();
    return std::move(case_);
  }

 private:
  enum class Loop : uint8_t { kNone, kParallel, kSerial };

  Memory& remember(int array, const Ints& shape, int group) {
    const DType dtype = out_.code().arrays[array].dtype;
    const bool wide = dtype.is_float() && dtype.bits() > 16;
    const bool sums = sums_.try_emplace(group, wide && dice_.one_in(2)).first->second;
    return context_.memories.emplace_back(Memory{array, dtype, shape, group, sums});
  }

  void add_arrays() {
    const bool all_fixed = dice_.one_in(4);
    for (const View& view : case_.arguments) {
      const Tensor shown = view.of(case_.roots[view.root]);
      Ints extents = shown.shape().sizes();
      for (int64_t& extent : extents) {
        if (!all_fixed && (extent > 4 || dice_.one_in(2))) extent = kAnyExtent;
      }
      const std::string name = cat("x", context_.memories.size());
      remember(out_.add_array({Array::Kind::kOperand, name, shown.dtype(), extents}),
               shown.shape().sizes(), view.root);
    }
    while (dice_.one_in(3)) {
      const Ints shape = dice_.one_in(3) ? Ints(dice_.between(1, 9)) : Ints();
      remember(out_.add_array({Array::Kind::kResult, "r", dice_.dtype(), shape}), shape, groups_++);
    }
  }

  void declare() {
    Ints shape;
    while (shape.size() < 2 && dice_.one_in(3))
      shape.push_back(dice_.one_in(8) ? 40 : dice_.between(1, 4));
    const Memory local = remember(out_.declare(dice_.dtype(), shape, "v"), shape, groups_++);
    if (!dice_.one_in(3)) write(local);
  }

  // What a local of the top level ends with would otherwise go unseen.
  void publish(const Memory& local) {
    const int result = out_.add_array({Array::Kind::kResult, "seen", local.dtype, local.shape});
    std::vector<int> index;
    for (const int64_t extent : local.shape)
      index.push_back(out_.begin_for({integer(0), integer(extent)}, false)[0]);
    out_.store(result, index, out_.load(local.array, index));
    for (size_t i = 0; i < index.size(); ++i) out_.end();
  }

  int integer(int64_t number) { return out_.constant(number, DType::kInt32); }
  int vital(int value) { return *case_.vital.insert(value).first; }

  ScalarOp combination(const Memory& memory) {
    if (memory.dtype.is_bool()) return dice_.pick<ScalarOp>({kAnd, kOr, kXor, kMax});
    if (memory.sums) return dice_.one_in(8) ? kMul : kAdd;
    if (memory.dtype.is_float()) return dice_.one_in(2) ? kMax : kMin;
    return dice_.one_in(2) ? kAdd : dice_.pick<ScalarOp>({kMul, kMax, kMin, kAnd, kOr, kXor});
  }

  void write(const Memory& memory) {
    if (!dice_.one_in(5)) return write(memory, make_.indices(memory), dice_.between(1, 3));
    for (const std::vector<int>& point : make_.neighbourhood(memory)) write(memory, point, 1);
  }

  void write(const Memory& memory, const std::vector<int>& index, int depth) {
    if (memory.role == Role::kMark)
      return out_.store(memory.array, index, out_.constant(1, memory.dtype));
    int value = make_.value(memory.dtype, depth);
    const bool shared = memory.role == Role::kCombine;
    if (!shared && !dice_.one_in(3)) return out_.store(memory.array, index, value);
    const ScalarOp op = shared ? memory.op : combination(memory);
    if (memory.sums && op == kAdd) value = make_.wrap(value, 4);
    if (memory.sums && op == kMul) {
      value = out_.apply(kSelect, {make_.with(kLess, value, 0), make_.literal(-1, value),
                                   make_.literal(1, value)});
    }
    // A product of integers would soon be 0.
    if (memory.dtype.is_integer() && op == kMul) value = make_.with(kOr, value, 1);
    const int old = out_.atomic(op, memory.array, index, value);
    if (!shared && dice_.one_in(2)) context_.values.push_back(memory.sums ? make_.wrap(old) : old);
  }

  void write() {
    if (const Memory* memory =
            make_.memory_for({Role::kAnything, Role::kOwn, Role::kCombine, Role::kMark})) {
      write(Memory(*memory));
    }
  }

  // Runs `fill` in a scope that may repeat, and that is in `loop`.
  void nested(int64_t repeats, Loop loop, const std::function<void()>& fill) {
    const Context outer = context_;
    const Loop outer_loop = std::exchange(loop_, loop);
    context_.repeats *= std::max<int64_t>(repeats, 1);
    fill();
    context_ = outer;
    loop_ = outer_loop;
  }

  void statements(int depth) {
    for (int64_t count = dice_.between(0, depth + 1); count > 0; --count) statement(depth);
    write();
  }

  void jump() {
    if (results_ && (loop_ == Loop::kNone || dice_.one_in(2))) return give();
    if (loop_ == Loop::kSerial && dice_.one_in(2)) return out_.emit_break();
    if (loop_ != Loop::kNone) out_.emit_continue();
  }

  void branch(int depth) {
    const auto arm = [&] {
      if (!dice_.one_in(5)) statements(depth);
      if (dice_.one_in(4)) jump();
    };
    out_.begin_if(make_.value(DType::kBool));
    nested(1, loop_, arm);
    if (dice_.one_in(2)) {
      out_.begin_else();
      nested(1, loop_, arm);
    }
    out_.end();
  }

  void serial_loop(int depth) {
    std::vector<int> bounds;
    int64_t turns = 1;
    const DType dtype = dice_.one_in(8) ? DType::kInt64 : DType::kInt32;
    for (int axes = dice_.one_in(5) ? 2 : 1; axes > 0; --axes) {
      int begin = dice_.one_in(4) ? make_.masked(3) : integer(dice_.pick<int>({0, 0, 0, 1, -1}));
      int end = dice_.one_in(2) ? make_.masked(7) : integer(dice_.between(0, 5));
      int64_t count = 8;
      const Memory memory = dice_.pick(context_.memories);
      if (!memory.shape.empty() && dice_.one_in(2) &&
          context_.repeats * turns * 8 * memory.shape.back() < kMostRepeats) {
        end = out_.extent(memory.array, std::ssize(memory.shape) - 1);
        count = memory.shape.back() + 1;
      } else if (!context_.counters.empty() && dice_.one_in(4)) {
        begin = make_.with(kSub, out_.cast(dice_.pick(context_.counters), DType::kInt32), 1);
        end = out_.apply(kAdd, {begin, end});
      }
      bounds.insert(bounds.end(), {out_.cast(begin, dtype), out_.cast(end, dtype)});
      turns *= count;
    }
    const std::vector<int> counters = out_.begin_for(bounds, false);
    nested(turns, Loop::kSerial, [&] {
      context_.counters.insert(context_.counters.end(), counters.begin(), counters.end());
      statements(depth);
    });
    out_.end();
  }

  void while_loop(int depth) {
    const int fuel = out_.declare(DType::kInt32, {}, "fuel");
    out_.store(fuel, {}, make_.masked(7));
    out_.begin_loop();
    const int left = out_.load(fuel, {});
    int done = make_.with(kLessEqual, left, 0);
    if (dice_.one_in(3)) done = out_.apply(kOr, {done, make_.value(DType::kBool)});
    out_.begin_if(vital(done));
    out_.emit_break();
    out_.end();
    out_.store(fuel, {}, vital(make_.with(kSub, left, 1)));
    nested(8, Loop::kSerial, [&] {
      context_.values.push_back(left);
      statements(depth);
    });
    out_.end();
  }

  void statement(int depth) {
    out_.set_origin(cat("line ", ++lines_));
    const bool may_repeat = context_.repeats * 8 <= kMostRepeats;
    const int64_t kind = dice_.between(0, depth > 0 ? 13 : 7);
    if (kind == 0) {
      context_.values.push_back(make_.value(dice_.dtype(), 3));
    } else if (kind <= 2) {
      declare();
    } else if (kind <= 4 && !context_.functions.empty() && may_repeat) {
      for (const int result : make_.call(dice_.pick(context_.functions)))
        context_.values.push_back(result);
    } else if (kind == 5 && context_.repeats < 200 && dice_.one_in(4)) {
      const int shown = make_.value(dice_.dtype());
      const bool real = make_.dtype_of(shown).is_float();
      out_.print({cat(lines_, ": "), "\n"}, {real ? make_.with(kAdd, shown, 0) : shown}, {""});
    } else if (kind <= 7) {
      write();
    } else if (kind <= 10 || !may_repeat) {
      branch(depth - 1);
    } else {
      kind == 11 ? while_loop(depth - 1) : serial_loop(depth - 1);
    }
  }

  void give() {
    std::vector<int> values;
    for (const DType dtype : *results_) values.push_back(make_.value(dtype));
    out_.emit_return(values);
  }

  // Its first parameter bounds its recursion. Any loop may call it, so the memory that it uses has
  // one role throughout.
  void function() {
    std::vector<DType> parameters = {DType::kInt32};
    while (!dice_.one_in(3) && parameters.size() < 4) parameters.push_back(dice_.dtype());
    results_.emplace();
    while (!dice_.one_in(4) && results_->size() < 2) results_->push_back(dice_.dtype());
    const int self = out_.begin_function("f", parameters, *results_);
    std::vector<int> arguments = out_.code().functions[self].parameters;
    nested(kMostRepeats / 8, Loop::kNone, [&] {
      const Memory chosen = dice_.pick(context_.memories);
      const bool combines = !chosen.sums && dice_.one_in(2);
      lasting_.try_emplace(chosen.group, combines ? Role::kCombine : Role::kRead,
                           combination(chosen));
      for (Memory& memory : context_.memories) {
        memory.role = Role::kNothing;
        if (const auto found = lasting_.find(memory.group); found != lasting_.end())
          std::tie(memory.role, memory.op) = found->second;
      }
      context_.values = arguments;
      statements(1);
      if (dice_.one_in(2)) {
        out_.begin_if(vital(make_.with(kLessEqual, arguments[0], 0)));
        give();
        out_.end();
        arguments[0] = make_.with(kSub, arguments[0], 1);
        for (size_t i = 1; i < arguments.size(); ++i) arguments[i] = make_.value(parameters[i], 1);
        for (const int result : out_.call(self, arguments)) context_.values.push_back(result);
        statements(0);
      }
      if (!dice_.one_in(6)) give();
    });
    out_.end();
    results_.reset();
    context_.functions.push_back(self);
  }

  // One to one, from the turns.
  std::vector<int> own_indices(const Memory& memory, std::vector<int> counters) {
    if (context_.elementwise || context_.careful || !dice_.one_in(3)) return counters;
    if (dice_.one_in(3)) std::ranges::reverse(counters);
    const int64_t axis = dice_.between(0, std::ssize(counters) - 1);
    int& index = counters[axis];
    if (dice_.one_in(3)) index = make_.with(kMul, index, 2);
    index = make_.with(kAdd, index, dice_.between(-1, 1));
    if (dice_.one_in(3))
      index = out_.apply(
          kSub, {out_.cast(out_.extent(memory.array, axis), make_.dtype_of(index)), index});
    return counters;
  }

  void assign_roles(const Memory& lead, const std::vector<int>& counters) {
    std::map<int, const Memory*> firsts;
    for (Memory& memory : context_.memories) {
      const auto [entry, is_first] = firsts.try_emplace(memory.group, &memory);
      const Memory& first = *entry->second;
      if (const auto found = lasting_.find(memory.group); found != lasting_.end()) {
        std::tie(memory.role, memory.op) = found->second;
      } else if (!is_first) {
        const bool apart = first.role == Role::kOwn &&
                           case_.arguments[first.array] != case_.arguments[memory.array];
        memory.role = apart ? Role::kNothing : first.role;
        memory.op = first.op;
        memory.own = first.own;
      } else if (memory.shape.size() >= counters.size() &&
                 !dice_.one_in(memory.array == lead.array ? 6 : 2)) {
        memory.role = Role::kOwn;
        memory.own = own_indices(memory, counters);
      } else if (context_.elementwise && !memory.shape.empty()) {
        memory.role = Role::kRead;
      } else {
        memory.role = dice_.one_in(2)   ? Role::kRead
                      : dice_.one_in(8) ? Role::kMark
                                        : Role::kCombine;
        memory.op = combination(memory);
      }
    }
  }

  void parallel_loop() {
    Memory lead = dice_.pick(context_.memories);
    if (lead.shape.empty() || dice_.one_in(2)) lead = context_.memories.front();
    const bool elementwise = dice_.one_in(4);
    const int64_t rank = std::ssize(lead.shape);
    const int64_t axes = dice_.one_in(4) ? dice_.between(1, rank) : rank;
    const DType dtype = dice_.one_in(10) ? DType::kInt64 : DType::kInt32;
    std::vector<int> bounds;
    int64_t turns = 1;
    for (int axis = 0; axis < axes; ++axis) {
      int begin = integer(0);
      int end = out_.extent(lead.array, axis);
      if (!elementwise && !context_.careful && dice_.one_in(3)) {
        begin = dice_.one_in(4) ? make_.masked(3) : integer(dice_.between(-2, 2));
        end = dice_.one_in(4)   ? out_.apply(kSub, {end, make_.masked(3)})
              : dice_.one_in(4) ? integer(lead.shape[axis])
                                : make_.with(kAdd, end, dice_.between(-2, 2));
      }
      bounds.insert(bounds.end(), {out_.cast(begin, dtype), out_.cast(end, dtype)});
      turns *= lead.shape[axis] + 1;
    }
    const std::vector<int> counters = out_.begin_for(bounds, true);
    nested(turns, Loop::kParallel, [&] {
      context_.counters = counters;
      context_.elementwise = elementwise;
      assign_roles(lead, counters);
      statements(elementwise ? dice_.between(0, 1) : dice_.between(1, 3));
      write();
    });
    out_.end();
  }

  Dice dice_;
  Case case_;
  CodeBuilder out_{"random"};
  Context context_;
  RandomValues make_{dice_, out_, context_};
  Loop loop_ = Loop::kNone;
  std::optional<std::vector<DType>> results_;  // Of the open function.
  // By group.
  std::map<int, bool> sums_;
  std::map<int, std::pair<Role, ScalarOp>> lasting_;
  int groups_ = static_cast<int>(case_.roots.size());
  int lines_ = 0;
};

}  // namespace

Case random_case(uint64_t seed) { return Generator(seed).generate(); }

}  // namespace plait::lang::fuzz
