#include "plait/codegen/gpu/group_emitter.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "plait/codegen/gpu/rewriting.h"
#include "plait/codegen/loop_facts.h"
#include "plait/core/error.h"
#include "plait/graph/region.h"

namespace plait::codegen::gpu {

using loops::Opcode;
using loops::Register;
using Role = loops::Buffer::Role;

GroupEmitter::GroupEmitter(const loops::Kernel& whole, int threads) : BlockEmitter(made) {
  for (int i = 0; i < operand_count(whole); ++i) {
    made.buffers.push_back(whole.buffers[i]);
    positions_.push_back(i);
  }
  while (made.size_count < whole.size_count) sizes_.push_back(add_size(made));
  made.register_count = whole.register_count;
  made.handwritten = whole.handwritten;
  made.workgroup = {.threads = threads, .thread = Dim::index("thread", threads)};
  groups(1);
}

Dim GroupEmitter::groups(const Dim& count) {
  made.tasks = count;
  return made.task = Dim::index("group", count);
}

const loops::Workgroup& GroupEmitter::with_subgroups() {
  name_subgroups(made.workgroup.value());
  return made.workgroup.value();
}

Dim GroupEmitter::size(const Dim& value) {
  sizes_.push_back(value);
  return add_size(made);
}

int GroupEmitter::input(int position, DType dtype, const Dim& elements) {
  if (const auto known = std::ranges::find(positions_, position); known != positions_.end())
    return static_cast<int>(known - positions_.begin());
  positions_.resize(made.buffers.size(), -1);
  positions_.push_back(position);
  return add_buffer(made, {Role::kInput, dtype, elements});
}

int GroupEmitter::output(int position, DType dtype, const Dim& elements) {
  const int buffer = input(position, dtype, elements);
  made.buffers[buffer].role = Role::kOutput;
  return buffer;
}

int GroupEmitter::group_array(DType dtype, int64_t elements) {
  return add_buffer(made, {Role::kGroup, dtype, elements});
}

int GroupEmitter::private_array(DType dtype, int64_t elements) {
  return add_buffer(made, {Role::kPrivate, dtype, elements});
}

Dim GroupEmitter::new_variable(const Dim& extent) {
  // A dispatch's code may be taken over by another's, so its registers tell names apart.
  return Dim::index(cat("g", made.register_count++), extent);
}

Dim GroupEmitter::bind(Register value, const Dim& extent) {
  Dim variable = new_variable(extent);
  emit({.opcode = Opcode::kBind, .operands = {cast(value, DType::kInt64)}, .variable = variable});
  return variable;
}

void GroupEmitter::when(Register condition, const std::function<void()>& body) {
  emit_if(*this, condition, body);
}

void GroupEmitter::loop(const Dim& begin, const Dim& end, const Dim& extent, int64_t step,
                        const std::function<void(const Dim&)>& body) {
  const Dim variable = new_variable(extent);
  emit({.opcode = Opcode::kFor,
        .variable = variable,
        .begin = begin,
        .end = end,
        .step = step,
        .body = collect([&] { body(variable); })});
}

void GroupEmitter::append(loops::Block block) {
  for (loops::Instruction& instruction : block) emit(std::move(instruction));
}

void GroupEmitter::barrier() { emit({.opcode = Opcode::kBarrier, .relaxed = true}); }
void GroupEmitter::full_barrier() { emit({.opcode = Opcode::kBarrier}); }

Register GroupEmitter::reduce_group(loops::ScalarOp op, Register value) {
  if (threads() == 1) return value;
  return emit({.opcode = Opcode::kReduceGroup,
               .result = new_register(value.dtype),
               .operands = {value},
               .op = op});
}

loops::Dispatch GroupEmitter::finish(const std::function<void()>& body) {
  made.body = collect(body);
  positions_.resize(made.buffers.size(), -1);
  return {std::make_shared<const loops::Kernel>(std::move(made)), std::move(positions_),
          std::move(sizes_)};
}

void name_subgroups(loops::Workgroup& group) {
  group.subgroup = Dim::index("subgroup", group.threads);
  group.subgroups = Dim::index("subgroups", group.threads + 1);
  // A subgroup may be wider than the workgroup.
  constexpr int kMostLanes = 128;
  group.lane = Dim::index("lane", kMostLanes);
}

int operand_count(const loops::Kernel& whole) {
  return static_cast<int>(std::ranges::count_if(whole.buffers, is_given));
}

int add_temporary(loops::Method& method, const loops::Kernel& whole, const Dim& bytes) {
  method.temporaries.push_back(bytes);
  return operand_count(whole) + static_cast<int>(method.temporaries.size()) - 1;
}

}  // namespace plait::codegen::gpu
