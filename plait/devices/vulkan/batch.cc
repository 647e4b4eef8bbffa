#include "plait/devices/vulkan/batch.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

namespace plait::vulkan {
namespace {

// Of one stream's recordings, and of the commands in them all.
constexpr size_t kMostRecordings = 128, kMostCommands = 16 << 10;

constexpr VkPipelineStageFlags kStages =
    VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkAccessFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
constexpr VkAccessFlags kReads = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;

void add_barrier(VkCommandBuffer commands, VkPipelineStageFlags stages = kStages,
                 VkAccessFlags accesses = kReads | kWrites) {
  const VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, kWrites, accesses};
  api().vkCmdPipelineBarrier(commands, kStages, stages, 0, 1, &barrier, 0, nullptr, 0, nullptr);
}

bool conflict(const Access& access, std::span<const Access> others) {
  return std::ranges::any_of(others,
                             [&](const Access& other) { return access.conflicts_with(other); });
}

void encode(VkCommandBuffer commands, const Script& script, std::span<const VkDescriptorSet> sets) {
  // It follows earlier submissions, of which a recording can know nothing.
  add_barrier(commands);
  size_t unfenced = 0;  // The first access since the last barrier.
  const Pipeline* bound = nullptr;
  const VkDescriptorSet* set = sets.data();
  for (const Command& command : script.commands) {
    const std::span<const Access> accesses = script.accesses_of(command);
    const auto earlier =
        std::span(script.accesses).subspan(unfenced, command.first_access - unfenced);
    if (std::ranges::any_of(accesses, [&](const Access& one) { return conflict(one, earlier); })) {
      add_barrier(commands);
      unfenced = command.first_access;
    }
    switch (command.kind) {
      case Command::Kind::kDispatch:
        if (bound != command.pipeline.get()) {
          bound = command.pipeline.get();
          api().vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, bound->handle());
        }
        api().vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE,
                                      command.pipeline->layout().pipeline.get(), 0, 1, set++, 0,
                                      nullptr);
        api().vkCmdDispatch(commands, command.number, 1, 1);
        break;
      case Command::Kind::kCopy: {
        const VkBufferCopy copy = {accesses[0].offset, accesses[1].offset, accesses[0].bytes};
        api().vkCmdCopyBuffer(commands, accesses[0].buffer, accesses[1].buffer, 1, &copy);
        break;
      }
      case Command::Kind::kFill:
        api().vkCmdFillBuffer(commands, accesses[0].buffer, accesses[0].offset, accesses[0].bytes,
                              command.number);
        break;
    }
  }
  add_barrier(commands, VK_PIPELINE_STAGE_HOST_BIT,
              VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT);
}

}  // namespace

Access::Access(const Place& place, uint64_t bytes, bool written)
    : address(place.address()),
      bytes(bytes),
      buffer(place.allocation->buffer),
      offset(place.allocation->offset + place.offset),
      written(written) {}

void Batch::dispatch(std::shared_ptr<Pipeline> pipeline, uint32_t groups,
                     std::span<const Range> ranges, std::span<const uint64_t> words,
                     uint64_t uniform_alignment) {
  const size_t first = words_.size(), unit = uniform_alignment / sizeof(uint64_t);
  const size_t count = (words.size() + unit - 1) / unit * unit;
  words_.resize(first + count);
  std::ranges::copy(words, &words_[first]);
  add({.kind = Command::Kind::kDispatch,
       .number = groups,
       .pipeline = std::move(pipeline),
       .first_word = static_cast<uint32_t>(first),
       .word_count = static_cast<uint32_t>(count)},
      ranges);
}

void Batch::copy(const Place& to, const Place& from, uint64_t bytes) {
  add({Command::Kind::kCopy}, std::array{Range{from, bytes, false}, Range{to, bytes, true}});
}

void Batch::fill(const Place& to, uint64_t bytes, uint32_t word) {
  add({Command::Kind::kFill, word}, std::array{Range{to, bytes, true}});
}

bool Batch::conflicts_with(const Access& access) const {
  return conflict(access, script_.accesses);
}

void Batch::add(Command command, std::span<const Range> ranges) {
  const auto mix = [&](uint64_t value) {
    hash_ = std::rotl(hash_ ^ value, 23) * 0x9e3779b97f4a7c15;
  };
  mix(reinterpret_cast<uintptr_t>(command.pipeline.get()) + command.number);
  command.first_access = script_.accesses.size();
  command.access_count = ranges.size();
  for (const Range& range : ranges) {
    mix(range.place.address());
    mix(range.bytes);
    bytes_ += range.bytes;
    script_.accesses.emplace_back(range.place, range.bytes, range.written);
    if (held_.empty() || held_.back() != range.place.allocation)
      held_.push_back(range.place.allocation);
  }
  script_.commands.push_back(std::move(command));
}

// It holds none of the memory that it names. Once a block is gone, no script has its addresses.
struct Recordings::Recording {
  Recording(VkDevice device, VkCommandPool pool) : device(device), pool(pool) {}
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording() {
    if (commands != VK_NULL_HANDLE) api().vkFreeCommandBuffers(device, pool, 1, &commands);
  }

