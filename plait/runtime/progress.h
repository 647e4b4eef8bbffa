// Tells a program how far a slow job has come, such as compiling a large graph.
#pragma once

#include <cstdint>
#include <string_view>

namespace plait {

struct Progress {
  std::string_view stage;       // Such as "compiling kernels". Empty once the job has ended.
  int64_t done = 0, total = 0;  // Both are 0 in a stage that counts nothing.
};

// `handler` is called on the thread that does the job, and must not throw. Null removes it.
void set_progress_handler(void (*handler)(const Progress& progress));

// One job. Those that start within it on the same thread are parts of it, and report nothing.
class ProgressScope {
 public:
  explicit ProgressScope(std::string_view stage);
  ProgressScope(const ProgressScope&) = delete;
  ProgressScope& operator=(const ProgressScope&) = delete;
  ~ProgressScope();

  // These are about this thread's innermost job, if it has one.
  static bool is_watched();
  static void report(const Progress& progress);
};

}  // namespace plait
