#include "plait/runtime/progress.h"

#include <atomic>

namespace plait {
namespace {

std::atomic<void (*)(const Progress&)> the_handler = nullptr;
thread_local int open_jobs = 0;

}  // namespace

void set_progress_handler(void (*handler)(const Progress& progress)) { the_handler = handler; }

ProgressScope::ProgressScope(std::string_view stage) {
  ++open_jobs;
  report({stage});
}

ProgressScope::~ProgressScope() {
  report({});
  --open_jobs;
}

bool ProgressScope::is_watched() { return open_jobs == 1 && the_handler != nullptr; }

void ProgressScope::report(const Progress& progress) {
  if (const auto handler = the_handler.load(); handler != nullptr && open_jobs == 1)
    handler(progress);
}

}  // namespace plait
