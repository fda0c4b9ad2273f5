// The driver interface, which is what `ib_device_ops` is to Linux. A driver derives from each class here and
// in endpoint.h.
//
// Before the C API calls a driver, it checks the arguments against the device's limits and the rules of
// verbs. These base classes keep the use counts and the event queues. A control operation may throw
// std::bad_alloc or Failure, and must then have changed nothing.
#pragma once

#include <array>
#include <functional>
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

// The C API's opaque handles. Each is the empty base of the class that implements it.
struct rdmapmd_device {};
struct rdmapmd_group {};
struct rdmapmd_pd {};
struct rdmapmd_xrcd {};
struct rdmapmd_comp_channel {};
struct rdmapmd_cq {};
struct rdmapmd_srq {};
struct rdmapmd_qp {};
struct rdmapmd_cm {};

namespace rdmapmd {

class Ah;
class Cm;
class CompChannel;
class Cq;
class Devargs;
class Group;
class Keepalives;
class Mr;
class Mw;
class Pd;
class Qp;
class Srq;
class Xrcd;

// The result of an operation that creates an object.
template <class T>
using Made = Result<std::unique_ptr<T>>;

// The send opcodes that every driver's RC QPs support.
inline constexpr uint64_t kCommonSendOps = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM |
                                           IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
                                           IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
                                           IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
// The send opcodes that come with memory windows.
inline constexpr uint64_t kWindowSendOps =
    IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_SEND_WITH_INV;

// The result of posting an array of WRs: how many were accepted, and the errno that refused the next, or 0.
// With RDMAPMD_ALL_OR_NONE none is accepted after a refusal, but `count` is still the index of the refused
// WR.
struct Posted {
  size_t count;
  int error;
};

// Calls `take` with each receive WR. It stops after `room` WRs, or at the first that has too many SGEs.
template <class Take>
Posted post_receives(std::span<const ibv_recv_wr> wrs, uint32_t room, uint32_t max_sge, Take take) {
  const auto fitting = wrs.first(std::min<size_t>(wrs.size(), room));
  for (const ibv_recv_wr& wr : fitting) {
    if (static_cast<uint32_t>(wr.num_sge) > max_sge) [[unlikely]]
      return {static_cast<size_t>(&wr - fitting.data()), EINVAL};
    take(wr);
  }
  return {fitting.size(), fitting.size() < wrs.size() ? ENOMEM : 0};
}

inline auto unsupported(std::string_view what) { return fail(EOPNOTSUPP, "the adapter has no {}", what); }

// Identifies the XRC domain to open: the inode of its file, and the O_CREAT and O_EXCL flags.
struct XrcdKey {
  using Inode = std::pair<uint64_t, uint64_t>;  // st_dev and st_ino

  // Applies O_CREAT and O_EXCL, given whether the domain exists.
  [[nodiscard]] Result<> check_open_flags(bool exists) const;

  std::optional<Inode> inode;  // none for a private domain
  int flags;
};

// Why a message of connection management was dropped. driver.cpp lists the xstat names in the same order.
enum class CmDrop : uint8_t {
  malformed,
  no_memory,
  no_route,
  not_listening,
  backlog,
  unmatched,
  wrong_state,
  hand_over,
  count
};

// An open adapter. Its operations, and those of its PDs, MRs, MWs and AHs, are called with `mutex` held.
class Device : public rdmapmd_device, NonMovable {
 public:
  virtual ~Device() = default;

  virtual Result<ibv_port_attr> query_port(uint8_t port) = 0;
  virtual Result<ibv_gid_entry> query_gid(uint8_t port, uint32_t index) = 0;
  virtual std::vector<uint16_t> pkeys() { return {0xffff}; }
  // Returns the counts since the device was opened, with the same names in the same order each time.
  virtual std::vector<rdmapmd_xstat> xstats() = 0;
  virtual Made<Group> create_group() = 0;
  virtual Made<Pd> alloc_pd() = 0;
  // By default it is an eventfd, which only the application signals.
  virtual Made<CompChannel> create_comp_channel();
  // These add the counters that all drivers have.
  std::vector<rdmapmd_xstat> all_xstats();
  std::vector<rdmapmd_xstat> xstats_since_reset();
  // Any thread may call this, without `mutex`.
  void count_drop(CmDrop cause) { ++cm_drops_[static_cast<size_t>(cause)]; }
  // Like every XRC operation, this is called only if the device has IBV_DEVICE_XRC.
  virtual Made<Xrcd> open_xrcd(const XrcdKey& /*key*/) { return unsupported("XRC"); }
  // These two are for an adapter that does not pin memory. They are called without `mutex`.
  virtual Result<> expect_faults() {
    return fail(EOPNOTSUPP, "a card pins registered memory, and cannot fault");
  }
  virtual void quiesce() {}
  // The access flags for FLUSH that this adapter's MRs and QPs can have.
  [[nodiscard]] unsigned flush_access_flags() const {
    return (info.send_ops & RDMAPMD_QP_EX_WITH_FLUSH) != 0 ? RDMAPMD_ACCESS_FLUSH_GLOBAL : 0;
  }

