// Commands that go to the queue together, and the command buffers that are recorded of them.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <span>
#include <vector>

#include "plait/devices/vulkan/heap.h"
#include "plait/devices/vulkan/pipelines.h"

namespace plait::vulkan {

// Some bytes that a command touches.
struct Access {
  Access(const Place& place, uint64_t bytes, bool written);

  bool conflicts_with(const Access& other) const {
    return (written || other.written) && address < other.address + other.bytes &&
           other.address < address + bytes;
  }
  friend bool operator==(const Access&, const Access&) = default;

  uint64_t address, bytes;
  VkBuffer buffer;
  uint64_t offset;  // Within `buffer`.
  bool written;
};

struct Command {
  enum class Kind : uint8_t {
    kDispatch,  // Its accesses are its bindings, unless its pipeline has none.
    kCopy,      // From its first access to its second.
    kFill,      // Of whole words.
  };

  friend bool operator==(const Command&, const Command&) = default;

  Kind kind;
  uint32_t number = 0;  // Of workgroups, or the word to fill with.
  std::shared_ptr<Pipeline> pipeline{};
  uint32_t first_access = 0, access_count = 0;
  uint32_t first_word = 0, word_count = 0;
};

// All that a command buffer depends on.
struct Script {
  std::span<const Access> accesses_of(const Command& command) const {
    return std::span(accesses).subspan(command.first_access, command.access_count);
  }
  friend bool operator==(const Script&, const Script&) = default;

  std::vector<Command> commands;
  std::vector<Access> accesses;
};

struct Range {
  Place place;
  uint64_t bytes;
  bool written;
};

class Batch {
 public:
  void dispatch(std::shared_ptr<Pipeline> pipeline, uint32_t groups, std::span<const Range> ranges,
                std::span<const uint64_t> words, uint64_t uniform_alignment);
  void copy(const Place& to, const Place& from, uint64_t bytes);
  void fill(const Place& to, uint64_t bytes, uint32_t word);

  size_t size() const { return script_.commands.size(); }
  // Of all its commands' ranges.
  uint64_t bytes() const { return bytes_; }
  bool conflicts_with(const Access& access) const;

  const Script& script() const { return script_; }
  uint64_t hash() const { return hash_; }
  // The uniform blocks of its dispatches.
  std::span<const uint64_t> words() const { return words_; }

 private:
  void add(Command command, std::span<const Range> ranges);

  Script script_;
  uint64_t hash_ = 0, bytes_ = 0;
  std::vector<uint64_t> words_;
  std::vector<std::shared_ptr<const Allocation>> held_;
};

// One thread's most recent command buffers.
class Recordings {
 public:
  struct Recording;

  Recordings(Context& context, Heap& uniforms);
  ~Recordings();

  // Replays the batch if it has been recorded. Submissions up to `completed` are known to be done.
  Ticket submit(const Batch& batch, Ticket completed);
  // Drops the oldest of those that are done, until `count` are left.
  void keep(size_t count, Ticket completed);

 private:
  void record(const Batch& batch, Recording& recording);
  std::vector<VkDescriptorSet> describe(Recording& recording);

  Context& context_;
  Heap& uniforms_;
  Owned<VkCommandPool> pool_;
  std::list<Recording> recent_;  // The latest first.
  size_t command_count_ = 0;
};

}  // namespace plait::vulkan
