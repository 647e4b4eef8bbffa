// A driver's compiled code, by its source. `Code` has `source`, `is_built` and a thread-safe
// `build`. It is built only when it is about to be needed, so that many can be built at once.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "plait/core/thread_pool.h"

namespace plait::common {

template <typename Code>
void build_all(const std::vector<std::shared_ptr<Code>>& codes, int threads) {
  std::vector<Code*> unbuilt;
  for (const std::shared_ptr<Code>& code : codes) {
    if (!code->is_built() && std::ranges::find(unbuilt, code.get()) == unbuilt.end())
      unbuilt.push_back(code.get());
  }
  if (unbuilt.empty()) return;
  parallel_for(std::clamp(threads, 1, available_threads()), std::ssize(unbuilt),
               [&](int64_t position, int /*worker*/) { unbuilt[position]->build(); });
}

// Some code that nothing uses is kept. Thread-safe.
template <typename Code>
class CodeCache {
 public:
  // `make` is given the source, and is called under a lock.
  template <typename Make>
  std::shared_ptr<Code> get(std::string source, const Make& make) {
    const std::lock_guard lock(mutex_);
    if (const auto found = entries_.find(source); found != entries_.end()) {
      found->second.last_use = ++uses_;
      return found->second.code;
    }
    if (entries_.size() >= drop_at_) drop_unused();
    std::shared_ptr<Code> code = make(std::move(source));
    entries_.emplace(code->source(), Entry{code, ++uses_});
    return code;
  }

 private:
  static constexpr size_t kMostUnused = 256;

  struct Entry {
    std::shared_ptr<Code> code;
    uint64_t last_use;
  };

  // Only this destroys code. A driver may wait for the device to do so, which must not happen
  // wherever a kernel is released, such as in the handler that is to stop the device's work.
  void drop_unused() {
    std::vector<std::pair<uint64_t, std::string_view>> unused;
    for (const auto& [source, entry] : entries_) {
      if (entry.code.use_count() == 1) unused.emplace_back(entry.last_use, source);
    }
    std::ranges::sort(unused, std::greater());
    for (size_t i = kMostUnused; i < unused.size(); ++i)
      entries_.erase(entries_.find(unused[i].second));
    drop_at_ = entries_.size() + kMostUnused;
  }

  std::mutex mutex_;
  std::unordered_map<std::string_view, Entry> entries_;  // Each key is its code's source.
  uint64_t uses_ = 0;
  size_t drop_at_ = 0;
};

}  // namespace plait::common
