// A serial stage frees the dead slots, and gives each live block beyond the new count one of the
// gaps. A parallel stage then moves those blocks. Both cost what was deactivated: all the slots are
// searched only if the dead were too many to list.
#include "plait/lang/levels/addressing.h"

namespace plait::lang::levels {

void Addressing::compact(const Node& pointer) {
  const int table = array_of(*pointer.entries), owners = array_of(*pointer.owners);
  const int count = array_of(*pointer.count);
  const Integer last = last_slot(pointer);
  const Integer zero = pen_.constant(0), nobody = pen_.constant(0, pointer.owners->dtype);
  const Integer end = count_of(pointer) + 1;

  const Integer dead = pen_.load(count, {pen_.constant(kDead)});
  const int64_t room = pointer.count->block()[0] - kFirstDead;

  pen_.when(dead.at_least(1), [&] {
    // A slot that is listed may have been revived, and may then be listed again.
    const Integer is_listed = dead < room + 1, suspects = pen_.select(is_listed, dead, end - 1);
    const auto suspect = [&](Integer number) {
      return pen_.select(is_listed, pen_.load(count, {number + kFirstDead}), number + 1);
    };
    const int live = pen_.variable(end - 1);
    pen_.for_each({{zero, suspects}}, false, [&](const Integers& number) {
      const Integer slot = suspect(number[0]), owner = pen_.load(owners, {slot});
      const Integers place = entry_of(cell_of(pointer, owner));
      pen_.when(owner.at_least(1) & (pen_.load(table, place) < 0), [&] {
        pen_.store(table, place, zero);
        pen_.store(owners, {slot}, nobody);
        pen_.store(live, {}, pen_.load(live) - 1);
      });
    });
    const int gap = pen_.variable(zero), tried = pen_.variable(zero);
    const Integer beyond = pen_.load(live) + 1;
    pen_.for_each({{beyond, end}}, false, [&](const Integers& slot) {
      const Integer owner = pen_.load(owners, slot);
      pen_.when(!owner.equals(0), [&] {
        pen_.repeat([&] {
          const Integer number = pen_.load(tried), found = suspect(number);
          pen_.store(tried, {}, number + 1);
          pen_.store(gap, {}, found);
          const Integer is_gap = (found < beyond) & pen_.load(owners, {found}).equals(0);
          pen_.leave_if(is_gap | !(number < suspects));
        });
        const Integer target = pen_.load(gap);
        pen_.store(owners, {target}, owner);
        pen_.store(table, entry_of(cell_of(pointer, owner)), target);
        // Until the next stage, a block that is to move says where.
        pen_.store(owners, slot, -target.as(nobody.dtype()));
      });
    });
    pen_.store(count, {pen_.constant(kInUse)}, pen_.load(live));
    pen_.for_each({{pen_.constant(kDead), dead.clamped(0, room) + kFirstDead}}, false,
                  [&](const Integers& entry) { pen_.store(count, entry, zero); });
  });

  const Integer first = count_of(pointer) + 1;
  pen_.for_each({{first, end}}, true, [&](const Integers& slot) {
    const Integer target = as_slot(-pen_.load(owners, slot), last).as(DType::kInt32);
    pen_.when(target.at_least(1), [&] { move(pointer, slot[0], target); });
    pen_.store(owners, slot, nobody);
    pen_.when(slot[0].equals(first), [&] {
      const Site::Field row{DType::kInt64};
      pen_.say(Opcode::kPrint, pen_.add_site({Site::Kind::kRelease, "", "", {row, row, row}}),
               {first.as(DType::kInt64), end.as(DType::kInt64), (last + 1).as(DType::kInt64)});
    });
  });
}

void Addressing::move(const Node& pointer, Integer from, Integer to) {
  const Integers corner(pointer.rank(), pen_.constant(0));
  sweep(pointer, corner, from, [&](const Store& store, const Integers& at) {
    const int pool = array_of(store);
    const Integer entry = pen_.load(pool, with_slot(from, at));
    const auto carry = [&] {
      pen_.store(pool, with_slot(to, at), entry);
      pen_.store(pool, with_slot(from, at), pen_.constant(0, store.dtype));
    };
    const bool spares_pages = store.kind == Store::Kind::kTable && is_vast(store.block());
    spares_pages ? pen_.when(!entry.equals(0), carry) : carry();
  });
}

}  // namespace plait::lang::levels
