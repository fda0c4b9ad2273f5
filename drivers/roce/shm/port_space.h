#pragma once

#include "common/service_table.h"
#include "roce/shm/directory.h"

namespace rdmapmd::roce {

// One slot's bindings of connection management, among those of all the processes behind its device.
//
// Another process may be stopped, so all that it can be asked is whether it holds a name. A slot holds two
// names for each binding: one spells it out, and one sums it up. A question is answered by trying the
// names of the few bindings that would matter.
class SharedPortSpace : NonMovable {
 public:
  SharedPortSpace(const Directory& directory, uint32_t slot) : directory_(directory), slot_(slot) {}

  // As cm::LocalPort::Enter. Throws Failure.
  Result<cm::Claim> claim(const cm::Binding& binding, const cm::Binding* old);
  // The slot that takes a request. `exists` spares the system call for a slot that is known to be empty.
  // Throws Failure.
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
