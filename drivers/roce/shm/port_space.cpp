#include "roce/shm/port_space.h"

#include <fmt/ranges.h>

#include "rdmapmd_config.h"

namespace rdmapmd::roce {
namespace {

using cm::Binding;

// Each slot with any binding holds this name, so that a search can skip the others quickly.
constexpr const char* kHasBindings = "cm";

// A wildcard conflicts with bindings whose addresses it cannot enumerate. So each binding also holds the name
// of its summary, which keeps only what decides such a conflict, and has an address that no device has.
Binding summary_of(const Binding& binding) {
  using enum Binding::Use;
  const wire::Address ip =
      binding.af_only && binding.ip.is_ipv4() ? wire::Address::of(UINT32_MAX) : wire::Address{{0xff}};
  return {binding.service, ip, 0, binding.af_only, binding.use == reusable ? reusable : exclusive};
}

std::vector<Binding> all_summaries(uint64_t service) {
  using enum Binding::Use;
  std::vector<Binding> all;
  for (const Binding::Use use : {exclusive, reusable})
    for (const auto& [v4, af_only] : {std::pair{true, true}, {false, true}, {false, false}})
      all.push_back(summary_of({service, cm::wildcard(v4), 0, af_only, use}));
  return all;
}

// A socket's name has no room for another field, so the scope replaces zero bytes of the link-local address.
std::string binding_name(const Binding& binding) {
  wire::Address ip = binding.ip;
  if (binding.scope != 0) view<Be32>(&ip.bytes[4]) = binding.scope;
  return fmt::format("cm/{:x}/{}{:02x}", binding.service,
                     2 * fmt::underlying(binding.use) + (binding.af_only ? 1 : 0), fmt::join(ip.bytes, ""));
}

// Returns every binding that could take a request for `ip`, or conflict with a binding to it unless it is a
// wildcard. Listeners come first.
std::vector<Binding> bindings_covering(uint64_t service, const wire::Address& ip, uint32_t scope) {
  using enum Binding::Use;
  std::vector<Binding> all;
  for (const Binding::Use use : {listening, exclusive, reusable}) {
    for (const bool af_only : {true, false}) {
      if (!cm::is_wildcard(ip)) all.push_back({service, ip, scope, af_only, use});
      for (const bool v4 : {true, false}) all.push_back({service, cm::wildcard(v4), 0, af_only, use});
    }
  }
  return all;
}

bool uses_port(const Directory::Probe& probe, uint64_t service, uint32_t slot) {
  return probe.is_held(kHasBindings, slot) &&
         std::ranges::any_of(all_summaries(service), [&](const Binding& summary) {
           return probe.is_held(binding_name(summary), slot);
         });
}

}  // namespace

// There is no lock, because its holder could be stopped. Each process takes its names before it checks for
// conflicts, so two that race cannot both win. A loser releases its names and checks again, so both cannot
// lose.
Result<cm::Claim> SharedPortSpace::claim(const Binding& binding, const Binding* old) {
  const Directory::Probe probe(directory_);
  auto own = own_.claim(binding, old, slot_);
  RDMAPMD_TRY(own);
  for (;;) {
    std::array<cm::Claim, 4> held{*own, hold(kHasBindings), hold(binding_name(summary_of(binding))),
                                  hold(binding_name(binding))};
    if (!binding.needs_check(old) || check_other_slots(binding, probe))
      return std::make_shared<decltype(held)>(std::move(held));
    held = {};
    RDMAPMD_TRY(check_other_slots(binding, probe));
  }
}

Result<> SharedPortSpace::check_other_slots(const Binding& binding, const Directory::Probe& probe) const {
  const std::vector<Binding> candidates = binding.ip.is_any()
                                              ? all_summaries(binding.service)
                                              : bindings_covering(binding.service, binding.ip, binding.scope);
  for (uint32_t slot = 0; slot < config::kMaxGroups; ++slot) {
    if (slot == slot_ || !uses_port(probe, binding.service, slot)) continue;
    for (const Binding& candidate : candidates)
      if (Result<> result = binding.check_conflict(candidate);
          !result && probe.is_held(binding_name(candidate), slot))
        return result;
  }
  return {};
}

cm::Claim SharedPortSpace::hold(const std::string& name) {
  auto entry = names_.find(name);
  if (entry == names_.end()) entry = names_.emplace(name, Name{value_of(directory_.hold(name, slot_))}).first;
  ++entry->second.users;
  return {this, [this, entry](const void*) {
            if (--entry->second.users == 0) names_.erase(entry);
          }};
}

// The last slot found is tried first, because a search costs a system call for each slot.
std::optional<uint32_t> SharedPortSpace::slot_for(const cm::Recipient& recipient,
                                                  const std::function<bool(uint32_t)>& exists) {
  const Directory::Probe probe(directory_);
  std::vector<Binding> matching = bindings_covering(recipient.service, recipient.ip, recipient.scope);
  std::erase_if(matching, [&](const Binding& each) { return !each.matches(recipient.ip, recipient.scope); });
  for (const Binding& binding : matching)
    if (binding.use == Binding::Use::listening && probe.is_held(binding_name(binding), last_found_))
      return last_found_;

  std::vector<uint32_t> users;
  for (uint32_t slot = 0; slot < config::kMaxGroups; ++slot)
    if (exists(slot) && uses_port(probe, recipient.service, slot)) users.push_back(slot);
  for (const Binding& binding : matching)
    for (const uint32_t slot : users)
      if (probe.is_held(binding_name(binding), slot)) return last_found_ = slot;
  return std::nullopt;
}

}  // namespace rdmapmd::roce
