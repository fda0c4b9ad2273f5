#include "roce/shm/port_space.h"

namespace rdmapmd::roce {

// Each group publishes its binding before it checks for conflicts, so two that race cannot both succeed. A
// group that sees a conflict withdraws its binding and checks again, so they cannot both fail.
Result<cm::Claim> SharedPortSpace::claim(const cm::Binding& binding, const cm::Binding* old) {
  auto own = own_.claim(binding, old, slot_);
  RDMAPMD_TRY(own);
  for (;;) {
    cm::Claim published = publish(binding);
    if (!binding.needs_check(old) || check_other_slots(binding))
      return std::make_shared<std::pair<cm::Claim, cm::Claim>>(std::move(*own), std::move(published));
    published.reset();
    RDMAPMD_TRY(check_other_slots(binding));
  }
}

Result<> SharedPortSpace::check_other_slots(const cm::Binding& binding) {
  Result<> result;
  table.search(
      binding.service,
      [&](const BindingTable::Entry& other) {
        return other.slot != slot_ && !binding.check_conflict(other.binding);
      },
      [&](const BindingTable::Entry& other) {
        result = binding.check_conflict(other.binding);
        return true;
      });
  return result;
}

cm::Claim SharedPortSpace::publish(const cm::Binding& binding) {
  auto found = published_.find(binding);
  if (found == published_.end()) found = published_.emplace(binding, Published{table.add(binding)}).first;
  ++found->second.users;
  return {this, [this, found](const void*) {
            if (--found->second.users == 0) published_.erase(found);
          }};
}

std::optional<uint32_t> SharedPortSpace::slot_for(const cm::Recipient& recipient) {
  std::optional<BindingTable::Entry> best;
  table.search(
      recipient.service,
      [&](const BindingTable::Entry& each) {
        return each.binding.matches(recipient.ip, recipient.scope) &&
               (!best || each.binding.use > best->binding.use);
      },
      [&](const BindingTable::Entry& each) {
        best = each;
        return each.binding.use == cm::Binding::Use::listening;
      });
  return best ? std::optional(best->slot) : std::nullopt;
}

}  // namespace rdmapmd::roce
