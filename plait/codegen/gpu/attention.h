// Attention in workgroups, which never stores more than one block of scores.
//
// A workgroup takes a tile of rows, and of the value's columns, through blocks of keys. Where there
// are too few tiles, as in decoding, the keys are cut into parts by the sizes alone, and a second
// dispatch merges those in order.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "plait/codegen/gpu/staged_block.h"
#include "plait/codegen/tiles/softmax.h"

namespace plait::codegen::gpu {

struct Attention : Frame {
  Attention(const Job& job, const Attending& attending)
      : Frame(job), axes(*job.anchor, attending) {}

  AttentionAxes axes;
};

// The threads that share a row share both its keys and its columns.
struct AttentionTile {
  int threads() const { return rows.threads * keys.threads; }

  Spread rows, keys, columns;
};

// One workgroup's rows, as each of its threads keeps them.
class AttentionTask {
 public:
  using Operand = AttentionAxes::Operand;

  // The temporaries of a method in parts. For each part and row, the first has the sums and the
  // second the peak and the total.
  struct Parts {
    Dim count;
    int sums, peaks;
  };

  AttentionTask(TemplateEmitter& out, const Attention& attention, const AttentionTile& tile,
                std::optional<Parts> parts);

  // The query, the key or the value. Its terms are the axis that is summed.
  Lines lines_of(Operand operand) const;
  // Makes weights of the products for a block as long as `scores` allows, and scales `sums` down to
  // suit them. Threads that share a row must pass a barrier before they do so again, or finish.
  void weigh(ThreadTile& scores, const Dim& block);
  void finish();

  // Of the workgroup's memory, for combining what the threads of a row have.
  static int64_t bytes_for(const AttentionTile& tile, DType dtype);

  ThreadTile sums;
  Dim row_tile, column_tile;
  Dim down, across;  // The thread's place.
  Dim seen;          // How many keys the tile's rows may see.
  Interval blocks;   // Those that the workgroup takes.

 private:
  Registers combine(loops::ScalarOp op, Registers by_row);
  std::vector<Registers> load_mask(Operand mask, const Spread& spread, const Dim& block);
  Dim row_at(const Dim& i) const { return tile_.rows.at(row_tile, down, i); }

  TemplateEmitter& out_;
  const Attention& attention_;
  const AttentionAxes& axes_;
  AttentionTile tile_;
  std::optional<Parts> parts_;
  Softmax softmax_;
  Dim batch_, part_;
  Index rows_;                // The thread's, or the nearest that exist.
  Registers peaks_, totals_;  // A total counts only the thread's own keys.
  int shared_ = -1;
};

struct AttentionForm {
  std::string name;
  AttentionTile tile;
  std::function<void(TemplateEmitter&, AttentionTask&)> emit;
};

// Two staged products for each block. With `few` rows, each thread has all of them and one key.
AttentionForm staged_attention(const Attention& attention, bool few);
// For an emulated GPU. Each thread has a row, and all load the same element of a key or a value.
AttentionForm lane_attention(const Attention& attention);

}  // namespace plait::codegen::gpu
