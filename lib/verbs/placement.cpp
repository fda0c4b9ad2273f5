#include "verbs/placement.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <span>

#include "verbs/adapter.h"
#include "verbs/environment.h"

namespace rdmapmd::verbs {
namespace {

// The groups whose completion events this thread has taken.
[[gnu::tls_model("initial-exec")]] thread_local GroupSet awaited_groups = 0;

size_t service_of(ibv_qp_type type) { return type == IBV_QPT_UD ? 1 : 0; }

// The limit on one thread's groups. The whole process may have twice as many.
size_t max_groups_of_thread() {
  static const size_t limit = std::clamp<size_t>(std::thread::hardware_concurrency(), 4, kMaxGroups / 2);
  return limit;
}

// A group needs descriptors for itself and for each peer. The lowest free one tells how many are in use.
bool has_descriptors_to_spare(int open_fd) {
  constexpr rlim_t kReserve = 64;
  rlimit limit{};
  const int lowest_free = fcntl(open_fd, F_DUPFD_CLOEXEC, 0);
  if (lowest_free < 0) return false;
  close(lowest_free);
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
         static_cast<rlim_t>(lowest_free) + kReserve < limit.rlim_cur / 2;
}

// On shared memory QP numbers are unique, so the address does not matter.
bool leads_to_this_device(rdmapmd_device* device, const ibv_ah_attr& route) {
  if (device_kind() == DeviceKind::shm) return true;
  if (ibv_port_attr port{}; route.is_global == 0)
    return api.query_port(device, route.port_num, &port) == 0 && port.lid == route.dlid;
  ibv_gid_entry own{};
  return api.query_gid(device, route.port_num, route.grh.sgid_index, &own) == 0 &&
         std::ranges::equal(own.gid.raw, route.grh.dgid.raw);
}

}  // namespace

// A thread's groups are limited, since it may poll them all itself. In two cases it probably does, and its
// queues share a group:
// - Middleware such as UCX gives each thread one set of queues for UD and one for RC. If those share a group,
//   each single-threaded process of a job takes only one of the device's slots for poll groups.
// - An event loop such as Valkey's has a CQ and a channel for each connection. If those share a group, one
//   wake-up serves them all.
Group& Placement::choose(const ibv_td* td, ibv_qp_type type, bool has_channel) {
  const void* creator = td != nullptr ? td : this_thread();
  const auto loads = std::span(loads_).first(adapter_.group_count());
  const auto is_own = [creator](const Load& load) { return load.queues != 0 && load.creator == creator; };
  const auto own_groups = static_cast<size_t>(std::ranges::count_if(loads, is_own));
  const auto group_of = [this](const Load& load) -> Group& {
    return adapter_.group(static_cast<size_t>(&load - loads_.data()));
  };

  const auto companion = std::ranges::find_if(loads, [&](const Load& load) {
    return is_own(load) && (td != nullptr || !load.has_qps[service_of(type)] ||
                            (has_channel && (awaited_groups & group_of(load).bit) != 0));
  });
  Load* chosen = companion != loads.end() ? &*companion : nullptr;
  if (chosen == nullptr && (own_groups == 0 || own_groups < max_groups_of_thread())) {
    chosen = find_unused_group();
    if (chosen != nullptr) {
      *chosen = {creator, td != nullptr};
      awaited_groups &= ~group_of(*chosen).bit;
    }
  }
  if (chosen == nullptr)
    chosen = &*std::ranges::min_element(loads, {}, [&](const Load& load) {
      return std::tuple(!is_own(load), load.of_thread_domain, load.queues);
    });
  chosen->has_qps[service_of(type)] = true;
  return group_of(*chosen);
}

void Placement::note_completion_event(const Group& group) { awaited_groups |= group.bit; }

// Adds a group if necessary, and returns null if there should be no more. Many more groups than CPUs gain
// little. On iWARP a QP must be in the group of its CM endpoint, which is the lead.
Placement::Load* Placement::find_unused_group() {
  const size_t count = adapter_.group_count();
  for (Load& load : std::span(loads_).first(count))
    if (load.queues == 0) return &load;
  rdmapmd_device_info info{.size = sizeof info};
  api.query_device(adapter_.device, &info);
  const bool affordable = info.transport != IBV_TRANSPORT_IWARP && count < info.max_groups &&
                          count < 2 * max_groups_of_thread() &&
                          has_descriptors_to_spare(adapter_.progress_thread.wake_fd().number());
  return affordable && adapter_.add_group() ? &loads_[count] : nullptr;
}

void Placement::remove_queue(Group& group) {
  if (--loads_[group.index].queues != 0) return;
  group.peers = 0;
  for (size_t i = 0; i < adapter_.group_count(); ++i) adapter_.group(i).peers &= ~group.bit;
}

void Placement::add_qp(Group& group, uint32_t number, ibv_qp_type type) {
  loads_[group.index].has_qps[service_of(type)] = true;
  const std::scoped_lock lock(qps_mutex_);
  group_of_qp_[number] = &group;
}

void Placement::remove_qp(uint32_t number) {
  const std::scoped_lock lock(qps_mutex_);
  group_of_qp_.erase(number);
}

void Placement::note_connection(Group& group, const ibv_qp_attr& attr) {
  const std::scoped_lock lock(qps_mutex_);
  const auto found = group_of_qp_.find(attr.dest_qp_num);
  if (found == group_of_qp_.end() || found->second == &group ||
      !leads_to_this_device(adapter_.device, attr.ah_attr))
    return;
  group.peers |= found->second->bit;
  found->second->peers |= group.bit;
}

}  // namespace rdmapmd::verbs
