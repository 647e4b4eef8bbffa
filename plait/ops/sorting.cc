// Sorting and searching, by the elements' keys.
#include <algorithm>
#include <cmath>

#include "plait/graph/element.h"
#include "plait/ops/definition.h"
#include "plait/ops/sizes.h"
#include "plait/ops/sort_keys.h"

namespace plait::ops {
namespace {

using loops::Emitter;
using loops::Register;
using enum ScalarOp;

// Finding the first k of n elements by insertion typically takes n + k * k steps, and at worst
// n * k. Sorting by digits takes a multiple of n, and of the digits' count however short the line.
constexpr int64_t kMostInserted = 128;
constexpr int64_t kLeastBudget = 1024;
constexpr int64_t kDigits = 256;

// Stores the positions of the first elements, in order, of one line of the operand.
class LineSorter {
 public:
  LineSorter(Element& e, int64_t axis, bool descending)
      : e_(e),
        out_(e.emitter()),
        axis_(axis),
        descending_(descending),
        length_(e.shape(0)[axis_]),
        wanted_(e.node().output()->shape()[axis_]),
        dtype_(key_dtype(e.node().inputs[0]->dtype())) {}

  void sort() {
    if (wanted_ == 0) return;
    const Dim inserted = plait::min(wanted_, kMostInserted + 1);
    const Dim cost = inserted * inserted;
    const Dim budget = plait::min(plait::max(length_, kLeastBudget), kMostInserted * kMostInserted);
    if (provably_at_most(cost, budget)) return insert_each();
    if (provably_at_most(budget + 1, cost)) return store_order(sort_by_digits());
    const Register few = out_.apply(kLessEqual, {out_.index(cost), out_.index(budget)});
    e_.only_if(few, [&] { insert_each(); });
    e_.only_if(out_.apply(kNot, {few}), [&] { store_order(sort_by_digits()); });
  }

  // Of a vector. The sort is stable, so the earliest of equal elements heads their run.
  void find_firsts() {
    const Sorted sorted = sort_by_digits();
    const Register head = out_.local(out_.index(0));
    const Register head_key = out_.local(out_.constant(0, dtype_));
    each(length_, [&](const Dim& i) {
      const Register key = out_.load(sorted.keys, sorted.first + i);
      const Register position = out_.load(sorted.order, sorted.first + i);
      const Register follows = out_.apply(kAnd, {out_.apply(kLess, {out_.index(0), out_.index(i)}),
                                                 out_.apply(kEqual, {key, out_.read(head_key)})});
      out_.assign(head, out_.select(follows, out_.read(head), position));
      out_.assign(head_key, key);
      out_.store(e_.result_buffer(), e_.bind(position, length_), out_.read(head));
    });
  }

 private:
  // Two buffers of scratch, and where in both the line starts.
  struct Sorted {
    int keys, order;
    Dim first;
  };

  void each(const Dim& count, const std::function<void(const Dim&)>& body) {
    e_.loop({count}, [&](const Index& index) { body(index[0]); });
  }

  Register load_key(const Dim& position) {
    const Register key = key_of(out_, e_.load(0, e_.index().with(axis_, position)));
    return descending_ ? out_.apply(kNot, {key}) : key;
  }

  void store_order(const Sorted& sorted) {
    each(wanted_, [&](const Dim& i) {
      out_.store(e_.result_buffer(),
                 flatten_index(e_.index().with(axis_, i), e_.node().output()->shape()),
                 out_.load(sorted.order, sorted.first + i));
    });
  }

  // Keeps the least elements so far in order. In a long line, most are turned away by one test.
  void insert_each() {
    const int keys = e_.scratch(dtype_, kMostInserted);
    const int order = e_.scratch(DType::kInt64, kMostInserted);
    each(wanted_, [&](const Dim& slot) {
      out_.store(keys, slot, out_.constant(0, dtype_));
      out_.store(order, slot, out_.index(0));
    });
    const Register last_key = out_.local(out_.constant(0, dtype_));
    each(length_, [&](const Dim& i) {
      const Register key = load_key(i);
      const Register filled = out_.index(i);
      // A slot gives way if it is empty or strictly greater, which keeps equal elements in order.
      const auto gives_way = [&](const Dim& slot, Register held) {
        return out_.apply(kOr, {out_.apply(kLessEqual, {filled, out_.index(slot)}),
                                out_.apply(kLess, {key, held})});
      };
      e_.only_if(gives_way(wanted_ - 1, out_.read(last_key)), [&] {
        const Register carried_key = out_.local(key);
        const Register carried_position = out_.local(filled);
        each(wanted_, [&](const Dim& slot) {
          const Register moves = gives_way(slot, out_.load(keys, slot));
          const auto exchange = [&](int buffer, Register carried) {
            const Register held = out_.load(buffer, slot);
            const Register incoming = out_.read(carried);
            const Register kept = out_.select(moves, incoming, held);
            out_.store(buffer, slot, kept);
            out_.assign(carried, out_.select(moves, held, incoming));
            return kept;
          };
          out_.assign(last_key, exchange(keys, carried_key));
          exchange(order, carried_position);
        });
      });
    });
    store_order({keys, order, 0});
  }

