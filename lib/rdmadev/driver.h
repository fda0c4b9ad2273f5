// The driver interface. A driver derives from each class, here and in endpoint.h. The C API checks arguments
// against the device's limits and the rules of verbs before it calls one, and these base classes keep the
// counts and events. Control operations may throw std::bad_alloc or Failure, and must then have changed
// nothing.
#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "rdmadev/events.h"
#include "rdmadev/mailbox.h"
#include "rdmadev/service.h"
#include "rdmadev/use_count.h"
#include "rdmapmd.h"
#include "support/file.h"
#include "support/storage.h"

// The C API's handles.
struct rdmapmd_device {};
struct rdmapmd_group {};
struct rdmapmd_pd {};
struct rdmapmd_xrcd {};
struct rdmapmd_cq {};
struct rdmapmd_srq {};
struct rdmapmd_qp {};
struct rdmapmd_cm {};

namespace rdmapmd {

class Ah;
class Cm;
class Cq;
class Devargs;
class Group;
class Mr;
class Mw;
class Pd;
class Qp;
class Srq;
class Xrcd;

template <class T>
using Made = Result<std::unique_ptr<T>>;

// What every driver's RC QPs can post.
inline constexpr uint64_t kCommonSendOps = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM |
                                           IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
                                           IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
                                           IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
inline constexpr uint64_t kWindowSendOps =
    IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_SEND_WITH_INV;

// How far a list of work requests got. `error` is what stopped it, or 0.
struct Posted {
  size_t count;
  int error;
};

// Gives `take` each receive of a list, up to the first that does not fit or has too many parts.
template <class Take>
Posted post_receives(std::span<const ibv_recv_wr> requests, uint32_t room, uint32_t max_sge, Take take) {
  const auto fitting = requests.first(std::min<size_t>(requests.size(), room));
  for (const ibv_recv_wr& wr : fitting) {
    if (static_cast<uint32_t>(wr.num_sge) > max_sge) [[unlikely]]
      return {static_cast<size_t>(&wr - fitting.data()), EINVAL};
    take(wr);
  }
  return {fitting.size(), fitting.size() < requests.size() ? ENOMEM : 0};
}

inline auto unsupported(std::string_view what) { return fail(EOPNOTSUPP, "the adapter has no {}", what); }

// Which XRC domain is wanted.
struct DomainKey {
  using Inode = std::pair<uint64_t, uint64_t>;  // a file system, and a number in it

  // Whether the flags allow the open.
  [[nodiscard]] Result<> admit(bool exists) const;

  std::optional<Inode> inode;  // none for a private domain
  int flags;
};

// Its operations, and those of its PDs and what they make, are called with `mutex` held.
class Device : public rdmapmd_device, NonMovable {
 public:
  virtual ~Device() = default;

  virtual Result<ibv_port_attr> query_port(uint8_t port) = 0;
  virtual Result<ibv_gid_entry> query_gid(uint8_t port, uint32_t index) = 0;
  virtual std::vector<uint16_t> pkeys() { return {0xffff}; }
  // The same names in the same order each time, counted since the device was opened.
  virtual std::vector<rdmapmd_xstat> xstats() = 0;
  virtual Made<Group> create_group() = 0;
  virtual Made<Pd> alloc_pd() = 0;
  std::vector<rdmapmd_xstat> xstats_since_reset();
  // Only with IBV_DEVICE_XRC, as for all else of XRC.
  virtual Made<Xrcd> open_xrcd(const DomainKey& /*key*/) { return unsupported("XRC"); }
  // For an adapter that does not pin memory. These two come without `mutex`.
  virtual Result<> expect_faults() {
    return fail(EOPNOTSUPP, "a card pins registered memory, and cannot fault");
  }
  virtual void quiesce() {}

  const rdmapmd_device_info info;
  std::mutex mutex;
  UseCount groups, pds, xrcds, regions, windows, address_handles, cqs, srqs, qps;
  std::vector<rdmapmd_xstat> xstats_at_reset;
  std::vector<std::shared_ptr<Mailbox>> mailboxes;  // of its groups
  std::atomic<uint32_t> srqs_made = 0;

 protected:
  explicit Device(const rdmapmd_device_info& description) : info(description) {}
};

struct Registration {
  Pd* pd;
  void* address;
  size_t length;
  uint64_t iova;
  unsigned access;
};

class Pd : public rdmapmd_pd {
 public:
  virtual ~Pd() = default;

