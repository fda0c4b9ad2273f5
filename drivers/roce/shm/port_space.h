#pragma once

#include "common/service_table.h"
#include "roce/shm/directory.h"

namespace rdmapmd::roce {

// One slot's CM bindings, in a port space that all of the device's processes share.
//
// Another process may be stopped, so it cannot be asked anything except whether it holds a name in the
// Directory. A slot holds two names for each binding: the exact binding, and a summary without its address. A
// lookup probes the names of the few bindings that could match.
class SharedPortSpace final : public cm::PortSpace, NonMovable {
 public:
  SharedPortSpace(const Directory& directory, uint32_t slot) : directory_(directory), slot_(slot) {}

  // Throws Failure.
  Result<cm::Claim> claim(const cm::Binding& binding, const cm::Binding* old) override;
  // Returns the slot whose binding takes a REQ or SIDR_REQ. `exists` returns false for a slot that is known
  // to be empty, which saves a system call. Throws Failure.
  std::optional<uint32_t> slot_for(const cm::Recipient& recipient,
                                   const std::function<bool(uint32_t)>& exists);

 private:
  struct Name {
    FileDescriptor socket;
    uint32_t users = 0;
  };

  Result<> check_other_slots(const cm::Binding& binding, const Directory::Probe& probe) const;
  cm::Claim hold(const std::string& name);

  const Directory& directory_;
  const uint32_t slot_;
  uint32_t last_found_ = slot_;
  ServiceTable own_;
  std::map<std::string, Name> names_;
};

}  // namespace rdmapmd::roce
