// A thread-safe cache that keeps what was used most recently.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

namespace plait {

template <typename Key, typename Value>
class Recent {
 public:
  explicit Recent(size_t capacity) : capacity_(capacity) {}

  // `make` runs unlocked, so it may use the cache, and two threads may both make one value.
  template <typename Make>
  std::shared_ptr<Value> find_or_make(const Key& key, const Make& make) {
    std::unique_lock lock(mutex_);
    if (const auto found = positions_.find(key); found != positions_.end()) {
      entries_.splice(entries_.begin(), entries_, found->second);
      return found->second->second;
    }
    lock.unlock();
    std::shared_ptr<Value> value = make();
    lock.lock();
    if (positions_.contains(key)) return value;
    entries_.emplace_front(key, value);
    positions_.emplace(key, entries_.begin());
    if (entries_.size() > capacity_) {
      positions_.erase(entries_.back().first);
      entries_.pop_back();
    }
    return value;
  }

 private:
  using Entries = std::list<std::pair<Key, std::shared_ptr<Value>>>;

  size_t capacity_;
  std::mutex mutex_;
  Entries entries_;  // The most recent first.
  std::map<Key, typename Entries::iterator> positions_;
};

}  // namespace plait
