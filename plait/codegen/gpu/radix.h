// Stable sorts of unsigned keys.
#pragma once

#include <functional>
#include <string>

#include "plait/codegen/gpu/procedures.h"

namespace plait::codegen::gpu {

struct Sort {
  EqualLines lines;
  DType dtype;  // Of the keys: `uint32` or `uint64`.
  std::function<loops::Register(TemplateEmitter&, const Dim& line, const Dim& place)> key;
};

// The lines in order, as a later dispatch sees them.
class Sorted {
 public:
  Sorted(TemplateEmitter& out, const EqualLines& lines, const Temporary& keys,
         const Temporary& places, Dim first)
      : out_(out), lines_(lines), keys_(keys), places_(places), first_(std::move(first)) {}

  formula::Number key(const Dim& line, const Dim& rank) const {
    return keys_.load(out_, first_ + line * lines_.length + rank);
  }
  // Where in its line that key was.
  formula::Number place(const Dim& line, const Dim& rank) const {
    return places_.load(out_, first_ + line * lines_.length + rank);
  }

 private:
  TemplateEmitter& out_;
  const EqualLines& lines_;
  const Temporary &keys_, &places_;
  Dim first_;
};

// Offers methods that sort where `conditions` hold, and end with a thread for each index within
// `counts`. Their names start with `name`.
void offer_sorts(Methods& methods, const Frame& frame, const Sort& sort, const std::string& name,
                 std::vector<Dim> conditions, const Shape& counts,
                 const std::function<void(TemplateEmitter&, const Sorted&, const Index&)>& finish);

}  // namespace plait::codegen::gpu
