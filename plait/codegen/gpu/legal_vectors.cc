// Joins the accesses of neighbouring elements. A joint load comes where the first of them was, and
// a joint store where the last was, so nothing between those may touch what they do.
#include <algorithm>
#include <map>
#include <span>
#include <unordered_map>

#include "plait/codegen/formula.h"
#include "plait/codegen/gpu/legalize.h"
#include "plait/codegen/gpu/rewriting.h"
#include "plait/codegen/lane_values.h"
#include "plait/codegen/loop_facts.h"

namespace plait::codegen::gpu {
namespace {

using formula::Number;
using loops::Block;
using loops::Instruction;
using loops::Opcode;
using loops::Register;

constexpr DType kWord = DType::kUInt32;

// Accesses of one kind, of the `count` elements from `first` on.
struct Run {
  int buffer, count;
  Dim first;
  bool stores;
  std::vector<std::pair<size_t, int>> members{};  // A position in the block, and which element.
};

// How elements are joined. `count` gives 1 for a dtype that is left alone.
struct Joining {
  std::function<int(DType)> count;
  std::function<std::vector<Register>(loops::Emitter&, const Run&)> load;
  std::function<void(loops::Emitter&, const Run&, const std::vector<Register>&)> store;
};

class Joiner {
 public:
  Joiner(loops::Kernel& kernel, Joining joining) : out_(kernel), joining_(std::move(joining)) {
    kernel.body = join(std::move(kernel.body));
  }

 private:
  int root_of(int buffer) { return whole_of(out_.kernel(), buffer); }

  // The run that `access` would be the only member of.
  std::optional<Run> run_of(const Instruction& access, size_t position) {
    if (!is_access(access) || access.mask.defined()) return std::nullopt;
    const loops::Buffer& buffer = out_.kernel().buffers[access.buffer];
    const bool stores = access.opcode == Opcode::kStore;
    const Register value = stores ? access.operands[0] : access.result;
    const int count = joining_.count(buffer.dtype);
    if (!is_given(buffer) || count == 1 || value.dtype != buffer.dtype || value.lanes > 1 ||
        value.matrix != loops::Matrix::kNone)
      return std::nullopt;
    const Dim slot = access.index % count;
    if (!slot.is_static()) return std::nullopt;
    return Run{access.buffer, count, access.index - slot, stores, {{position, slot.value()}}};
  }

  // Whether the run's members could not be moved past `instruction`.
  bool obstructs(const Instruction& instruction, const Run& run) {
    if (!run.stores && out_.kernel().buffers[run.buffer].role == loops::Buffer::Role::kInput)
      return false;
    return any_of(instruction, [&](const Instruction& other) {
      if (other.opcode == Opcode::kBarrier || other.opcode == Opcode::kReduceGroup ||
          is_exchange(other) ||
          (other.opcode == Opcode::kReport && other.report == loops::Report::kFatal))
        return true;
      if (other.buffer < 0 || root_of(other.buffer) != root_of(run.buffer) ||
          (!run.stores && !is_write(other)))
        return false;
      const Dim distance = other.index - run.first;
      // A packed buffer may also be reached by its words.
      const DType dtype = (is_write(other) ? other.operands[0] : other.result).dtype;
      return other.buffer != run.buffer || dtype != out_.kernel().buffers[run.buffer].dtype ||
             other.step != 1 || !distance.is_static() || (distance >= 0 && distance < run.count);
    });
  }

  static bool is_whole(const Run& run) {
    uint64_t seen = 0;
    for (const auto& [position, slot] : run.members) seen |= uint64_t{1} << slot;
    return std::popcount(seen) == run.count;
  }

