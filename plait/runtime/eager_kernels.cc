// Keeps a launcher for each code that has run as an op, for as long as anything else keeps the
// code.
#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "plait/runtime/eager.h"
#include "plait/runtime/launcher.h"

namespace plait {
namespace {

class Launchers {
 public:
  // Never destroyed: their kernels belong to plugins, whose own static objects may go first.
  static Launchers& instance() {
    static Launchers& launchers = *new Launchers;
    return launchers;
  }

  std::shared_ptr<Launcher> find_or_make(const lang::CodePtr& code,
                                         std::span<const std::string> devices, int threads) {
    const std::lock_guard lock(mutex_);
    for (auto [entry, end] = entries_.equal_range(code.get()); entry != end; ++entry) {
      const Entry& known = entry->second;
      if (!known.code.expired() && known.threads == threads &&
          std::ranges::equal(known.devices, devices))
        return known.launcher;
    }
    std::erase_if(entries_, [](const auto& entry) { return entry.second.code.expired(); });
    Entry made{code, {devices.begin(), devices.end()}, threads, nullptr};
    // It has a copy, or the code would never expire.
    made.launcher = std::make_shared<Launcher>(std::make_shared<const lang::Code>(*code),
                                               made.devices, threads);
    return entries_.emplace(code.get(), std::move(made))->second.launcher;
  }

 private:
  struct Entry {
    std::weak_ptr<const lang::Code> code;
    std::vector<std::string> devices;
    int threads;
    std::shared_ptr<Launcher> launcher;
  };

  std::mutex mutex_;
  std::multimap<const lang::Code*, Entry> entries_;
};

}  // namespace

std::vector<Tensor> launch_eagerly(const lang::CodePtr& code, const std::vector<Tensor>& operands,
                                   std::span<const std::string> devices, int threads) {
  const std::vector<Launcher::Argument> arguments(operands.begin(), operands.end());
  return Launchers::instance().find_or_make(code, devices, threads)->run(arguments);
}

}  // namespace plait
