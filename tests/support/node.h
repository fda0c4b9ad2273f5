#pragma once

#include <fcntl.h>

#include <deque>
#include <functional>
#include <map>
#include <string>

#include "support/buffer.h"
#include "support/non_movable.h"

namespace rdmapmd::test {

inline constexpr uint32_t kQkey = RDMA_UDP_QKEY;

// An open device with a group, a PD and a CQ. It destroys what it makes, and that must succeed.
class Node : NonMovable {
 public:
  explicit Node(const std::string& devargs);
  ~Node();

  rdmapmd_group* make_group();
  rdmapmd_pd* make_pd();
  rdmapmd_cq* make_cq(uint32_t entries, rdmapmd_group* owner = nullptr);
  Buffer& make_buffer(size_t size, unsigned access = kAllAccess, rdmapmd_pd* owner = nullptr);

  // Each pair: options with this node's defaults, and the call that takes them. Null if it is refused.
  [[nodiscard]] rdmapmd_srq_init srq_init(uint32_t max_wr, uint32_t max_sge = 1) const;
  rdmapmd_srq* try_make(rdmapmd_srq_init& init, rdmapmd_group* owner = nullptr);
  [[nodiscard]] rdmapmd_qp_init qp_init(rdmapmd_srq* srq = nullptr, ibv_qp_type type = IBV_QPT_RC) const;
  rdmapmd_qp* try_make(rdmapmd_qp_init& init, rdmapmd_group* owner = nullptr);

  // Null if it is refused, as for the next.
  rdmapmd_xrcd* try_xrcd(int fd = -1, int flags = O_CREAT) {
    return own(rdmapmd_open_xrcd(device, fd, flags), rdmapmd_close_xrcd);
  }
  rdmapmd_qp* try_open(rdmapmd_xrcd* xrcd, uint32_t number, rdmapmd_group* owner = nullptr);
  rdmapmd_qp* make_target(rdmapmd_xrcd* xrcd, rdmapmd_group* owner = nullptr);
  rdmapmd_qp* make_initiator() { return make_qp(qp_init(nullptr, IBV_QPT_XRC_SEND)); }
  [[nodiscard]] rdmapmd_srq_init xrc_srq_init(rdmapmd_xrcd* xrcd, rdmapmd_cq* own_cq,
                                              uint32_t max_wr = 64) const;
  rdmapmd_srq* make_xrc_srq(rdmapmd_srq_init init, rdmapmd_group* owner = nullptr) {
    return check(try_make(init, owner));
  }

  rdmapmd_srq* make_srq(uint32_t max_wr, uint32_t max_sge = 1);
  rdmapmd_qp* make_qp(rdmapmd_srq* srq = nullptr) { return make_qp(qp_init(srq)); }
  rdmapmd_qp* make_qp(rdmapmd_qp_init init) { return check(try_make(init)); }

  // A UD QP in RTS.
  rdmapmd_qp* make_datagram_qp(rdmapmd_qp_init init, rdmapmd_group* owner = nullptr);
  rdmapmd_qp* make_datagram_qp(rdmapmd_srq* srq = nullptr) { return make_datagram_qp(qp_init(srq)); }
  ibv_ah* make_ah(const ibv_gid& to, uint8_t gid_index = 0);
  ibv_ah* make_ah(const ibv_ah_attr& address) {
    return check(own(rdmapmd_create_ah(pd, &address), rdmapmd_destroy_ah));
  }
  ibv_mw* make_window(ibv_mw_type type) { return check(own(rdmapmd_alloc_mw(pd, type), rdmapmd_dealloc_mw)); }
  rdmapmd_cm* make_cm(rdma_port_space space = RDMA_PS_TCP, rdmapmd_group* owner = nullptr);
  // Those of a group. The node owns the endpoints of requests.
  std::vector<rdmapmd_cm_event> cm_events(rdmapmd_group* owner = nullptr);

  // Destroys something that this node made, ahead of time. Returns the call's status.
  int destroy(const void* handle);

  // All that has been made since there were so many objects. None may be a group.
  [[nodiscard]] size_t objects() const { return owned_.size(); }
  void destroy_since(size_t objects);
  // For something that a call has consumed.
  void disown(const void* handle) {
    std::erase_if(owned_, [handle](const Owned& each) { return each.handle == handle; });
  }

  void progress();
  // As after a sleep, the next poll looks at all that a busy one leaves to a timer.
  void wake();
  [[nodiscard]] Events events(rdmapmd_group* owner = nullptr) const;
  [[nodiscard]] uint64_t xstat(std::string_view name) const;
  [[nodiscard]] ibv_gid gid(uint32_t index = 0) const;
  [[nodiscard]] const ibv_device_attr& limits() const { return info.attr; }

  [[nodiscard]] ibv_port_attr port() const;
  [[nodiscard]] bool is_infiniband() const { return port().link_layer == IBV_LINK_LAYER_INFINIBAND; }
  // A group that the link can carry.
  [[nodiscard]] ibv_gid multicast_gid() const {
    return gid_of(is_infiniband() ? "ff12::102:3" : "239.1.2.3");
  }
  [[nodiscard]] bool is_iwarp() const { return info.transport == IBV_TRANSPORT_IWARP; }
  [[nodiscard]] bool can_post(uint64_t operation) const { return (info.send_ops & operation) != 0; }

  std::map<const void*, rdmapmd_group*> groups_of_qps;
  // An endpoint in here goes with its QP.
  std::map<const void*, rdmapmd_cm*> endpoints_of_qps;
  rdmapmd_device* device = nullptr;
  rdmapmd_group* group = nullptr;
  rdmapmd_pd* pd = nullptr;
  rdmapmd_cq* cq = nullptr;
  rdmapmd_device_info info{.size = sizeof info};

 private:
  struct Owned {
    const void* handle;
    std::function<int()> destroy;
  };

  template <class T>
  T* own(T* handle, int (*destroy_it)(T*)) {
    if (handle != nullptr) owned_.push_back({handle, [=] { return destroy_it(handle); }});
    return handle;
  }

  std::vector<Owned> owned_;
  std::vector<rdmapmd_group*> groups_;
  std::deque<Buffer> buffers_;
};

}  // namespace rdmapmd::test
