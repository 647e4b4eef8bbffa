#include "plait/codegen/tiles/product_codes.h"

#include <algorithm>

#include "plait/codegen/loop_facts.h"

namespace plait::codegen {
namespace {

using loops::Register;
using loops::ScalarOp;

// How far ahead of its loads a tile asks for codes.
constexpr int kAheadBytes = 2048;

// A field is its code less this.
double lowest_code(const Codes& codes) { return Scalar::lowest(codes.codes->dtype()).as<double>(); }

}  // namespace

CodedOperand::CodedOperand(TileEmitter& out, const Anchored& anchored, const ProductPlan& plan,
                           TiledKernel& result)
    : out_(out),
      plan_(plan),
      codes_(plan.codes.value()),
      stream_(out, codes_.codes->dtype().bits(), plan.tile.vectors),
      has_coded_zeros_(codes_.zero_points != nullptr &&
                       codes_.zero_points->dtype() == codes_.codes->dtype()),
      has_float_zeros_(codes_.zero_points != nullptr && !has_coded_zeros_),
      header_size_(plan.width + (has_float_zeros_   ? plan.width
                                 : has_coded_zeros_ ? out.lanes()
                                                    : 0)),
      segment_size_(header_size_ + stream_.size_of(plan.segment)),
      buffer_(add_packing(result, pack(anchored))) {}

// Blocks come before panels, so that a task reads on through memory.
Dim CodedOperand::start_of(const Dim& batch, const Dim& block, const Dim& panel) const {
  const Index own = plan_.contraction.right_batch();
  const Dim item =
      flatten_index(index_at(plan_.contraction, own, {batch}), extents_of_variables(own));
  return ((item * plan_.chunks + block) * plan_.panels + panel) *
         (plan_.chunk / plan_.segment * segment_size_);
}

Packing CodedOperand::pack(const Anchored& anchored) const {
  Packing packing{.inputs = plan_.packed_inputs};
  loops::Kernel& kernel = packing.loops;
  const std::vector<int> buffers = add_packing_inputs(packing, anchored);
  Contraction own = plan_.contraction;
  own.batch = own.right_batch();
  const Dim batches = extents_of_variables(own.batch).numel();
  const int64_t length = plan_.segment, in_block = plan_.chunk / length, width = plan_.width;
  const int packed =
      add_buffer(kernel, {loops::Buffer::Role::kOutput, out_.dtype(),
                          batches * plan_.chunks * plan_.panels * in_block * segment_size_});

  TileEmitter out(kernel, out_.processor(), out_.dtype());
  const int lanes = out.lanes(), vectors = plan_.tile.vectors;
  const CodeStream stream(out, codes_.codes->dtype().bits(), vectors);
  BlockFiller filler(out, anchored, buffers);
  const Rows staged{out.scratch(rounded_up(length, lanes) * width), 0, width};
  const auto fill_codes = anchored.stride_of(1, own.right, own.depth.back()).value_or(0) == 1
                              ? &BlockFiller::fill_transposing
                              : &BlockFiller::fill;

  const auto pack_segment = [&](const Dim& batch, const Interval& terms, const Interval& columns,
                                const Dim& start) {
    const auto element = [&](const Value* value, const Index& index, double less) {
      return [&, value, index, less](Hook& hook, const Dim& k, const Dim& column) {
        NestEmitter& code = hook.out();
        if (value == nullptr) return code.constant(1, out.dtype());
        const Register loaded = hook.load(*value, index_at(own, index, {batch, 0, 0, k, column}));
        return code.apply(ScalarOp::kSub,
                          {code.cast(loaded, out.dtype()), code.constant(less, out.dtype())});
      };
    };
    const Stretch across{columns, plan_.columns, width};
    const auto fill_row = [&](const Value* value, double less, const Rows& to) {
      filler.fill({{terms.begin, terms.begin + 1}, plan_.inner, 1}, across, to,
                  element(value, codes_.group, less));
    };
    out.if_less(columns.size(), width, [&] { filler.clear(packed, start, header_size_); });
    fill_row(codes_.scales, 0, {packed, start, width});
    if (has_float_zeros_) fill_row(codes_.zero_points, 0, {packed, start + width, width});
    if (has_coded_zeros_) {
      fill_row(codes_.zero_points, lowest_code(codes_), staged);
      stream.write(packed, start + width, stream.period(), [&](int field) {
        return out.load_vector(staged.buffer, field % vectors * lanes);
      });
    }
    (filler.*fill_codes)({terms, plan_.inner, length}, across, staged,
                         element(codes_.codes, codes_.index, lowest_code(codes_)));
    stream.for_each_cycle(length, 1, [&](const Dim& first, const Dim& offset, int count) {
      stream.write(packed, start + header_size_ + offset, count * vectors, [&](int field) {
        return out.load_vector(staged.buffer, staged.at(first, field * lanes));
      });
    });
  };

  const Dim segments = ceil_div(plan_.inner, length);
  kernel.body = out.collect([&] {
    const TileEmitter::Task task =
        out.start_grid({batches, {{{.cells = segments}, {.cells = plan_.panels}}}, length * width});
    filler.clear(staged.buffer, 0, length * width);
    out.loop("segment", task.cells[0], segments, 1, [&](const Dim& segment) {
      const Interval terms = out.part_of(plan_.inner, segment * length, length);
      out.loop("panel", task.cells[1], plan_.panels, 1, [&](const Dim& panel) {
        const Dim block = (task.copy * plan_.chunks + segment / in_block) * plan_.panels + panel;
        pack_segment(
            task.copy, terms, out.part_of(plan_.columns, panel * width, width),
            out.let("start", (block * in_block + segment % in_block) * segment_size_, kMaxBytes));
      });
    });
  });
  return packing;
}

void CodedOperand::for_each_segment(const Dim& start, const DepthBlock& block,
                                    const std::function<void(const Segment&)>& visit) {
  const int64_t length = plan_.segment, in_block = plan_.chunk / length;
  const int64_t whole = plan_.inner.value() / length, rest = plan_.inner.value() % length;
  const Dim base = out_.let("codes", start, kMaxBytes);
  stream_.start_reading(base);
  const auto segment = [&](const Dim& number, int64_t terms) {
    visit({base + number * segment_size_, number * length, terms});
  };
  out_.loop("segment", {0, block.length() / length}, in_block, 1,
            [&](const Dim& number) { segment(number, length); });
  if (rest != 0)
    out_.if_equal(block.number, whole / in_block, [&] { segment(whole % in_block, rest); });
}

void CodedOperand::for_each_cycle(const Segment& segment, int least_fields, const Cycle& cycle) {
  const int vectors = plan_.tile.vectors, period = stream_.period();
  const Dim zeros = segment.start + plan_.width;
  CodeStream::Reader coded_zeros(stream_, buffer_, zeros, period);
  std::vector<Register> offsets, float_zeros;
  for (int field = 0; field < period; ++field) {
    offsets.push_back(has_coded_zeros_ ? coded_zeros.biased(field)
                                       : stream_.offset(field, lowest_code(codes_)));
  }
  for (int vector = 0; has_float_zeros_ && vector < vectors; ++vector)
    float_zeros.push_back(out_.load_vector(buffer_, zeros + vector * out_.lanes()));

  const int bytes = out_.dtype().bytes();
  const auto ask_ahead = [&](const Dim& start, int64_t size) {
    for (int64_t at = 0; at < size; at += kLineBytes / bytes)
      out_.prefetch(buffer_, start + at + kAheadBytes / bytes, /*later=*/false);
  };
  ask_ahead(segment.start, header_size_);
  stream_.for_each_cycle(
      segment.terms, least_fields, [&](const Dim& first, const Dim& offset, int terms) {
        const Dim start = segment.start + header_size_ + offset;
        ask_ahead(start, stream_.size_of(terms));
        CodeStream::Reader reader(stream_, buffer_, start, terms * vectors);
        cycle(segment.first + first, terms, [&](int term, int vector) {
          const int field = term * vectors + vector;
          const Register steps =
              out_.apply(ScalarOp::kSub, {reader.biased(field), offsets[field % period]});
          return has_float_zeros_ ? out_.apply(ScalarOp::kSub, {steps, float_zeros[vector]})
                                  : steps;
        });
      });
}

Register CodedOperand::scale(const Segment& segment, int vector) {
  return out_.load_vector(buffer_, segment.start + vector * out_.lanes());
}

void CodedOperand::decode(const Dim& start, const DepthBlock& block, const Rows& to) {
  for_each_segment(start, block, [&](const Segment& segment) {
    std::vector<Register> scales(plan_.tile.vectors);
    for (int vector = 0; vector < plan_.tile.vectors; ++vector)
      scales[vector] = scale(segment, vector);
    for_each_cycle(segment, 1, [&](const Dim& first, int terms, const Steps& steps) {
      for (int term = 0; term < terms; ++term) {
        for (int vector = 0; vector < plan_.tile.vectors; ++vector) {
          out_.store_vector(to.buffer, to.at(first + term, vector * out_.lanes()),
                            out_.apply(ScalarOp::kMul, {steps(term, vector), scales[vector]}));
        }
      }
    });
  });
}

// A segment's sums count steps, and meet its scales once.
void CodedOperand::multiply(const Dim& start, const DepthBlock& block, int rows, const Left& left,
                            const Rows& sums) {
  constexpr int kFieldsForOneRow = 16;
  const TileShape shape{rows, plan_.tile.vectors};
  // Terms take turns between several tiles, where one has too few sums to keep a multiplier busy.
  const int in_flight = out_.processor().vector_registers / 4;
  const int chains = std::max(in_flight / (shape.rows * shape.vectors), 1);
  for_each_segment(start, block, [&](const Segment& segment) {
    std::vector<RegisterTile> tiles;
    for (int chain = 0; chain < chains; ++chain) tiles.emplace_back(out_, shape);
    for_each_cycle(segment, rows == 1 ? kFieldsForOneRow : kFieldsForOneRow / 2,
                   [&](const Dim& first, int terms, const Steps& steps) {
                     for (int term = 0; term < terms; ++term) {
                       tiles[term % chains].add_product(
                           [&](int row) { return left(row, first + term); },
                           [&](int vector) { return steps(term, vector); });
                     }
                   });
    tiles.front().for_each([&](int row, int vector) {
      Register sum = tiles.front().get(row, vector);
      for (int chain = 1; chain < chains; ++chain)
        sum = out_.apply(ScalarOp::kAdd, {sum, tiles[chain].get(row, vector)});
      const Dim at = sums.at(row, vector * out_.lanes());
      out_.store_vector(sums.buffer, at,
                        out_.apply(ScalarOp::kMulAdd, {sum, scale(segment, vector),
                                                       out_.load_vector(sums.buffer, at)}));
    });
  });
}

}  // namespace plait::codegen
