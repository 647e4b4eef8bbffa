#include "plait/codegen/gpu/scan.h"

#include <vector>

namespace plait::codegen::gpu {
namespace {

using loops::Register;

constexpr int kRun = 4;  // How many neighbouring elements a thread of a team takes at once.

class Scanner {
 public:
  Scanner(loops::Method& method, const Frame& frame, const Scan& scan, int team)
      : method_(method),
        frame_(frame),
        scan_(scan),
        team_(team),
        run_(team > 1 ? kRun : 1),
        parts_(count_parts()),
        totals_(method, frame, scan.dtype, scan.lines.count * (parts_ - 1)) {}

  void add_dispatches() {
    // Nothing needs the total of a line's last part.
    if (parts_ != 1) {
      add_teams(method_, frame_, team_, {parts_ - 1, scan_.lines.count},
                [&](TemplateEmitter& out, const Index& at) { total_part(out, at[1], at[0]); });
    }
    add_teams(method_, frame_, team_, {parts_, scan_.lines.count},
              [&](TemplateEmitter& out, const Index& at) { scan_part(out, at[1], at[0]); });
  }

 private:
  struct Prefix {
    Register before, all;
  };

  Dim count_parts() const {
    if (scan_.in_order) return 1;
    const int64_t shortest = team_ > 1 ? 4 * team_ * run_ : frame_.gpu.emulated ? 1024 : 32;
    const Dim filling = frame_.gpu.busy_threads / team_ / max(scan_.lines.count, 1);
    return max(min(min(filling, scan_.lines.length / shortest), 256 * team_), 1);
  }

  // Adding 0.0 would lose the sign of -0.0.
  Register neutral(TemplateEmitter& out) const {
    return out.constant(scan_.op == loops::ScalarOp::kAdd ? -0.0 : 1.0, scan_.dtype);
  }
  Register combine(TemplateEmitter& out, Register a, Register b) const {
    return out.apply(scan_.op, {a, b});
  }
  Register over_team(TemplateEmitter& out, Register value) const {
    return team_ > 1 ? out.reduce_group(scan_.op, value) : value;
  }
  Register load(TemplateEmitter& out, const Dim& line, const Dim& place) const {
    return out.cast(scan_.load(out, line, place), scan_.dtype);
  }

  void walk_part(TemplateEmitter& out, const Dim& part, const Dim& offset, int step,
                 const std::function<void(const Dim&)>& body) const {
    const Dim& length = scan_.lines.length;
    const int tile = team_ * run_;
    const Dim each = out.from_host(ceil_div(length, parts_ * tile)) * tile;
    out.loop(part * each + offset, parts_ == 1 ? length : min(length, (part + 1) * each), length,
             step, body);
  }

  void total_part(TemplateEmitter& out, const Dim& line, const Dim& part) const {
    const Dim member = member_of(out, team_);
    const Register own = out.local(neutral(out));
    walk_part(out, part, member, team_, [&](const Dim& place) {
      out.assign(own, combine(out, out.read(own), load(out, line, place)));
    });
    const Register total = over_team(out, out.read(own));
    out.if_below(member, 1, [&] { totals_.store(out, part * scan_.lines.count + line, total); });
  }

  void scan_part(TemplateEmitter& out, const Dim& line, const Dim& part) const {
    const Dim& length = scan_.lines.length;
    const Dim member = member_of(out, team_);
    const Register carried = out.local(neutral(out));
    if (parts_ != 1) {
      out.loop(member, part, parts_ - 1, team_, [&](const Dim& earlier) {
        const Register total = totals_.load(out, earlier * scan_.lines.count + line).reg;
        out.assign(carried, combine(out, out.read(carried), total));
      });
      out.when(out.within(part - 1, parts_),
               [&] { out.assign(carried, over_team(out, out.read(carried))); });
    }
    walk_part(out, part, 0, team_ * run_, [&](const Dim& tile) {
      const auto with_place = [&](int i, const std::function<void(const Dim&)>& body) {
        const Dim place = tile + member * run_ + i;
        out.if_below(place, length, [&] { body(out.let(place, length)); });
      };
      std::vector<Register> terms;
      Register own;
      for (int i = 0; i < run_; ++i) {
        const Register term = out.local(neutral(out));
        with_place(i, [&](const Dim& place) { out.assign(term, load(out, line, place)); });
        terms.push_back(out.read(term));
        own = i == 0 ? terms[0] : combine(out, own, terms[i]);
      }
      const Prefix prefix = scan_team(out, own);
      const Register start = out.read(carried);
      Register before = team_ > 1 ? combine(out, start, prefix.before) : start;
      for (int i = 0; i < run_; ++i) {
        const Register after = combine(out, before, terms[i]);
        with_place(i, [&](const Dim& place) { scan_.store(out, line, place, before, after); });
        before = after;
      }
      out.assign(carried, team_ > 1 ? combine(out, start, prefix.all) : before);
    });
  }

  // Each step doubles how far back a thread's total reaches. Steps take turns with two halves of
  // the workgroup's memory, so that each needs only one barrier.
  Prefix scan_team(TemplateEmitter& out, Register total) const {
    if (team_ == 1) return {};
    const int cells = out.group_array(scan_.dtype, int64_t{2} * team_);
    int half = 0;
    const auto earlier = [&](int distance) {
      const Dim other = out.thread() - distance;
      return out.select(out.within(other, team_), out.load(cells, half + max(other, 0)),
                        neutral(out));
    };
    for (int reach = 1;; reach *= 2, half = team_ - half) {
      out.store(cells, half + out.thread(), total);
      out.barrier();
      if (reach == team_) break;
      total = combine(out, earlier(reach), total);
    }
    const Prefix prefix{earlier(1), out.load(cells, half + team_ - 1)};
    out.barrier();
    return prefix;
  }

  loops::Method& method_;
  const Frame& frame_;
  const Scan& scan_;
  int team_, run_;
  Dim parts_;
  Temporary totals_;
};

}  // namespace

void add_scan(loops::Method& method, const Frame& frame, const Scan& scan, int team) {
  Scanner(method, frame, scan, team).add_dispatches();
}

}  // namespace plait::codegen::gpu
