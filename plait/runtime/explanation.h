// What the compiler made of a graph, and why: as data, and as the text of `Session::explain`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "plait/runtime/session.h"

namespace plait {

// Sizes are those of the last run. With no run yet, those that depend on one are missing.
struct Explanation {
  struct Result {
    std::string name;
    TensorType type;
    std::string in_place_on;  // The value whose memory it takes over, or empty.
  };

  struct Copy {
    std::string of;
    std::optional<int64_t> bytes;
    std::string reason;
  };

  // The host waits for a kernel, and reads a size that later steps need.
  struct Wait {
    std::string size;
    std::optional<int64_t> value;  // Within a loop, on its last turn.
  };

  // Memories are named as by `Tensor::device`.
  struct Transfer {
    std::string from, to;
    std::optional<int64_t> bytes;
  };

  struct Step;

  struct Body {
    std::string role;  // "body", "condition", "then" or "else".
    std::vector<Step> steps;
  };

  struct Step {
    std::string label;  // "4", or within the bodies of that step, "4.0".
    std::string kind;   // "kernel", "transfer", "repeat", "while_loop" or "conditional".
    std::vector<std::string> inputs;
    std::vector<Result> results;
    std::vector<std::string> origins;
    std::optional<int64_t> live_bytes;  // Of all intermediate values, those around a body too.
    std::vector<Body> bodies;
    std::optional<Transfer> transfer;

    // The rest is for a kernel.
    std::string device;
    std::string placed_because;  // Why there, if the session has several devices.
    std::string method;          // "generated", "template", or the library that runs it.
    std::string gpu_method;      // How a GPU shared out the work, at the sizes of the last run.
    std::string chosen_because;  // Why by that method, where the device had several.
    std::vector<std::string> ops;
    std::vector<std::string> part_of;  // The user's ops that the passes turned into those.
    std::vector<std::string> code;     // The names of the user's kernels that it is made from.
    std::string stored_because;        // Why it is not fused into what reads it.
    std::string in_words;      // Whether its loops over bits run in whole words, or why not.
    std::optional<Copy> copy;  // If it is one that a write forces.
    std::optional<Wait> wait;
  };

  Report report;
  bool sized = false;
  std::vector<Step> steps;
  std::vector<Copy> copies;  // Those that the caller's tensors forced on the last run.
};

std::string to_text(const Explanation& explanation);

// An origin, or a message that holds one, made safe for a terminal. Such text often has quotes of
// its own, so it gets more only if it holds control characters.
std::string printable_text(const std::string& text);

class Executable;
struct LastRun;

// `executable` is that of the last run, if there was one.
Explanation explain(const Executable& executable, const LastRun& last);

}  // namespace plait
