// A serial stage frees the dead slots, and gives each live block beyond the new count one of the
// gaps. A parallel stage then moves those blocks, which are no more than were deactivated.
#include "plait/lang/levels/addressing.h"

namespace plait::lang::levels {

void Addressing::compact(const Node& pointer) {
  const int table = array_of(*pointer.entries), owners = array_of(*pointer.owners);
  const int count = array_of(*pointer.count);
  const int64_t capacity = capacity_of(pointer);
  const Integer zero = pen_.constant(0), nobody = pen_.constant(0, DType::kInt64);
  const Integer end = count_of(pointer) + 1;

  pen_.when(pen_.load(count, {pen_.constant(kHasDead)}).at_least(1), [&] {
    const int live = pen_.variable(zero);
    pen_.for_each({{pen_.constant(1), end}}, false, [&](const Integers& slot) {
      const Integers place = entry_of(cell_of(pointer, pen_.load(owners, slot)));
      const Integer is_dead = pen_.load(table, place) < 0;
      pen_.when(is_dead, [&] {
        pen_.store(table, place, zero);
        pen_.store(owners, slot, nobody);
      });
      pen_.store(live, {}, pen_.load(live) + (!is_dead).as(DType::kInt32));
    });
    const int gap = pen_.variable(zero);
    pen_.for_each({{pen_.load(live) + 1, end}}, false, [&](const Integers& slot) {
      const Integer owner = pen_.load(owners, slot);
      pen_.when(!owner.equals(0), [&] {
        pen_.repeat([&] {
          pen_.store(gap, {}, pen_.load(gap) + 1);
          pen_.leave_if(pen_.load(owners, {pen_.load(gap)}).equals(0));
        });
        const Integer target = pen_.load(gap);
        pen_.store(owners, {target}, owner);
        pen_.store(table, entry_of(cell_of(pointer, owner)), target);
        // Until the next stage, a block that is to move says where.
        pen_.store(owners, slot, -target.as(DType::kInt64));
      });
    });
    pen_.store(count, {pen_.constant(kInUse)}, pen_.load(live));
    pen_.store(count, {pen_.constant(kHasDead)}, zero);
  });

  const Integer first = count_of(pointer) + 1;
  pen_.for_each({{first, end}}, true, [&](const Integers& slot) {
    const Integer target = (-pen_.load(owners, slot)).clamped(0, capacity).as(DType::kInt32);
    pen_.when(target.at_least(1), [&] {
      for (const Store& store : pointer.tree->stores) {
        if (store.pointer() != &pointer || store.kind == Store::Kind::kOwners ||
            store.kind == Store::Kind::kVisits) {
          continue;
        }
        const int pool = array_of(store);
        pen_.for_each(pen_.turns_of(store.block()), true, [&](const Integers& at) {
          pen_.store(pool, with_slot(target, at), pen_.load(pool, with_slot(slot[0], at)));
          pen_.store(pool, with_slot(slot[0], at), pen_.constant(0, store.dtype));
        });
      }
    });
    pen_.store(owners, slot, nobody);
    pen_.when(slot[0].equals(first), [&] {
      const Site::Field row{DType::kInt64};
      pen_.say(Opcode::kPrint, pen_.add_site({Site::Kind::kRelease, "", "", {row, row, row}}),
               {first.as(DType::kInt64), end.as(DType::kInt64), nobody.like(capacity + 1)});
    });
  });
}

}  // namespace plait::lang::levels
