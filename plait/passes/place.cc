// Packs the temporaries at typical sizes, largest first, and keeps only who lies below whom. Those
// relations give a valid arena at any sizes.
#include <algorithm>
#include <utility>

#include "plait/passes/plan.h"

namespace plait::passes {
namespace {

// Memory that one temporary takes, and then those that reuse it.
struct Block {
  int buffer;
  size_t last_step;
  double bytes;
  double offset = -1;
  std::vector<size_t> neighbours{};  // Blocks that are live at the same time.
};

// The input whose memory the step's output can take, or -1.
int reusable_buffer(const Plan& plan, size_t position, const std::vector<size_t>& last_steps) {
  const Step& step = plan.steps[position];
  if (step.claim.reusable_input < 0 ||
      std::cmp_greater_equal(step.claim.reusable_input, step.input_count))
    return -1;
  const int input = step.buffers[step.claim.reusable_input];
  const bool suits =
      plan.buffers[input].kind == Buffer::Kind::kTemporary && last_steps[input] == position &&
      std::ranges::count(step.buffers, input) == 1 && step.outputs().size() == 1 &&
      plan.buffers[input].type.nbytes() == plan.buffers[step.buffers.back()].type.nbytes();
  return suits ? input : -1;
}

std::vector<Block> find_blocks(Plan& plan) {
  std::vector<size_t> last_steps(plan.buffers.size());
  for (size_t position = 0; position < plan.steps.size(); ++position) {
    for (const int buffer : plan.steps[position].buffers) last_steps[buffer] = position;
  }
  std::vector<Block> blocks;
  std::vector<size_t> block_of(plan.buffers.size());
  std::vector<size_t> live;
  for (size_t position = 0; position < plan.steps.size(); ++position) {
    std::erase_if(live, [&](size_t block) { return blocks[block].last_step < position; });
    for (const int output : plan.steps[position].outputs()) {
      Buffer& buffer = plan.buffers[output];
      if (buffer.kind != Buffer::Kind::kTemporary) continue;
      if (const int input = reusable_buffer(plan, position, last_steps); input >= 0) {
        Block& block = blocks[block_of[output] = block_of[input]];
        block.last_step = last_steps[output];
        buffer.reuses = block.buffer;
        continue;
      }
      block_of[output] = blocks.size();
      for (const size_t other : live) blocks[other].neighbours.push_back(blocks.size());
      blocks.push_back(
          {output, last_steps[output], std::max(buffer.type.nbytes().estimate(), 1.0), -1, live});
      live.push_back(block_of[output]);
    }
  }
  return blocks;
}

// The lowest offset at which `block` meets none of its neighbours that have one.
double lowest_gap(const Block& block, const std::vector<Block>& blocks) {
  std::vector<std::pair<double, double>> used;
  for (const size_t neighbour : block.neighbours) {
    const Block& other = blocks[neighbour];
    if (other.offset >= 0) used.emplace_back(other.offset, other.offset + other.bytes);
  }
  std::ranges::sort(used);
  double offset = 0;
  for (const auto& [begin, end] : used) {
    if (offset + block.bytes <= begin) break;
    offset = std::max(offset, end);
  }
  return offset;
}

}  // namespace

void place(Plan& plan) {
  std::vector<Block> blocks = find_blocks(plan);
  std::vector<Block*> order;
  order.reserve(blocks.size());
  for (Block& block : blocks) order.push_back(&block);
  std::ranges::stable_sort(order, std::greater(), &Block::bytes);
  for (Block* block : order) block->offset = lowest_gap(*block, blocks);

  std::ranges::stable_sort(order, {}, &Block::offset);
  std::vector<bool> listed(blocks.size());
  for (const Block* block : order) {
    for (const size_t neighbour : block->neighbours) {
      if (listed[neighbour]) plan.buffers[block->buffer].below.push_back(blocks[neighbour].buffer);
    }
    listed[block - blocks.data()] = true;
    plan.arena.push_back(block->buffer);
  }
  for (size_t i = 0; i < plan.buffers.size(); ++i) {
    if (plan.buffers[i].reuses >= 0) plan.arena.push_back(static_cast<int>(i));
  }
}

}  // namespace plait::passes