  virtual Made<Mr> register_memory(const Registration& registration) = 0;
  virtual Made<Mw> alloc_window(ibv_mw_type /*type*/) { return unsupported("windows"); }
  virtual Made<Ah> create_address_handle(const ibv_ah_attr& /*attributes*/) {
    return unsupported("address handles");
  }

  Device& device;
  UseCount users;

 protected:
  explicit Pd(Device& owner) : device(owner), counted_(&owner.pds) {}

 private:
  Use counted_;
};

// One handle to an XRC domain.
class Xrcd : public rdmapmd_xrcd {
 public:
  virtual ~Xrcd() = default;

  Device& device;
  UseCount users;
  // While it is open, no other file gets the number of its inode.
  std::optional<File> file;

 protected:
  explicit Xrcd(Device& owner) : device(owner), counted_(&owner.xrcds) {}

 private:
  Use counted_;
};

// The driver sets the keys.
class Mr : public ibv_mr {
 public:
  virtual ~Mr() = default;

  // Both return only when nothing can touch the memory as it was registered. The destructor follows revoke().
  virtual Result<> change(const Registration& next) = 0;
  virtual Result<> revoke() = 0;
  // For an adapter that does not pin memory. It comes without the device's mutex.
  virtual void revoke_pages(uintptr_t /*begin*/, uintptr_t /*end*/) {}
  virtual void restore_pages() {}

  [[nodiscard]] const Registration& registration() const { return registration_; }
  void record(const Registration& registration);

 protected:
  explicit Mr(const Registration& registration);

 private:
  Registration registration_{};
  Use counted_;
  std::optional<Use> of_pd_;
};

// The driver sets the key. Its destructor returns only when nothing can pass through the window.
class Mw : public ibv_mw {
 public:
  virtual ~Mw() = default;

  Device& device;

 protected:
  Mw(Pd& owner, ibv_mw_type kind)
      : ibv_mw{.type = kind}, device(owner.device), counted_(&device.windows), of_pd_(&owner.users) {}

 private:
  Use counted_, of_pd_;
};

class Ah : public ibv_ah {
 public:
  virtual ~Ah() = default;

  Device& device;

 protected:
  explicit Ah(Pd& owner)
      : ibv_ah{}, device(owner.device), counted_(&device.address_handles), of_pd_(&owner.users) {}

 private:
  Use counted_, of_pd_;
};

struct Tap {
  void (*show)(void* context, const void* frame, size_t size);
  void* context;
};

struct Resolver {
  rdmapmd_resolver* resolve;
  void* context;
};

// It waits in its endpoint, so raising one allocates nothing.
struct CmEvent : ListNode<CmEvent> {
  rdmapmd_cm_event event;
};

// In cache lines of its own, as are its queues, since another lcore's may be allocated next.
class alignas(kCacheLine) Group : public rdmapmd_group {
 public:
  virtual ~Group() = default;

  virtual void progress() = 0;
  virtual void flush() = 0;
  virtual rdmapmd_wait prepare_wait() = 0;
  // Any thread. Ends a sleep that prepare_wait() began.
  virtual void wake() = 0;
  // Raises the events that the adapter has for this group, ahead of their being handed out.
  virtual void collect_events() = 0;
  // The same for `notified`.
  virtual void collect_notifications() {}
  virtual Result<> set_tap(Tap /*tap*/) {
    return fail(EOPNOTSUPP, "a card keeps its frames to itself: capture them at the switch");
  }

  virtual size_t input(std::span<rte_mbuf*> mbufs) { return mbufs.size(); }
  virtual size_t output(std::span<rte_mbuf*> /*mbufs*/) { return 0; }
  virtual Result<> set_resolver(Resolver /*resolver*/) {
    return fail(EOPNOTSUPP, "a card finds its own neighbours");
  }

  // Each writes the real sizes back to `init`.
  virtual Made<Cq> create_cq(rdmapmd_cq_init& init) = 0;
  virtual Made<Srq> create_srq(rdmapmd_srq_init& init) = 0;
  virtual Made<Qp> create_qp(rdmapmd_qp_init& init) = 0;
  virtual Made<Qp> open_qp(const rdmapmd_qp_init& /*init*/, uint32_t /*number*/) {
    return unsupported("XRC");
  }
  virtual Made<Cm> create_cm(const rdmapmd_cm_init& init) = 0;

