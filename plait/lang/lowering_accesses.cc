#include <algorithm>
#include <utility>

#include "plait/lang/lowering.h"
#include "plait/lang/rewriting.h"

namespace plait::lang {
namespace {

using enum ScalarOp;
using loops::Register;

// A local with more elements is memory. One with fewer is registers, and an index picks by selects.
constexpr int64_t kMostSlots = 16;

// The same bits as another dtype of that width.
Register reinterpret(loops::Emitter& out, Register value, DType dtype) {
  if (value.dtype == dtype || value.dtype.is_bool() || dtype.is_bool())
    return out.cast(value, dtype);
  return out.bitcast(value, dtype);
}

}  // namespace

Shape Lowering::shape_of(int array) const {
  const Ints& extents = code_.arrays[array].extents;
  Shape shape(extents);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (extents[axis] == kAnyExtent) shape[axis] = operands_.bindings[array].shape[axis];
  }
  return shape;
}

void Lowering::find_locals(const Block& body) {
  walk(body, [&](const Instruction& access) {
    if (is_access(access) && is_local(code_, access.array) && !constants_.misses(access)) {
      touched_.insert(access.array);
    }
  });
}

void Lowering::declare(int array) {
  const DType dtype = code_.arrays[array].dtype;
  const Dim elements = shape_of(array).numel();
  const Register zero = out_.constant(0, dtype);
  Local& local = locals_[array] = {};
  if (!touched_.contains(array)) return;
  if (elements <= kMostSlots) {
    for (int64_t i = 0; i < elements; ++i) local.slots.push_back(out_.local(zero));
    return;
  }
  local.buffer = static_cast<int>(out_.kernel().buffers.size());
  out_.kernel().buffers.push_back({loops::Buffer::Role::kPrivate, dtype, elements});
  Dim variable;
  loops::Block body = out_.collect(
      true, [&] { out_.store(local.buffer, variable = out_.loop_variable(elements), zero); });
  out_.emit({.opcode = loops::Opcode::kFor,
             .variable = variable,
             .end = elements,
             .body = std::move(body)});
}

Lowering::Checked Lowering::check(int value, const Dim& extent) {
  std::vector<Checked>& checks = checked_[value];
  std::erase_if(checks, [&](const Checked& known) { return !out_.is_open(known.block); });
  const auto found = std::ranges::find(checks, extent, &Checked::extent);
  if (found != checks.end()) return *found;
  checks.push_back(check_anew(value, extent));
  checks.back().block = out_.present();
  return checks.back();
}

Lowering::Checked Lowering::check_anew(int value, const Dim& extent) {
  std::optional<Affine::Form> form = affine_.form_of(value);
  const bool exact = !form || affine_.is_exact(value, *form);
  // A form that lies within an extent has not wrapped.
  if (!exact && affine_.proves_in_range(*form, extent)) return {extent, {}, form->dim};
  Checked checked = {extent};
  if (!affine_.proves_in_range(value, extent)) {
    if (form && !out_.has_data_of_this_turn(form->dim)) {
      return {extent, out_.within(form->dim, extent), form->dim};
    }
    // As unsigned, a negative index is beyond every extent.
    const DType dtype = code_.values[value].bits() <= 32 ? DType::kUInt32 : DType::kUInt64;
    const Register limit = extent.is_static() ? out_.constant(extent.value(), dtype)
                                              : out_.cast(out_.index(extent), dtype);
    checked.in_range = out_.apply(kLess, {out_.cast(registers_[value], dtype), limit});
  }
  // That speaks of the value. It holds of the form too, unless that can wrap right into the extent.
  constexpr Wide kPeriod = Wide{1} << 32;
  const Wide most = extent.is_static() ? extent.value() : kMostExtent;
  if (!exact && !form->interval.lies_within({most - kPeriod, kPeriod - 1})) {
    form = affine_.exact_form_of(value);
  }
  if (form) checked.index = form->dim;
  return checked;
}

