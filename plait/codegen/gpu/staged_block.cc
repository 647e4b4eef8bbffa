#include "plait/codegen/gpu/staged_block.h"

#include <utility>

namespace plait::codegen::gpu {

int longest_run_of(DType dtype) { return dtype.bytes() < 4 ? 2 * Spread::kRun : Spread::kRun; }

Registers GroupBlock::read(TemplateEmitter& out, const Spread& spread, const Dim& thread,
                           const Dim& step, const Dim& term) const {
  Registers own(spread.each);
  const Dim first = layout.at(step, thread * spread.run(), term);
  for (int i = 0; i < spread.each; ++i)
    own[i] = out.load(buffer, first + layout.at(0, spread.at(0, 0, i), 0));
  return own;
}

Stager::Stager(TemplateEmitter& out, Lines source, const GroupBlock& block, const Dim& tile)
    : out_(out), source_(std::move(source)), block_(block) {
  const BlockLayout& layout = block.layout;
  const bool along_terms = source_.along_terms;
  const Dim extent = (along_terms ? source_.terms : source_.lines).back();
  const int side = along_terms ? layout.terms : layout.lines, count = layout.lines * layout.terms;
  int& run = along_terms ? term_run_ : line_run_;
  run = std::clamp(count / out.threads(), 1, std::min(source_.longest_run, side));
  while (extent % run != 0) run /= 2;
  runs_ = count / run;

  const int across = side / run;
  const Dim line_runs = source_.lines.numel() / line_run_;
  for (int first = 0; first < runs_; first += out.threads()) {
    Slot& slot = slots_.emplace_back(first + out.thread());
    slot.line = along_terms ? slot.number / across : slot.number % across;
    slot.term = along_terms ? slot.number % across : slot.number / across;
    const Slot& front = slots_.front();
    const Dim nearest = min(tile * (layout.lines / line_run_) + slot.line, line_runs - 1);
    slot.lines = first > 0 && slot.line == front.line
                     ? front.lines
                     : out.run_at(nearest, line_run_, source_.lines);
    for (int i = 0; i < run; ++i) slot.held.push_back(out.local(out.zero()));
  }
}

void Stager::fetch(const Dim& step) {
  const Dim term_runs = source_.terms.numel() / term_run_;
  const auto load = [&](const Slot& slot, const std::vector<Index>& terms) {
    out_.hook([&](Hook& hook) {
      const loops::Register exists =
          source_.exists ? source_.exists(hook, slot.lines[0], terms[0]) : loops::Register();
      assign_where(hook, exists, slot.held, [&](int i) {
        return source_.element(hook, slot.lines[i % line_run_], terms[i % term_run_]);
      });
    });
  };
  // Slots with the same terms share their test, so that their loads are in flight together.
  for (auto slot = slots_.begin(); slot != slots_.end();) {
    const auto end =
        std::find_if(slot, slots_.end(), [&](const Slot& next) { return next.term != slot->term; });
    const std::span<const Slot> alike(std::exchange(slot, end), end);
    const Dim number = step * (block_.layout.terms / term_run_) + alike[0].term;
    const loops::Register zero = out_.zero();
    for (const Slot& one : alike) {
      for (const loops::Register held : one.held) out_.assign(held, zero);
    }
    out_.if_below(alike[0].number, runs_, [&] {
      out_.if_below(number, term_runs, [&] {
        const std::vector<Index> terms = out_.run_at(number, term_run_, source_.terms);
        for (const Slot& one : alike) load(one, terms);
      });
    });
  }
}

void Stager::stash(const Dim& step) {
  const BlockLayout& layout = block_.layout;
  for (const Slot& slot : slots_) {
    out_.if_below(slot.number, runs_, [&] {
      const Dim first = layout.at(step, slot.line * line_run_, slot.term * term_run_);
      for (int i = 0; std::cmp_less(i, slot.held.size()); ++i) {
        out_.store(block_.buffer, first + layout.at(0, i % line_run_, i % term_run_),
                   out_.cast(out_.read(slot.held[i]), layout.dtype));
      }
    });
  }
}

void stage_steps(TemplateEmitter& out, const std::vector<Stager*>& stagers, const Interval& steps,
                 const Dim& extent, bool doubled, const std::function<void(const Dim&)>& multiply) {
  const auto fetch = [&](const Dim& step) {
    out.if_below(step, steps.end, [&] {
      const Dim own = out.let(step, extent);
      for (Stager* stager : stagers) stager->fetch(own);
    });
  };
  fetch(steps.begin);
  out.loop(steps.begin, steps.end, extent, 1, [&](const Dim& step) {
    for (Stager* stager : stagers) stager->stash(step);
    out.barrier();
    fetch(step + 1);
    multiply(step);
    if (!doubled) out.barrier();
  });
  if (doubled) out.barrier();
}

}  // namespace plait::codegen::gpu