  // A stable pass for each byte of the keys' range, lowest first, between two halves of scratch.
  Sorted sort_by_digits() {
    const int keys = e_.scratch(dtype_, 2 * length_);
    const int order = e_.scratch(DType::kInt64, 2 * length_);
    const int starts = e_.scratch(DType::kInt64, kDigits);
    const Register lowest = out_.local(out_.constant(Scalar::highest(dtype_), dtype_));
    const Register highest = out_.local(out_.constant(0, dtype_));
    each(length_, [&](const Dim& i) {
      const Register key = load_key(i);
      out_.accumulate(kMin, lowest, key);
      out_.accumulate(kMax, highest, key);
      out_.store(keys, i, key);
      out_.store(order, i, out_.index(i));
    });
    const Register base = out_.read(lowest);
    const Register range = out_.apply(kSub, {out_.read(highest), base});
    const Register current = out_.local(out_.index(0));  // Where the half that is in order starts.

    each(dtype_.bytes(), [&](const Dim& pass) {
      const Register shift = out_.cast(out_.index(8 * pass), dtype_);
      const Register rest = out_.apply(kShiftRight, {range, shift});
      e_.only_if(out_.apply(kNotEqual, {rest, out_.constant(0, rest)}), [&] {
        const Dim from = e_.bind(out_.read(current), length_ + 1);
        // Gives the count for the digit of `key`, and adds one to it.
        const auto advance = [&](Register key) {
          const Register high = out_.apply(kShiftRight, {out_.apply(kSub, {key, base}), shift});
          const Register low = out_.apply(kAnd, {high, out_.constant(kDigits - 1, high)});
          const Dim digit = e_.bind(out_.cast(low, DType::kInt64), kDigits);
          const Register count = out_.load(starts, digit);
          out_.store(starts, digit, out_.apply(kAdd, {count, out_.index(1)}));
          return count;
        };
        each(kDigits, [&](const Dim& digit) { out_.store(starts, digit, out_.index(0)); });
        each(length_, [&](const Dim& i) { advance(out_.load(keys, from + i)); });
        const Register other = out_.index(length_ - from);
        const Register next = out_.local(other);
        each(kDigits, [&](const Dim& digit) {
          const Register start = out_.read(next);
          out_.assign(next, out_.apply(kAdd, {start, out_.load(starts, digit)}));
          out_.store(starts, digit, start);
        });
        each(length_, [&](const Dim& i) {
          const Register key = out_.load(keys, from + i);
          const Dim to = e_.bind(advance(key), 2 * length_);
          out_.store(keys, to, key);
          out_.store(order, to, out_.load(order, from + i));
        });
        out_.assign(current, other);
      });
    });
    return {keys, order, e_.bind(out_.read(current), length_ + 1)};
  }

