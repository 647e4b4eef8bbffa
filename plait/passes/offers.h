// What the targets say when they are offered the nodes of one graph.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "plait/passes/passes.h"

namespace plait::passes {

// Whether the node must first become one on plain dtypes, between casts.
bool must_unpack(const Node& node);

// The target that the node is pinned to, if any. Throws if that is not among them. Oracles alone
// take no notice of pins, so that they can check any graph.
std::optional<int> pinned_target(const Node& node, Targets targets);

// Large graphs repeat themselves, so each question is put to a device once.
class Offers {
 public:
  explicit Offers(Targets targets) : targets_(targets) {}

  // Where the node goes if transfers are not counted. The device is -1 if the node must expand.
  // Throws if it can neither run nor expand.
  Placement place(const Node& node);
  // On the first target in `memory` that runs the node as it is, or else with a device of -1.
  Placement place_in(const Node& node, int memory);

 private:
  struct Answer {
    Placement placement;
    std::string refusal;
    std::optional<bool> runs_expanded{};
  };
  using Answers = std::vector<std::optional<Answer>>;  // By target.

  Answers& answers_for(const Node& node);
  Answer& ask(const Node& node, int device, Answers& answers) const;
  bool runs_expanded(const Node& node, int device, Answers& answers) const;
  // The targets from `first` up to `end`, each with its refusal.
  std::string refusals(int first, int end, const Answers& answers) const;

  Targets targets_;
  std::unordered_map<std::string, Answers> answers_;
};

}  // namespace plait::passes