  const rdmapmd_device_info info;
  std::mutex mutex;
  UseCount groups, pds, xrcds, regions, windows, address_handles, comp_channels, cqs, srqs, qps;
  std::vector<rdmapmd_xstat> xstats_at_reset;
  std::vector<std::shared_ptr<Mailbox>> mailboxes;  // one for each poll group
  std::atomic<uint32_t> next_srq_serial = 0, next_cm_serial = 0;

 protected:
  explicit Device(const rdmapmd_device_info& description) : info(description) {}

 private:
  std::array<std::atomic<uint64_t>, static_cast<size_t>(CmDrop::count)> cm_drops_{};
};

// The arguments of a memory registration.
struct Registration {
  Pd* pd;
  void* address;
  size_t length;
  uint64_t iova;
  unsigned access;
};

// A protection domain.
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
  explicit Pd(Device& owner) : device(owner), count_ref_(&owner.pds) {}

 private:
  Use count_ref_;
};

// One handle to an XRC domain.
class Xrcd : public rdmapmd_xrcd {
 public:
  virtual ~Xrcd() = default;

  Device& device;
  UseCount users;
  // The domain's file. While it is open, no other file can reuse its inode number.
  std::optional<File> file;

 protected:
  explicit Xrcd(Device& owner) : device(owner), count_ref_(&owner.xrcds) {}

 private:
  Use count_ref_;
};

// A memory region. The driver sets `lkey` and `rkey`.
class Mr : public ibv_mr {
 public:
  virtual ~Mr() = default;

  // change() re-registers the MR, and revoke() invalidates its keys ahead of the destructor. Both return only
  // when the adapter can no longer touch the memory through the old registration.
  virtual Result<> change(const Registration& next) = 0;
  virtual Result<> revoke() = 0;
  // These two are for an adapter that does not pin memory. revoke_pages() is called without the device's
  // mutex.
  virtual void revoke_pages(uintptr_t /*begin*/, uintptr_t /*end*/) {}
  virtual void restore_pages() {}

  [[nodiscard]] const Registration& registration() const { return registration_; }
  void set_registration(const Registration& registration);

 protected:
  explicit Mr(const Registration& registration);

 private:
  Registration registration_{};
  Use count_ref_;
  std::optional<Use> pd_ref_;
};

// A memory window. The driver sets `rkey`. The destructor returns only when no access can use the window.
class Mw : public ibv_mw {
 public:
  virtual ~Mw() = default;

  Device& device;

 protected:
  Mw(Pd& owner, ibv_mw_type kind)
      : ibv_mw{.type = kind}, device(owner.device), count_ref_(&device.windows), pd_ref_(&owner.users) {}

 private:
  Use count_ref_, pd_ref_;
};

// An address handle.
class Ah : public ibv_ah {
 public:
  virtual ~Ah() = default;

  Device& device;

 protected:
  explicit Ah(Pd& owner)
      : ibv_ah{}, device(owner.device), count_ref_(&device.address_handles), pd_ref_(&owner.users) {}

 private:
  Use count_ref_, pd_ref_;
};

// The callback of rdmapmd_set_tap().
struct Tap {
  void (*show)(void* context, const void* frame, size_t size);
  void* context;
};

// The callback of rdmapmd_set_resolver().
struct Resolver {
  rdmapmd_resolver* resolve;
  void* context;
};

// A queued CM event. Its storage is in its endpoint, so raising one allocates nothing.
struct CmEvent : ListNode<CmEvent> {
  rdmapmd_cm_event event;
};

