#pragma once

#include <mutex>
#include <vector>

#include "roce/port/ethdev.h"
#include "roce/port/settings.h"

namespace rdmapmd::roce {

// The VLAN and multicast filters of a port. Any thread may change them.
//
// The port is asked for all multicast frames. An untrusted VF accepts that request and ignores it, so the
// port also gets the list of the addresses that are needed.
class RxFilters : NonMovable {
 public:
  RxFilters(const Ethdev& ethdev, const Settings& settings, bool filters_vlans);
  ~RxFilters();

  // Call this after each start of the port.
  Result<> program();
  Result<> join(const wire::Mac& group);
  void leave(const wire::Mac& group);

 private:
  void add(const wire::Mac& group);
  void remove(const wire::Mac& group);
  int write_list();

  const Ethdev& ethdev_;
  const uint16_t vlan_;  // 0 if no VLAN is to be added
  bool takes_all_multicast_ = false;
  std::mutex mutex_;
  std::vector<wire::Mac> groups_;
  std::vector<uint32_t> members_;  // the reference count of each entry of `groups_`
};

}  // namespace rdmapmd::roce
