// What a graph takes and gives, and the checks of a run's tensors against that.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plait/runtime/session.h"

namespace plait {

class Ports {
 public:
  explicit Ports(const Graph& graph);

  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }
  const std::vector<Port>& variables() const { return variables_; }
  // The graph's named dimensions.
  const std::vector<std::string>& symbols() const { return symbols_; }

  // The value of each symbol. Throws unless every input is there and is of its type.
  Ints bind(std::span<const Tensor> inputs) const;
  // For the end of the message of a run that fails once it has started. May be empty.
  std::string note_on_failure() const;

 private:
  // An axis of an input.
  struct Source {
    size_t input, axis;
  };

  void check_present(std::span<const Tensor> inputs) const;
  [[noreturn]] void fail_extent(std::span<const Tensor> inputs, Source wrong,
                                int64_t expected) const;

  std::vector<Port> inputs_, outputs_, variables_;
  std::vector<std::string> symbols_;
  std::vector<Source> sources_;  // By symbol: where it first appears.
  // By input and axis: the position of the symbol that the extent is, or -1.
  std::vector<Ints> symbol_at_;
};

// Throws, listing the names that there are. `kind` is "input", "output" or "variable".
size_t position_of(const std::vector<Port>& ports, std::string_view name, std::string_view kind);

// Throws unless `given` holds data of exactly `type`. An extent that is not static matches any.
void check_tensor(const Tensor& given, const TensorType& type, std::string_view kind,
                  std::string_view name);

}  // namespace plait