// A poll group: the CQs, SRQs, QPs and CM endpoints that one thread drives. It is cache-aligned, as its
// queues are, because the next allocation may belong to another lcore.
class alignas(kCacheLine) Group : public rdmapmd_group {
 public:
  virtual ~Group() = default;

  virtual void progress() = 0;
  virtual void flush() = 0;
  virtual rdmapmd_wait prepare_wait() = 0;
  // Ends a sleep that prepare_wait() began. Any thread may call it.
  virtual void wake() = 0;
  // Moves the adapter's asynchronous events for this group into `events`, just before the application polls
  // them.
  virtual void collect_events() = 0;
  // Likewise adds the CQs that have a completion notification to `notified`.
  virtual void collect_notifications() {}
  virtual Result<> set_tap(Tap /*tap*/) {
    return fail(EOPNOTSUPP, "a card keeps its frames to itself: capture them at the switch");
  }

  virtual size_t input(std::span<rte_mbuf*> mbufs) { return mbufs.size(); }
  virtual size_t output(std::span<rte_mbuf*> /*mbufs*/) { return 0; }
  virtual Result<> set_resolver(Resolver /*resolver*/) {
    return fail(EOPNOTSUPP, "a card finds its own neighbours");
  }

  // Returns the group's QP with this number, in constant time. It is null for an XRC target.
  [[nodiscard]] virtual Qp* find_qp(uint32_t number) const = 0;
  // Describes each entry of the neighbour table, for telemetry. If the device has only one table, the lead
  // group reports it.
  virtual std::vector<std::string> neighbours() { return {}; }

  // Each of these three writes the actual queue sizes back to `init`.
  virtual Made<Cq> create_cq(rdmapmd_cq_init& init) = 0;
  virtual Made<Srq> create_srq(rdmapmd_srq_init& init) = 0;
  virtual Made<Qp> create_qp(rdmapmd_qp_init& init) = 0;
  virtual Made<Qp> open_qp(const rdmapmd_qp_init& /*init*/, uint32_t /*number*/) {
    return unsupported("XRC");
  }
  virtual Made<Cm> create_cm(const rdmapmd_cm_init& init) = 0;

  Device& device;
  // The lead group is the device's first. It also does the work of the whole device, such as ARP.
  const bool is_lead;
  std::shared_ptr<Keepalives> keepalives;  // null until a QP has one
  UseCount users, endpoints;
  EventQueue events;
  List<Cq> notified;
  List<CmEvent> cm_events;
  std::optional<Service> service;
  // The driver must run the mailbox in progress().
  const std::shared_ptr<Mailbox> mailbox = std::make_shared<Mailbox>(*this);
  List<ListItem<Srq>> all_srqs;
  List<ListItem<Qp>> all_qps;
  List<ListItem<Cm>> all_endpoints;

 protected:
  explicit Group(Device& owner)
      : device(owner), is_lead(owner.groups.count() == 0), count_ref_(&owner.groups) {}

 private:
  Use count_ref_;
};

// A completion channel. Any thread may use it, without the device's mutex.
class CompChannel : public rdmapmd_comp_channel, NonMovable {
 public:
  virtual ~CompChannel() = default;

  [[nodiscard]] virtual int fd() const = 0;
  virtual void signal() = 0;
  // Returns false with errno set if there was no signal.
  virtual bool receive(bool may_block) = 0;
  virtual bool mask() = 0;
  virtual void reset() = 0;

  Device& device;
  UseCount users;

 protected:
  explicit CompChannel(Device& owner) : device(owner), count_ref_(&owner.comp_channels) {}

 private:
  Use count_ref_;
};

// A completion queue. Its list node is for Group::notified.
class alignas(kCacheLine) Cq : public rdmapmd_cq, public ListNode<Cq> {
 public:
  virtual ~Cq() = default;

  virtual size_t poll(std::span<ibv_wc> completions) = 0;
  virtual Result<> resize(uint32_t& /*entries*/) { return unsupported("way to resize a CQ"); }
  // Requests a completion notification. When that comes, the driver adds the CQ to Group::notified.
  virtual void arm(bool solicited_only) = 0;

  Group& group;
  void* const context;
  CompChannel* const channel;
  UseCount users;
  EventSource events;

 protected:
  Cq(Group& owner, const rdmapmd_cq_init& init);

 private:
  Use count_ref_, group_ref_, channel_ref_;
};