  Device& device;
  // The lead group does the work of the whole device.
  const bool is_lead;
  UseCount users, endpoints;
  EventQueue events;
  List<Cq> notified;
  List<CmEvent> cm_events;
  std::optional<Service> service;
  // The driver runs it in progress().
  const std::shared_ptr<Mailbox> mailbox = std::make_shared<Mailbox>(*this);
  List<ListItem<Srq>> all_srqs;
  List<ListItem<Qp>> all_qps;
  List<ListItem<Cm>> all_endpoints;

 protected:
  explicit Group(Device& owner)
      : device(owner), is_lead(owner.groups.count() == 0), counted_(&owner.groups) {}

 private:
  Use counted_;
};

class alignas(kCacheLine) Cq : public rdmapmd_cq, public ListNode<Cq> {
 public:
  virtual ~Cq() = default;

  virtual size_t poll(std::span<ibv_wc> completions) = 0;
  virtual Result<> resize(uint32_t& /*entries*/) { return unsupported("way to resize a CQ"); }
  // The driver answers by adding the CQ to its group's `notified`.
  virtual void arm(bool solicited_only) = 0;

  Group& group;
  void* const context;
  UseCount users;
  EventSource events;

 protected:
  Cq(Group& owner, const rdmapmd_cq_init& init);

 private:
  Use counted_, of_group_;
};

class alignas(kCacheLine) Srq : public rdmapmd_srq {
 public:
  virtual ~Srq() = default;

  virtual Posted post(std::span<const ibv_recv_wr> requests) = 0;
  virtual Result<> modify(const ibv_srq_attr& attributes, int mask) = 0;
  virtual Result<ibv_srq_attr> query() = 0;
  // The receives that no message has taken yet, where the driver knows that.
  [[nodiscard]] virtual std::optional<uint32_t> posted() const { return std::nullopt; }
  // Of an XRC SRQ.
  [[nodiscard]] virtual uint32_t number() const = 0;

  Group& group;
  const ibv_srq_type type;
  const uint32_t serial;  // by which telemetry knows it
  UseCount users;
  EventSource events;

 protected:
  Srq(Group& owner, const rdmapmd_srq_init& init);

 private:
  ListItem<Srq> listed_{*this, group.all_srqs};
  Use counted_, of_group_, of_pd_, of_xrcd_, of_cq_;
};

class Qp : public rdmapmd_qp {
 public:
  virtual ~Qp();

  virtual Posted post_send(std::span<const ibv_send_wr> requests, unsigned flags) = 0;
  virtual Posted post_receive(std::span<const ibv_recv_wr> requests) = 0;
  // Hints that a send follows. The second may read what the first loads.
  virtual void prefetch() const {}
  virtual void prefetch_next_request() const {}
  // `next` holds every attribute as it is to be, and `mask` says which were given.
  virtual Result<> modify(const ibv_qp_attr& next, int mask) = 0;
  // Updates the attributes that traffic changes: the state and the sequence numbers.
  virtual Result<> refresh(ibv_qp_attr& current) = 0;
  // In Mb/s, while congestion holds it back and the driver knows of that.
  [[nodiscard]] virtual std::optional<uint32_t> paced_rate() const { return std::nullopt; }
  // For a UD QP.
  virtual Result<> attach(const ibv_gid& /*gid*/) { return unsupported("multicast"); }
  virtual void detach(const ibv_gid& /*gid*/) {}

  // Checks a modify against the rules, makes it, and records it.
  Result<> change(const ibv_qp_attr& given, int mask);

  Group& group;
  const uint32_t number;
  const ibv_qp_type type;
  const bool has_srq;
  Cm* cm = nullptr;
  std::vector<ibv_gid> multicast_groups;
  EventSource events;
  ibv_qp_attr attributes{};

 protected:
  Qp(Group& owner, const rdmapmd_qp_init& init, uint32_t qp_number);

 private:
  ListItem<Qp> listed_{*this, group.all_qps};
  Use counted_, of_group_, of_pd_, of_send_cq_, of_receive_cq_, of_srq_, of_xrcd_;
};

// A handle to an XRC target, which has no queues.
class TargetQp : public Qp {
 public:
  Posted post_send(std::span<const ibv_send_wr> /*requests*/, unsigned /*flags*/) final {
    return {0, EINVAL};
  }
  Posted post_receive(std::span<const ibv_recv_wr> /*requests*/) final { return {0, EINVAL}; }

 protected:
  using Qp::Qp;
};

inline constexpr std::string_view kAnyPciAddress = "a PCI address";

struct Driver {
  std::string_view name;
  Made<Device> (*open)(Devargs& devargs);
};

// drivers/registry.cpp lists them.
std::span<const Driver> drivers();

}  // namespace rdmapmd