  VkDevice device;
  VkCommandPool pool;
  Script script;
  uint64_t hash = 0;
  Ticket last_use = 0;
  Place words;
  Owned<VkDescriptorPool> descriptors;
  VkCommandBuffer commands = VK_NULL_HANDLE;
};

Recordings::Recordings(Context& context, Heap& uniforms) : context_(context), uniforms_(uniforms) {}

Recordings::~Recordings() = default;

Ticket Recordings::submit(const Batch& batch, Ticket completed) {
  const auto found = std::ranges::find_if(recent_, [&](const Recording& recording) {
    return recording.hash == batch.hash() && recording.last_use <= completed &&
           recording.script == batch.script();
  });
  if (found != recent_.end()) {
    recent_.splice(recent_.begin(), recent_, found);
  } else {
    keep(kMostRecordings - 1, completed);
    if (pool_.get() == VK_NULL_HANDLE) {
      pool_ = context_.make(api().vkCreateCommandPool,
                            {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                             .queueFamilyIndex = context_.adapter().queue_family},
                            api().vkDestroyCommandPool, "create a command pool");
    }
    std::list<Recording> fresh;
    record(batch, fresh.emplace_back(context_.device(), pool_.get()));
    recent_.splice(recent_.begin(), fresh);
    command_count_ += batch.size();
  }
  Recording& recording = recent_.front();
  if (!batch.words().empty())
    std::memcpy(recording.words.mapped(), batch.words().data(), batch.words().size_bytes());
  return recording.last_use = context_.submit(recording.commands);
}

void Recordings::keep(size_t count, Ticket completed) {
  while (!recent_.empty() && recent_.back().last_use <= completed &&
         (recent_.size() > count || command_count_ > kMostCommands)) {
    command_count_ -= recent_.back().script.commands.size();
    recent_.pop_back();
  }
}

void Recordings::record(const Batch& batch, Recording& recording) {
  recording.script = batch.script();
  recording.hash = batch.hash();
  std::vector<VkDescriptorSet> sets;
  if (!batch.words().empty()) {
    recording.words = uniforms_.allocate(batch.words().size_bytes());
    sets = describe(recording);
  }
  const VkCommandBufferAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                            .commandPool = pool_.get(),
                                            .level = VK_COMMAND_BUFFER_LEVEL_PRIMARY,
                                            .commandBufferCount = 1};
  constexpr std::string_view kAction = "record commands";
  context_.check(api().vkAllocateCommandBuffers(context_.device(), &info, &recording.commands),
                 kAction);
  const VkCommandBufferBeginInfo begin = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  context_.check(api().vkBeginCommandBuffer(recording.commands, &begin), kAction);
  encode(recording.commands, recording.script, sets);
  context_.check(api().vkEndCommandBuffer(recording.commands), kAction);
}

std::vector<VkDescriptorSet> Recordings::describe(Recording& recording) {
  std::vector<VkDescriptorSetLayout> layouts;
  std::vector<VkDescriptorBufferInfo> buffers;
  std::vector<uint32_t> counts;
  const Allocation& words = *recording.words.allocation;
  for (const Command& command : recording.script.commands) {
    if (command.kind != Command::Kind::kDispatch) continue;
    const Layout& layout = command.pipeline->layout();
    layouts.push_back(layout.set.get());
    counts.push_back(1 + layout.storage_count);
    buffers.push_back({words.buffer, words.offset + command.first_word * sizeof(uint64_t),
                       command.word_count * sizeof(uint64_t)});
    for (const Access& access : recording.script.accesses_of(command).first(layout.storage_count))
      buffers.push_back({access.buffer, access.offset, access.bytes});
  }

  const auto set_count = static_cast<uint32_t>(layouts.size());
  const std::array<VkDescriptorPoolSize, 2> sizes = {
      {{VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, set_count},
       {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, std::max<uint32_t>(buffers.size() - set_count, 1)}}};
  constexpr std::string_view kAction = "allocate descriptors";
  recording.descriptors = context_.make(api().vkCreateDescriptorPool,
                                        {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                         .maxSets = set_count,
                                         .poolSizeCount = sizes.size(),
                                         .pPoolSizes = sizes.data()},
                                        api().vkDestroyDescriptorPool, kAction);
  const VkDescriptorSetAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                            .descriptorPool = recording.descriptors.get(),
                                            .descriptorSetCount = set_count,
                                            .pSetLayouts = layouts.data()};
  std::vector<VkDescriptorSet> sets(set_count);
  context_.check(api().vkAllocateDescriptorSets(context_.device(), &info, sets.data()), kAction);

  std::vector<VkWriteDescriptorSet> writes;
  for (uint32_t set = 0; set < set_count; ++set) {
    for (uint32_t binding = 0; binding < counts[set]; ++binding) {
      writes.push_back({.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                        .dstSet = sets[set],
                        .dstBinding = binding,
                        .descriptorCount = 1,
                        .descriptorType = binding == 0 ? VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER
                                                       : VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                        .pBufferInfo = &buffers[writes.size()]});
    }
  }
  api().vkUpdateDescriptorSets(context_.device(), writes.size(), writes.data(), 0, nullptr);
  return sets;
}

}  // namespace plait::vulkan