Dim Lowering::bind_index(int value, const Checked& checked) {
  const Register index = out_.cast(registers_[value], DType::kInt64);
  return out_.bind(select(checked.in_range, index, out_.constant(0, index)), 0, checked.extent);
}

void Lowering::report(const Instruction& access, const std::vector<Register>& checks,
                      Register excused) {
  if (access.site < 0) return;
  // Only the first report counts, so a check that has had its chance needs no other.
  const auto is_new = [&](Register check) {
    const auto found = reported_.find(check.id);
    return out_.truth_of(check) != true &&
           (found == reported_.end() || !out_.is_open(found->second));
  };
  Register fine;
  for (const Register check : checks) {
    if (!is_new(check)) continue;
    reported_[check.id] = out_.present();
    fine = out_.both(fine, check);
  }
  if (!fine.defined()) return;
  Register fails = out_.opposite(fine);
  if (excused.defined()) fails = out_.both(out_.opposite(excused), fails);
  std::vector<Register> words = {out_.constant(access.array, DType::kInt64)};
  for (size_t axis = 0; axis < checks.size(); ++axis) {
    words.push_back(word_of(registers_[access.operands[axis]]));
  }
  for (const Dim& extent : shape_of(access.array)) words.push_back(out_.index(extent));
  out_.report(code_.strict ? loops::Report::kFatal : loops::Report::kOnce, access.site,
              std::move(words), out_.truth_of(fails) == true ? Register() : fails);
}

std::vector<Lowering::Way> Lowering::find_ways(const Instruction& access, const Binding& binding) {
  const Shape shape = shape_of(access.array);
  std::vector<Checked> axes;
  std::vector<Register> checks;
  Register in_range;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    Checked& checked = axes.emplace_back(check(access.operands[axis], shape[axis]));
    if (code_.arrays[access.array].unchecked) checked.in_range = {};
    checks.push_back(checked.in_range);
    in_range = out_.both(in_range, checked.in_range);
  }
  if (out_.truth_of(in_range) == false || std::ranges::count(shape, Dim(0)) > 0) {
    report(access, checks, {});
    return {};
  }
  Index index = shape;
  const auto locate = [&](bool by_algebra) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      index[axis] = by_algebra && axes[axis].index ? *axes[axis].index
                                                   : bind_index(access.operands[axis], axes[axis]);
    }
    return std::optional(binding.position(index));
  };
  std::optional<Dim> address = unless_overflow([&] { return locate(true); });
  if (!address) address = locate(false);

  // Where no clamp or remainder has an effect, there is a plainer way.
  Register interior;
  Register others;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const std::optional<Affine::Interior> found =
        affine_.interior_of(access.operands[axis], shape[axis]);
    if (!found || found->dim == index[axis]) {
      others = out_.both(others, checks[axis]);
      continue;
    }
    index[axis] = found->dim;
    interior = out_.both(interior, found->holds);
  }
  const auto position = [&] { return std::optional(binding.position(index)); };
  const std::optional<Dim> plain = interior.defined() ? unless_overflow(position) : std::nullopt;
  const Register plainly = plain ? out_.both(interior, others) : Register();
  report(access, checks, plainly);
  if (!plain) return {{*address, in_range}};
  return {{*plain, plainly}, {*address, out_.both(out_.opposite(interior), in_range)}};
}

// What a store or an atomic makes of the element `old`.
Register Lowering::update(const Instruction& access, Register old) {
  const Register value = registers_[access.operands.back()];
  if (access.opcode == Opcode::kStore) return value;
  const DType wide = value.dtype.arithmetic();
  return out_.cast(out_.apply(access.op, {out_.cast(old, wide), out_.cast(value, wide)}),
                   value.dtype);
}