  Element& e_;
  Emitter& out_;
  int64_t axis_;
  bool descending_;
  Dim length_, wanted_;
  DType dtype_;
};

OpDef line_op(std::string name, std::string doc) {
  return OpDef(std::move(name), std::move(doc))
      .operand("x")
      .attribute("axis", int64_t{0})
      .attribute("descending", false);
}

OpDef positions_op(std::string name, std::string doc) {
  return line_op(std::move(name), std::move(doc))
      .procedure(
          [](const Node& node) {
            return Domain{node.output()->shape().with(node.attributes.get<int64_t>("axis"), 1)};
          },
          [](Element& e) {
            LineSorter(e, e.get<int64_t>("axis"), e.get<bool>("descending")).sort();
          });
}

// A tensor of rank 0 is a line of one element.
Tensor apply_to_lines(const OpDef& op, const Operand& x, int64_t axis, bool descending) {
  const CallSite site(x);
  axis = normalize_axis(op.function_name(), axis, x, std::max(x.rank(), 1));
  const Attributes attributes = {{"axis", axis}, {"descending", descending}};
  return x.rank() == 0 ? reshape(apply_op(op, {flatten(x)}, attributes), {})
                       : apply_op(op, {x}, attributes);
}

// At least the number of bits in an `int64` that is not negative, from its exponent as a float.
Register bit_width_of(Emitter& out, Register value) {
  const Register bits = out.bitcast(out.cast(value, DType::kFloat32), DType::kInt32);
  const Register exponent = out.apply(kShiftRight, {out.cast(bits, DType::kInt64), out.index(23)});
  return out.apply(kMax, {out.apply(kSub, {exponent, out.index(126)}), out.index(0)});
}

// Counts the elements that go before a value, one bit of the count at a time, without a branch.
void search(Element& e) {
  Emitter& out = e.emitter();
  const Dim& length = e.shape(0)[0];
  const Register limit = out.index(length);
  const Register one = out.index(1);
  const Register key = key_of(out, e.load(1, e.index()));
  const Register before = out.local(out.index(0));
  const Register bits = bit_width_of(out, limit);
  const Register top = out.apply(kSub, {bits, one});
  e.loop_over({out.index(0), bits, 64, 16}, [&](const Dim& turn) {
    const Register step = out.apply(kShiftLeft, {one, out.apply(kSub, {top, out.index(turn)})});
    const Register known = out.read(before);
    const Register trial = out.apply(kMin, {out.apply(kAdd, {known, step}), limit});
    const Register last = key_of(out, e.load(0, {e.bind(out.apply(kSub, {trial, one}), length)}));
    const Register holds = out.apply(e.get<bool>("right") ? kLessEqual : kLess, {last, key});
    out.assign(before, out.select(holds, trial, known));
  });
  out.store(e.result_buffer(), flatten_index(e.index(), e.shape(1)), out.read(before));
}

}  // namespace

static const OpDef& argsort_op = define(
    positions_op("Argsort",
                 "The positions that put `x` in order along `axis`. Equal elements keep their "
                 "order, whatever `stable` says, and NaN is greater than every number.")
        .infer([](Call& call) {
          call.axis();
          return TensorType{DType::kInt64, call.shape(0)};
        }));

static const OpDef& sort_op =
    define(line_op("Sort", "`x` in the order that `argsort` gives.")
               .infer([](Call& call) {
                 call.axis();
                 return call.type(0);
               })
               .decompose([](const Application& in) {
                 return take_along_axis(in[0], apply_op(argsort_op, {in[0]}, in.attributes),
                                        in.get<int64_t>("axis"));
               }));

Tensor argsort(const Operand& x, int64_t axis, bool descending, bool /*stable*/) {
  return apply_to_lines(argsort_op, x, axis, descending);
}

Tensor sort(const Operand& x, int64_t axis, bool descending, bool /*stable*/) {
  return apply_to_lines(sort_op, x, axis, descending);
}

static const Function& argsort_function =
    expose("argsort", argsort, argsort_op.doc(),
           {"x", {"axis", int64_t{-1}}, {"descending", false}, {"stable", true}});
static const Function& sort_function =
    expose("sort", sort, sort_op.doc(),
           {"x", {"axis", int64_t{-1}}, {"descending", false}, {"stable", true}});

static const OpDef& topk_op = define(
    positions_op("Topk", "The first `k` of the positions that `Argsort` gives.")
        .attribute("k", AttributeKind::kDim)
        .infer([](Call& call) {
          const Dim& k = call.get<Dim>("k");
          call.require_at_most(k, call.shape(0)[call.axis()],
                               cat("axis ", call.axis(), " has fewer than ", k, " elements"));
          return TensorType{DType::kInt64, call.shape(0).with(call.axis(), k)};
        }));

std::vector<Tensor> topk(const Operand& x, const Operand& k, int64_t axis, bool largest,
                         bool /*sorted*/) {
  const CallSite site(x);
  const Tensor lines = x.rank() == 0 ? flatten(x) : x.to_tensor();
  axis = normalize_axis("topk", axis, x, lines.rank());
  const Tensor order =
      apply_op(topk_op, {lines},
               {{"axis", axis}, {"descending", largest}, {"k", size_from("topk", "k", k)}});
  return {take_along_axis(lines, order, axis), order};
}

static const Function& topk_function =
    expose("topk", topk,
           "The `k` greatest or least elements along `axis`, and their positions, in the order "
           "that `argsort` gives, whatever `sorted` says.",
           {"x", "k", {"axis", int64_t{-1}}, {"largest", true}, {"sorted", true}});

static const OpDef& first_positions_op =
    define(OpDef("FirstPositions", "Where in the vector `ids` each of its elements first appears.")
               .internal()
               .operand("ids", DTypes::kIntegers)
               .infer([](Call& call) {
                 call.check(call.rank(0) == 1, "ids must be a vector");
                 return TensorType{DType::kInt64, call.shape(0)};
               })
               .procedure([](const Node& /*node*/) { return Domain{{1}}; },
                          [](Element& e) { LineSorter(e, 0, false).find_firsts(); }));

Tensor first_positions(const Tensor& ids) { return apply_op(first_positions_op, {ids}); }

static const OpDef& searchsorted_op = define(
    OpDef("Searchsorted",
          "Where each of `values` would go in the ascending vector `x`: on the \"left\" or the "
          "\"right\" of equal elements. With `sorter`, it is `x[sorter]` that ascends.")
        .operand("x")
        .operand("values")
        .attribute("right", false)
        .infer([](Call& call) {
          call.common_dtype();
          call.check(call.rank(0) == 1, "x must be a vector");
          return TensorType{DType::kInt64, call.shape(1)};
        })
        .procedure([](const Node& node) { return Domain{node.output()->shape()}; }, search));

Tensor searchsorted(const Operand& x, const Operand& values, const std::string& side,
                    const OptionalOperand& sorter) {
  const CallSite site(x);
  const bool right = choose("searchsorted", "side", side, {"left", "right"}) == 1;
  const Operand sorted = sorter ? Operand(take_along_axis(x, *sorter)) : x;
  return apply_elementwise(searchsorted_op, Promotion::kComparison, {sorted, values},
                           {{"right", right}});
}

static const Function& searchsorted_function =
    expose("searchsorted", searchsorted, searchsorted_op.doc(),
           {"x", Parameter("values").also("v"), {"side", std::string("left")}, {"sorter", kNone}});

static const OpDef& isin_op = define(
    OpDef("Isin", "Whether each element of `x` equals any of `candidates`, or with `invert`, none.")
        .operand("x")
        .operand("candidates")
        .infer([](Call& call) {
          call.common_dtype();
          return TensorType{DType::kBool, call.shape(0)};
        })
        .decompose([](const Application& in) {
          const Tensor sorted = sort(flatten(in[1]));
          const Tensor place = searchsorted(sorted, in[0]);
          return (place < sorted.numel()) &
                 (index_select(pad(sorted, {0}, {1}, false), place) == in[0]);
        }));

Tensor isin(const Operand& x, const Operand& candidates, bool invert) {
  const CallSite site(x);
  const Tensor found = apply_elementwise(isin_op, Promotion::kComparison, {x, candidates});
  return invert ? logical_not(found) : found;
}

static const Function& isin_function =
    expose("isin", isin, isin_op.doc(), {"x", "candidates", {"invert", false}});

Tensor histogram(const Operand& x, const Floats& levels, bool absolute_of_input) {
  const CallSite site(x);
  for (size_t k = 0; k < levels.size(); ++k) {
    if (k == 0 ? !std::isnan(levels[k]) : levels[k - 1] < levels[k]) continue;
    refuse(ErrorKind::kValue, "histogram",
           cat("the levels must increase, but level ", k, " is ", Scalar(levels[k])), x);
  }
  const DType dtype = x.dtype().is_float() ? x.dtype() : DType::kFloat64;
  const Tensor data = tensor<double>(levels);
  const Tensor edges = Operand(GraphScope::current() ? constant(data) : data).to_tensor(dtype);
  const Tensor samples = x.to_tensor(dtype);
  const Tensor bins = searchsorted(edges, absolute_of_input ? abs(samples) : samples, "right");
  return index_add(zeros({levels.size() + 1}, DType::kInt64), bins, 1);
}

static const Function& histogram_function =
    expose("histogram", histogram,
           "How many elements lie below the first of `levels`, from each up to but without the "
           "next, and from the last on, where NaN counts too.",
           {"x", "levels", {"absolute_of_input", false}});

}  // namespace plait::ops
