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
  // Names may repeat, so the flow of data is told by positions in `values`. A body has values of
  // its own, and its arguments are inputs.
  struct Value {
    // A template keeps its own `kPacked` copy of a constant, whose type is then an empty one.
    enum class Kind : uint8_t { kInput, kVariable, kConstant, kPacked, kBlank, kResult };

    Kind kind;
    std::string name;  // Never quoted.
    TensorType type;
  };

  struct Result {
    std::string name;
    TensorType type;
    std::string in_place_on;  // The value whose memory it takes over, or empty.
    int value = -1, overwritten = -1;
  };

  // What a graph or a body is given and what it leaves, as values.
  struct Ports {
    std::vector<int> sources;  // Inputs and variables.
    std::vector<int> outputs;
    std::vector<int> updates;  // The last values of the sources that it writes.
  };

  // A buffer of intermediate values.
  struct Block {
    std::string memory;
    // In that memory's arena. One that lives while the host waits for a size is in no arena.
    std::optional<int64_t> offset;
    int64_t bytes = 0;
    int first = 0, last = 0;  // The `number` of each step between which it is live.
    std::vector<int> values{};
  };

  // One of the graph's own ops, or a user's kernel, of which a kernel does some part.
  struct Source {
    std::string name;
    bool only_moves = false;  // It rearranges elements, and computes none.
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
    std::vector<Ports> ports;  // Of each body.
    std::optional<Transfer> transfer;
    int number = 0;                      // Among all steps, with each before those of its bodies.
    std::vector<int> operands;           // The values that `inputs` names.
    std::vector<std::string> waits_for;  // The sizes that it needs from earlier steps beside it.

    // The rest is for a kernel.
    std::string device;
    std::string placed_because;  // Why there, if the session has several devices.
    std::string method;          // "generated", "template", or the library that runs it.
    std::string gpu_method;      // How a GPU shared out the work, at the sizes of the last run.
    std::string chosen_because;  // Why by that method, where the device had several.
    std::vector<std::string> ops;
    std::vector<std::string> part_of;  // The user's ops that the passes turned into those.
    std::vector<std::string> code;     // The names of the user's kernels that it is made from.
    std::vector<Source> sources;
    std::string stored_because;  // Why it is not fused into what reads it.
    std::string in_words;        // Whether its loops over bits run in whole words, or why not.
    std::optional<Copy> copy;    // If it is one that a write forces.
    std::optional<Wait> wait;
  };

  Report report;
  bool sized = false;
  std::vector<Step> steps;
  std::vector<Copy> copies;  // Those that the caller's tensors forced on the last run.
  std::vector<Value> values{};
  Ports ports{};
  std::vector<Block> blocks{};  // Those whose sizes are known.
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