Register Lowering::access_memory(const Instruction& access, int buffer, const Way& way,
                                 bool constant) {
  const DType dtype = code_.arrays[access.array].dtype;
  const Register mask = out_.truth_of(way.mask) == true ? Register() : way.mask;
  if (access.opcode == Opcode::kLoad) {
    const Register loaded = constant && !mask.defined() ? out_.load_constant(buffer, way.address)
                                                        : out_.load(buffer, way.address, mask);
    return reinterpret(out_, loaded, dtype);
  }
  const Register value = registers_[access.operands.back()];
  if (access.opcode == Opcode::kStore) {
    out_.store(buffer, way.address, reinterpret(out_, value, out_.kernel().buffers[buffer].dtype),
               mask);
    return {};
  }
  std::vector<Register> operands = {value};
  if (is_exchange(access)) operands.push_back(registers_[access.operands.end()[-2]]);
  return out_.emit({.opcode = loops::Opcode::kAtomic,
                    .result = access.results.empty() ? Register() : out_.new_register(dtype),
                    .operands = std::move(operands),
                    .op = access.op,
                    .buffer = buffer,
                    .index = way.address,
                    .mask = mask});
}

Register Lowering::access_slots(const Instruction& access, const Local& local) {
  const bool loads = access.opcode == Opcode::kLoad;

  const Shape shape = shape_of(access.array);
  std::vector<Register> checks;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    checks.push_back(check(access.operands[axis], shape[axis]).in_range);
  }
  if (!code_.arrays[access.array].unchecked) report(access, checks, {});
  if (local.slots.empty()) return out_.constant(0, code_.arrays[access.array].dtype);
  // The slots that the indices may pick, and when they do.
  std::vector<std::pair<int64_t, Register>> picks = {{0, {}}};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const Register index = registers_[access.operands[axis]];
    const Interval interval = affine_.interval_of(access.operands[axis]);
    const int64_t extent = shape[axis].value();
    std::vector<std::pair<int64_t, Register>> longer;
    for (Wide i = std::max<Wide>(interval.low, 0); i <= interval.high && i < extent; ++i) {
      const auto number = static_cast<int64_t>(i);
      const Register equal = interval.is_point()
                                 ? Register()
                                 : out_.apply(kEqual, {index, out_.constant(number, index)});
      for (const auto& [position, mask] : picks) {
        longer.emplace_back(position * extent + number, out_.both(mask, equal));
      }
    }
    picks = std::move(longer);
  }
  Register result = out_.constant(0, code_.arrays[access.array].dtype);
  for (const auto& [position, mask] : picks) {
    const Register slot = local.slots[position];
    const bool overwrites = access.opcode == Opcode::kStore && !mask.defined();
    const Register old = overwrites ? slot : out_.read(slot);
    if (!access.results.empty()) result = select(mask, old, result);
    if (!loads) out_.assign(slot, select(mask, update(access, old), old));
  }
  return result;
}

void Lowering::lower_access(const Instruction& access) {
  const Array& array = code_.arrays[access.array];
  const auto found = locals_.find(access.array);
  const Local* local = found != locals_.end() ? &found->second : nullptr;
  Register result;
  if (local != nullptr && array.rank() == 0 && access.opcode == Opcode::kAtomic &&
      access.results.empty() && array.dtype == array.dtype.arithmetic()) {
    // `simplify` leaves only the terms of a reduction so.
    out_.accumulate(access.op, local->slots[0], registers_[access.operands[0]]);
  } else if (local != nullptr && local->buffer < 0) {
    result = access_slots(access, *local);
  } else {
    const Binding binding = local != nullptr ? Binding::whole(-1, shape_of(access.array))
                                             : operands_.bindings[access.array];
    const auto is_fixed = [&](int axis) {
      const Interval index = affine_.interval_of(access.operands[axis]);
      return index.is_point() && index.lies_within({0, array.extents[axis] - 1});
    };
    const bool constant = local == nullptr && !operands_.written[binding.operand] &&
                          std::ranges::all_of(Ints::range(0, array.rank()), is_fixed);
    result = out_.constant(0, array.dtype);
    for (const Way& way : find_ways(access, binding)) {
      const int buffer = local != nullptr ? local->buffer : operands_.buffers[binding.operand];
      const Register old = access_memory(access, buffer, way, constant);
      if (old.defined()) result = select(way.mask, old, result);
    }
  }
  if (!access.results.empty()) registers_[access.results[0]] = result;
}

}  // namespace plait::lang
