// Moves a large model's weights out of the process's memory, and into a file that has no name.
//
// A device packs most weights into layouts of its own, yet the graph must keep the originals: it
// may be saved, or compiled again. Mapped from a file, they take memory only while they are read.
// The model's own file will not do, since it may be overwritten, and ONNX does not align its data.
#pragma once

#include <cstddef>
#include <memory>

#include "plait/formats/io.h"

namespace plait {

// One for each model that is loaded. The file goes when the last of its weights does.
class Spill {
 public:
  Spill() = default;
  Spill(const Spill&) = delete;
  Spill& operator=(const Spill&) = delete;
  ~Spill();

  // The same bytes, read-only. If they are few, or no disk has room, this is `weights` itself.
  std::shared_ptr<Storage> keep(std::shared_ptr<Storage> weights);

 private:
  void open_file();
  bool append(const Storage& weights);

  Descriptor file_;
  bool opened_ = false;
  size_t offered_bytes_ = 0, file_bytes_ = 0, most_bytes_ = 0;
};

}  // namespace plait
