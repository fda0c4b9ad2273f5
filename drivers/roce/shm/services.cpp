#include "roce/shm/services.h"

#include <fmt/ranges.h>

#include "rdmapmd_config.h"

namespace rdmapmd::roce {
namespace {

using cm::Binding;

// A wildcard conflicts with addresses that it cannot guess. So a binding to one address also holds the name
// of a binding to this one, which stands for them all and which no device has.
wire::Address some_address(bool v4) { return v4 ? wire::Address::of(UINT32_MAX) : wire::Address{{0xff}}; }

std::string port_name(uint64_t service) { return fmt::format("cm/{:x}", service); }

// A socket's name has room for no more than this, so a scope goes where a link-local address has zeros.
std::string binding_name(const Binding& binding) {
  wire::Address ip = binding.ip;
  if (binding.scope != 0) view<Be32>(&ip.bytes[4]) = binding.scope;
  return fmt::format("{}/{}{:02x}", port_name(binding.service),
                     2 * fmt::underlying(binding.use) + (binding.af_only ? 1 : 0), fmt::join(ip.bytes, ""));
}

// All the bindings that can conflict with one to `ip`, or take a request for it. Listeners come first.
std::vector<Binding> bindings_near(uint64_t service, const wire::Address& ip, uint32_t scope) {
  using enum Binding::Use;
  std::vector<Binding> all;
  for (const Binding::Use use : {listening, exclusive, reusable}) {
    for (const bool af_only : {true, false}) {
      if (!cm::is_wildcard(ip)) all.push_back({service, ip, scope, af_only, use});
      for (const bool v4 : {true, false})
        for (const wire::Address& other : {cm::wildcard(v4), some_address(v4)})
          all.push_back({service, other, 0, af_only, use});
    }
  }
  return all;
}

}  // namespace

// There is no lock, since its holder could be stopped. Each process takes its names before it looks for
// rivals, so two that race cannot both win. Each then gives its names up and looks again, so they cannot both
// lose.
Result<cm::Claim> Services::claim(const Binding& binding, const Binding* old) {
  const Directory::Probe probe(directory_);
  const Binding summary{binding.service, some_address(binding.ip.is_ipv4()), 0, binding.af_only, binding.use};
  auto own = own_.claim(binding, old, slot_);
  RDMAPMD_TRY(own);
  for (;;) {
    std::array<cm::Claim, 4> held{*own, hold(port_name(binding.service)), hold(binding_name(binding)),
                                  binding.ip.is_any() ? nullptr : hold(binding_name(summary))};
    if (!binding.needs_check(old) || check_other_slots(binding, probe))
      return std::make_shared<decltype(held)>(std::move(held));
    held = {};
    RDMAPMD_TRY(check_other_slots(binding, probe));
  }
}

Result<> Services::check_other_slots(const Binding& binding, const Directory::Probe& probe) const {
  const std::string port = port_name(binding.service);
  for (uint32_t slot = 0; slot < config::kMaxGroups; ++slot) {
    if (slot == slot_ || !probe.is_held(port, slot)) continue;
    for (const Binding& rival : bindings_near(binding.service, binding.ip, binding.scope))
      if (Result<> result = binding.check_beside(rival); !result && probe.is_held(binding_name(rival), slot))
        return result;
  }
  return {};
}

cm::Claim Services::hold(const std::string& name) {
  auto entry = names_.find(name);
  if (entry == names_.end()) entry = names_.emplace(name, Name{value_of(directory_.hold(name, slot_))}).first;
  ++entry->second.users;
  return {this, [this, entry](const void*) {
            if (--entry->second.users == 0) names_.erase(entry);
          }};
}

// The last answer is tried first, since a search takes a system call for each slot.
std::optional<uint32_t> Services::slot_for(const cm::Recipient& recipient,
                                           const std::function<bool(uint32_t)>& exists) {
  const Directory::Probe probe(directory_);
  std::vector<Binding> takers = bindings_near(recipient.service, recipient.ip, recipient.scope);
  std::erase_if(takers, [&](const Binding& each) { return !each.matches(recipient.ip, recipient.scope); });
  for (const Binding& taker : takers)
    if (taker.use == Binding::Use::listening && probe.is_held(binding_name(taker), last_found_))
      return last_found_;

  const std::string port = port_name(recipient.service);
  std::vector<uint32_t> users;
  for (uint32_t slot = 0; slot < config::kMaxGroups; ++slot)
    if (exists(slot) && probe.is_held(port, slot)) users.push_back(slot);
  for (const Binding& taker : takers)
    for (const uint32_t slot : users)
      if (probe.is_held(binding_name(taker), slot)) return last_found_ = slot;
  return std::nullopt;
}

}  // namespace rdmapmd::roce
