// What a stream is given to do, in a form that can be compared and done again.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace plait::cuda {

// A kernel, a copy or a library's plan. Thread-safe.
class Work {
 public:
  virtual ~Work() = default;

  // The context is current, and the stream may be capturing. Equal `words` must give equal calls.
  virtual void issue(CUstream stream, std::span<const uint64_t> words) const = 0;
};

class Batch {
 public:
  // Of the words, those from `first_address` up to `end_address` do not count towards the shape.
  void add(std::shared_ptr<const Work> work, std::span<const uint64_t> words, size_t first_address,
           size_t end_address) {
    const auto mix = [&](uint64_t word) {
      shape_ = (shape_ ^ word ^ shape_ >> 29) * 0x9E3779B97F4A7C15;
    };
    mix(reinterpret_cast<uintptr_t>(work.get()));
    for (size_t i = 0; i < words.size(); ++i) {
      if (i < first_address || i >= end_address) mix(words[i]);
    }
    commands_.push_back({std::move(work), words_.size(), words.size()});
    words_.insert(words_.end(), words.begin(), words.end());
  }

  size_t size() const { return commands_.size(); }
  // Batches that differ only in their addresses have the same.
  uint64_t shape() const { return shape_; }
  const Work& work(size_t i) const { return *commands_[i].work; }
  std::span<const uint64_t> words(size_t i) const {
    return std::span(words_).subspan(commands_[i].first_word, commands_[i].word_count);
  }

  void issue(CUstream stream, size_t begin, size_t end) const {
    for (size_t i = begin; i < end; ++i) work(i).issue(stream, words(i));
  }

 private:
  struct Command {
    std::shared_ptr<const Work> work;
    size_t first_word, word_count;
  };

  std::vector<Command> commands_;
  std::vector<uint64_t> words_;
  uint64_t shape_ = 0;
};

// NVIDIA's libraries take the device's addresses as pointers.
inline void* as_pointer(uint64_t address) { return reinterpret_cast<void*>(address); }

}  // namespace plait::cuda
