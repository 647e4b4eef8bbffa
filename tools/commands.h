// The tool's commands. `main.cc` alone reads the command line, into `Options`; a command prints its
// result to stdout, and throws `Error` for bad input.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "plait/core/dim.h"
#include "plait/runtime/session.h"

namespace plait::tool {

enum class Exit : uint8_t { kSuccess = 0, kFailure = 1, kUsage = 2 };

struct Options {
  std::string file;
  std::string output;
  bool json = false;

  // For the commands that run the graph.
  std::vector<std::string> inputs;  // Each is a file or a literal, perhaps after NAME=.
  bool random = false;
  uint64_t seed = 0;
  Sizes dims;
  std::vector<std::string> devices = {"cpu"};
  SessionOptions session;

  // `bench`
  std::optional<int64_t> runs;
  double seconds = 2;
  bool profile = false;
  std::string trace;

  // `check`
  std::optional<double> tolerance;

  // `convert`
  std::optional<int64_t> quantize_bits;
  std::optional<int64_t> group_size;
  bool zero_points = false;

  // `draw`
  std::string format;  // Empty to go by the name of `output`.
  bool as_written = false;

  // `cache`
  bool clear = false;

  // `show`
  bool full = false;
  bool origins = false;
};

Exit run(const Options& options);
Exit bench(const Options& options);
Exit explain(const Options& options);
Exit check(const Options& options);
Exit show(const Options& options);
Exit draw(const Options& options);
Exit convert(const Options& options);
Exit list_devices(const Options& options);
Exit cache(const Options& options);

}  // namespace plait::tool