  std::vector<Run> find_runs(const Block& block) {
    std::vector<Run> whole, open;
    for (size_t i = 0; i < block.size(); ++i) {
      std::optional<Run> own = run_of(block[i], i);
      std::erase_if(open, [&](Run& run) {
        if (own && run.buffer == own->buffer && run.stores == own->stores &&
            run.first == own->first) {
          run.members.push_back(own->members.front());
          own.reset();
          return false;
        }
        const bool ends = obstructs(block[i], run);
        if (ends && is_whole(run)) whole.push_back(std::move(run));
        return ends;
      });
      if (own) open.push_back(std::move(*own));
    }
    std::ranges::copy_if(open, std::back_inserter(whole), is_whole);
    return whole;
  }

  Block join(Block block) {
    const std::vector<Run> runs = find_runs(block);
    std::unordered_map<size_t, std::pair<size_t, int>> members;  // By position: its run and slot.
    for (size_t i = 0; i < runs.size(); ++i) {
      for (const auto& [position, slot] : runs[i].members) members[position] = {i, slot};
    }
    std::vector<std::vector<Register>> elements(runs.size());
    return out_.collect([&] {
      for (size_t i = 0; i < block.size(); ++i) {
        const auto member = members.find(i);
        if (member == members.end()) {
          block[i].body = join(std::move(block[i].body));
          out_.emit(std::move(block[i]));
          continue;
        }
        const auto [number, slot] = member->second;
        const Run& run = runs[number];
        std::vector<Register>& values = elements[number];
        if (run.stores) {
          values.resize(run.count);
          values[slot] = block[i].operands[0];
          if (i == run.members.back().first) joining_.store(out_, run, values);
        } else {
          if (values.empty()) values = joining_.load(out_, run);
          define_as(out_, block[i].result, values[slot]);
        }
      }
    });
  }

  loops::BlockEmitter out_;
  Joining joining_;
};

int per_word(DType dtype) {
  return dtype.shares_words() ? dtype.per_word() : std::max(4 / dtype.bytes(), 1);
}

// How far apart the elements of a word lie.
int bits_apart(DType dtype) { return dtype.shares_words() ? dtype.bits() : 8 * dtype.bytes(); }

std::vector<Register> load_word(loops::Emitter& out, const Run& run) {
  const DType dtype = out.kernel().buffers[run.buffer].dtype;
  const Number word{&out,
                    out.load(view_as(out.kernel(), run.buffer, kWord), run.first / run.count)};
  std::vector<Register> codes;
  codes.reserve(run.count);
  for (int slot = 0; slot < run.count; ++slot)
    codes.push_back(
        ((word >> slot * bits_apart(dtype)) & dtype.code_mask()).cast(dtype.code()).reg);
  return codes;
}

void store_word(loops::Emitter& out, const Run& run, const std::vector<Register>& values) {
  Number word{&out, out.constant(0, kWord)};
  for (int slot = 0; slot < run.count; ++slot) {
    const Number code = Number{&out, to_word(out, values[slot], kWord)};
    word = word | code << slot * bits_apart(values[slot].dtype);
  }
  out.store(view_as(out.kernel(), run.buffer, kWord), run.first / run.count, word.reg);
}

std::vector<Register> load_vector(loops::Emitter& out, const Run& run) {
  const Register vector = load_lanes(out, run.buffer, run.first, run.count);
  std::vector<Register> lanes;
  lanes.reserve(run.count);
  for (int lane = 0; lane < run.count; ++lane) {
    lanes.push_back(out.emit({.opcode = Opcode::kEveryNth,
                              .result = out.new_register(vector.dtype),
                              .operands = {vector},
                              .begin = lane}));
  }
  return lanes;
}

void store_vector(loops::Emitter& out, const Run& run, const std::vector<Register>& values) {
  out.store(run.buffer, run.first, interleave(out, values));
}

}  // namespace

void join_words(loops::Kernel& kernel) {
  const Joiner joiner(kernel, {per_word, load_word, store_word});
}

void join_vectors(loops::Kernel& kernel) {
  for (const int bytes : {16, 8}) {
    const auto count = [&](DType dtype) { return dtype.bytes() < 4 ? 1 : bytes / dtype.bytes(); };
    const Joiner joiner(kernel, {count, load_vector, store_vector});
  }
}

}  // namespace plait::codegen::gpu