// A shared receive queue.
class alignas(kCacheLine) Srq : public rdmapmd_srq {
 public:
  virtual ~Srq() = default;

  virtual Posted post(std::span<const ibv_recv_wr> wrs) = 0;
  virtual Result<> modify(const ibv_srq_attr& attributes, int mask) = 0;
  virtual Result<ibv_srq_attr> query() = 0;
  // The number of WRs that no message has consumed yet, if the driver knows it.
  [[nodiscard]] virtual std::optional<uint32_t> posted() const { return std::nullopt; }
  // The SRQ number. It is called only for an XRC SRQ.
  [[nodiscard]] virtual uint32_t number() const = 0;

  Group& group;
  const ibv_srq_type type;
  const uint32_t serial;  // the SRQ's id in telemetry
  UseCount users;
  EventSource events;

 protected:
  Srq(Group& owner, const rdmapmd_srq_init& init);

 private:
  ListItem<Srq> listed_{*this, group.all_srqs};
  Use count_ref_, group_ref_, pd_ref_, xrcd_ref_, cq_ref_;
};

// A queue pair.
class Qp : public rdmapmd_qp {
 public:
  virtual ~Qp();

  virtual Posted post_send(std::span<const ibv_send_wr> wrs, unsigned flags) = 0;
  virtual Posted post_receive(std::span<const ibv_recv_wr> wrs) = 0;
  // Hints that a send follows. The first prefetches the QP's state. The second prefetches its next send WQE,
  // and may read that state.
  virtual void prefetch() const {}
  virtual void prefetch_next_wqe() const {}
  // Applies a checked ibv_modify_qp(). `next` holds all the new attributes, and `mask` says which were given.
  virtual Result<> modify(const ibv_qp_attr& next, int mask) = 0;
  // Updates the attributes that traffic changes: the QP state and the PSNs.
  virtual Result<> refresh(ibv_qp_attr& current) = 0;
  // The QP's rate in Mb/s while congestion control limits it, if the driver knows it.
  [[nodiscard]] virtual std::optional<uint32_t> paced_rate() const { return std::nullopt; }
  // Attaches a UD QP to a multicast group, or detaches it.
  virtual Result<> attach(const ibv_gid& /*gid*/) { return unsupported("multicast"); }
  virtual void detach(const ibv_gid& /*gid*/) {}

  // The whole of ibv_modify_qp(): checks the transition, calls modify(), and stores the new attributes.
  Result<> change(const ibv_qp_attr& given, int mask);

  // These record and log why the QP has failed, unless that is known already. `describe` returns the request,
  // a colon, and the cause. A card's driver passes its error CQEs to on_error_cqe(), and its events to
  // raise().
  void set_error(const std::function<std::string()>& describe) noexcept;
  [[gnu::cold, gnu::noinline]] void on_error_cqe(const ibv_wc& wc) noexcept;
  void raise(ibv_event_type event) noexcept;

  Group& group;
  const uint32_t number;
  const ibv_qp_type type;
  const bool has_srq;
  std::unique_ptr<const std::string> error_text;
  Cm* cm = nullptr;
  std::vector<ibv_gid> multicast_groups;
  EventSource events;
  ibv_qp_attr attributes{};

 protected:
  Qp(Group& owner, const rdmapmd_qp_init& init, uint32_t qp_number);

 private:
  ListItem<Qp> listed_{*this, group.all_qps};
  Use count_ref_, group_ref_, pd_ref_, send_cq_ref_, recv_cq_ref_, srq_ref_, xrcd_ref_;
};

// A handle to an XRC target QP (IBV_QPT_XRC_RECV), which has no work queues.
class TargetQp : public Qp {
 public:
  Posted post_send(std::span<const ibv_send_wr> /*wrs*/, unsigned /*flags*/) final { return {0, EINVAL}; }
  Posted post_receive(std::span<const ibv_recv_wr> /*wrs*/) final { return {0, EINVAL}; }

 protected:
  using Qp::Qp;
};

// The Driver::name of the entry that opens devargs which begin with a PCI address.
inline constexpr std::string_view kAnyPciAddress = "a PCI address";

// An entry of the driver registry. `name` is the first word of the devargs that it opens.
struct Driver {
  std::string_view name;
  Made<Device> (*open)(Devargs& devargs);
};

// The driver registry, which drivers/registry.cpp defines.
std::span<const Driver> drivers();

}  // namespace rdmapmd
