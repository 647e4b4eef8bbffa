// A few rows times codes that may change on each run, so are read where they lie.
#include <algorithm>

#include "plait/codegen/formula.h"
#include "plait/codegen/lane_values.h"
#include "plait/codegen/loop_facts.h"
#include "plait/codegen/tiles/product_codes.h"

namespace plait::codegen {
namespace {

using formula::Number;
using loops::Register;
using loops::ScalarOp;
using Registers = std::vector<Register>;

// How many codes ahead a task asks for, along the terms.
constexpr int kAhead = 4096;

}  // namespace

StreamedOperand::StreamedOperand(TileEmitter& out, const Anchored& anchored,
                                 const std::vector<int>& buffers, const ProductPlan& plan)
    : out_(out),
      anchored_(anchored),
      buffers_(buffers),
      plan_(plan),
      codes_(plan.codes.value()),
      dtype_(codes_.codes->dtype()),
      stream_(out, dtype_.bits(), 1),
      unit_(dtype_.per_word() * out.lanes()) {
  const Anchored::Place place = Anchored::place_of(*codes_.codes, codes_.index).value();
  const Shape strides =
      affine_strides(place.address, {plan.contraction.depth.back(), plan.contraction.column})
          .value();
  buffer_ = buffers[place.input->id];
  down_ = strides.front();
  across_ = strides.back();
}

Dim StreamedOperand::address(const Dim& batch, const Dim& term, const Dim& column) const {
  const Index first = index_at(plan_.contraction, codes_.index, {batch});
  return Anchored::place_of(*codes_.codes, first).value().address + term * down_ + column * across_;
}

Dim StreamedOperand::misalignment(const Dim& batch) const {
  const int per_word = dtype_.per_word();
  return address(batch, 0, 0) % per_word + (across_ == 1 ? down_ : across_) % per_word;
}

Rows StreamedOperand::multiply(const Dim& batch, const Interval& rows, const Interval& columns) {
  const Dim few = min(plan_.rows, plan_.streamed_rows);
  // A strip of bytes is a cache line.
  const int units = across_ == 1 && !dtype_.shares_words() ? kLineBytes / unit_ : 1;
  const Dim length = rounded_up(plan_.inner, unit_);
  const Dim width = rounded_up(min(plan_.panels, plan_.most_panels) * plan_.width, units * unit_);
  const Rows left{out_.scratch(few * length), 0, length}, sums{out_.scratch(few * width), 0, width};
  BlockFiller filler(out_, anchored_, buffers_);
  filler.clear(left.buffer, 0, rows.size() * length);
  out_.if_less(0, plan_.inner, [&] {
    filler.fill({rows, plan_.rows, 0}, {{0, plan_.inner}, plan_.inner, 0}, left,
                [&](Hook& hook, const Dim& row, const Dim& k) {
                  return hook.load(
                      0, index_at(plan_.contraction, plan_.contraction.left, {batch, row, 0, k}));
                });
  });
  stream_.start_reading(0);
  if (across_ == 1) {
    multiply_along_columns(batch, rows, columns, units, left, sums);
  } else {
    multiply_along_terms(batch, rows, columns, left, sums);
  }
  return sums;
}

void StreamedOperand::multiply_along_columns(const Dim& batch, const Interval& rows,
                                             const Interval& columns, int units, const Rows& left,
                                             const Rows& sums) {
  const int strip = units * unit_, fields = dtype_.per_word();
  const int scales = out_.scratch(sums.stride), zeros = out_.scratch(sums.stride);
  BlockFiller filler(out_, anchored_, buffers_);
  filler.clear(sums.buffer, 0, rows.size() * sums.stride);
  for (const int buffer : {scales, zeros}) filler.clear(buffer, 0, sums.stride);

  const auto add_strip = [&](const Interval& terms, const Dim& row, const Dim& first,
                             bool is_whole) {
    Registers offsets, masks;
    for (int unit = 0; unit < units; ++unit) {
      const Registers own =
          codes_.zero_points ? load_fields(zeros, first + unit * unit_) : Registers(fields);
      for (int field = 0; field < fields; ++field) offsets.push_back(offset(field, own[field]));
      masks.push_back(is_whole ? Register() : mask_for(columns.size() - first - unit * unit_));
    }
    RegisterTile tile(out_, {1, units * fields});
    const Dim start =
        out_.let("start", address(batch, terms.begin, columns.begin + first), kMaxBytes);
    out_.loop("k", {0, terms.size()}, plan_.segment, 1, [&](const Dim& k) {
      out_.prefetch(buffer_, start + (k + plan_.segment) * down_, /*later=*/true);
      Registers codes;
      for (int unit = 0; unit < units; ++unit)
        std::ranges::copy(load_unit(start + k * down_ + unit * unit_, masks[unit]),
                          std::back_inserter(codes));
      tile.add_product(
          [&](int) { return out_.load_splat(left.buffer, left.at(row, terms.begin + k)); },
          [&](int i) { return out_.apply(ScalarOp::kSub, {codes[i], offsets[i]}); });
    });
    for (int unit = 0; unit < units; ++unit) {
      Registers parts(fields);
      for (int field = 0; field < fields; ++field)
        parts[field] = tile.get(0, unit * fields + field);
      const Dim at = first + unit * unit_;
      out_.store(
          sums.buffer, sums.at(row, at),
          out_.apply(ScalarOp::kMulAdd, {fields == 1 ? parts[0] : interleave(out_, parts),
                                         load_lanes(out_, scales, at, unit_),
                                         load_lanes(out_, sums.buffer, sums.at(row, at), unit_)}));
    }
  };
  out_.loop("segment", ceil_div(plan_.inner, plan_.segment), [&](const Dim& segment) {
    const Interval terms = out_.part_of(plan_.inner, segment * plan_.segment, plan_.segment);
    fill_groups(scales, zeros, {columns, plan_.columns, 0},
                [&](const Dim& column) { return Position{batch, 0, 0, terms.begin, column}; });
    out_.loop("strip", {0, columns.size()}, plan_.columns, strip, [&](const Dim& first) {
      out_.loop("row", {0, rows.size()}, plan_.rows, 1, [&](const Dim& row) {
        out_.if_at_most(first + strip, columns.size(), [&] { add_strip(terms, row, first, true); });
        out_.if_less(columns.size(), first + strip, [&] { add_strip(terms, row, first, false); });
      });
    });
  });
}

// The rows are first put in the order of the fields. All of a lane's fields then share a scale.
void StreamedOperand::multiply_along_terms(const Dim& batch, const Interval& rows,
                                           const Interval& columns, const Rows& left,
                                           const Rows& sums) {
  const int lanes = out_.lanes(), fields = dtype_.per_word();
  if (fields > 1) {
    const Dim in_row = left.stride / unit_;
    out_.loop("unit", {0, rows.size() * in_row}, plan_.rows * in_row, 1, [&](const Dim& unit) {
      const Registers parts = load_fields(left.buffer, unit * unit_);
      for (int field = 0; field < fields; ++field)
        out_.store(left.buffer, unit * unit_ + field * lanes, parts[field]);
    });
  }
  const int64_t run = codes_.run;
  const Dim groups = run == 0 ? Dim(1) : ceil_div(plan_.inner, run);
  const Dim room = rounded_up(groups + lanes, lanes);
  const int scales = out_.scratch(room), zeros = out_.scratch(room);
  for (const int buffer : {scales, zeros})
    BlockFiller(out_, anchored_, buffers_).clear(buffer, 0, room);
  const auto for_lanes = [&](int buffer, const Dim& unit) {
    if (run == 0 || run >= unit_)
      return out_.load_splat(buffer, run == 0 ? Dim(0) : unit / (run / unit_));
    const int count = static_cast<int>(unit_ / run);
    const Register own = load_lanes(out_, buffer, unit * count, count);
    return count == lanes ? own : interleave(out_, Registers(lanes / count, own));
  };

  out_.loop("column", columns, plan_.columns, 1, [&](const Dim& column) {
    out_.if_less(0, groups, [&] {
      fill_groups(scales, zeros, {{0, groups}, groups, 0},
                  [&](const Dim& group) { return Position{batch, 0, 0, group * run, column}; });
    });
    const Dim start = out_.let("start", address(batch, 0, column), kMaxBytes);
    out_.loop("row", {0, rows.size()}, plan_.rows, 1, [&](const Dim& row) {
      const Register total = out_.local(out_.vector_of(0));
      const auto add_unit = [&](const Dim& unit, Register mask) {
        out_.prefetch(buffer_, start + unit * unit_ + kAhead, /*later=*/false);
        const Registers codes = load_unit(start + unit * unit_, mask);
        const Register zero = codes_.zero_points ? for_lanes(zeros, unit) : Register();
        Number sum{&out_, {}};
        for (int field = 0; field < fields; ++field) {
          const Number steps = Number{&out_, codes[field]} - Number{&out_, offset(field, zero)};
          const Number x{&out_,
                         out_.load_vector(left.buffer, left.at(row, unit * unit_ + field * lanes))};
          sum = field == 0 ? steps * x : mul_add(steps, x, sum);
        }
        out_.assign(total, out_.apply(ScalarOp::kMulAdd,
                                      {sum.reg, for_lanes(scales, unit), out_.read(total)}));
      };
      const Dim whole = plan_.inner / unit_, rest = plan_.inner % unit_;
      out_.loop("unit", whole, [&](const Dim& unit) { add_unit(unit, {}); });
      out_.if_less(0, rest, [&] { add_unit(whole, mask_for(rest)); });
      out_.store(sums.buffer, sums.at(row, column - columns.begin),
                 reduce_lanes(out_, ScalarOp::kAdd, out_.read(total)));
    });
  });
}

void StreamedOperand::fill_groups(int scales, int zeros, const Stretch& along,
                                  const std::function<Position(const Dim&)>& position) {
  const auto fill = [&](int buffer, const Value* value) {
    BlockFiller(out_, anchored_, buffers_)
        .fill({{0, 1}, 1, 1}, along, {buffer, 0, 0}, [&](Hook& hook, const Dim&, const Dim& i) {
          if (value == nullptr) return hook.out().constant(1, out_.dtype());
          return hook.load(*value, index_at(plan_.contraction, codes_.group, position(i)));
        });
  };
  fill(scales, codes_.scales);
  if (codes_.zero_points != nullptr) fill(zeros, codes_.zero_points);
}

Register StreamedOperand::mask_for(const Dim& count) {
  return out_.first_lanes(ceil_div(count, dtype_.per_word()));
}

Registers StreamedOperand::load_unit(const Dim& address, Register mask) {
  if (!dtype_.shares_words()) {
    const Register bytes = load_lanes(out_, buffer_, address, out_.lanes(), mask);
    return {out_.cast(out_.cast(bytes, dtype_.arithmetic()), out_.dtype())};
  }
  Number word{&out_, out_.emit({.opcode = loops::Opcode::kLoad,
                                .result = out_.new_register(DType::kUInt32, out_.lanes()),
                                .buffer = buffer_,
                                .index = address / dtype_.per_word(),
                                .mask = mask})};
  // Each code's highest bit flips, so that it counts from the lowest.
  if (dtype_.is_signed())
    word = word ^
           Number{&out_, stream_.constant(UINT32_MAX / dtype_.code_mask() << (dtype_.bits() - 1))};
  CodeStream::Reader reader(stream_, [&](int /*number*/) { return word.reg; }, dtype_.per_word());
  Registers fields(dtype_.per_word());
  for (int field = 0; field < dtype_.per_word(); ++field) fields[field] = reader.biased(field);
  return fields;
}

Register StreamedOperand::offset(int field, Register zero_point) {
  const double lowest = Scalar::lowest(dtype_).as<double>();
  const Register bias = dtype_.shares_words() ? stream_.offset(field, lowest) : out_.vector_of(0);
  return zero_point.defined() ? out_.apply(ScalarOp::kAdd, {bias, zero_point}) : bias;
}

Registers StreamedOperand::load_fields(int buffer, const Dim& start) {
  const Register all = load_lanes(out_, buffer, start, unit_);
  if (!dtype_.shares_words()) return {all};
  Registers fields(dtype_.per_word());
  for (int field = 0; field < dtype_.per_word(); ++field)
    fields[field] = every_nth(out_, all, field, dtype_.per_word());
  return fields;
}

}  // namespace plait::codegen
