// The driver interface. A driver derives from each class. The C API checks arguments against the device's
// limits and the rules of verbs before it calls one, and these base classes keep the counts and events.
// Control operations may throw std::bad_alloc, and must then have changed nothing.
#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "rdmadev/events.h"
#include "rdmadev/usage.h"
#include "rdmapmd.h"
#include "support/result.h"

// The C API's handles.
struct rdmapmd_device {};
struct rdmapmd_group {};
struct rdmapmd_pd {};
struct rdmapmd_cq {};
struct rdmapmd_srq {};
struct rdmapmd_qp {};

namespace rdmapmd {

class Cq;
class Devargs;
class Group;
class Mr;
class Pd;
class Qp;
class Srq;

template <class T>
using Made = Result<std::unique_ptr<T>>;

// How far a list of work requests got. `error` is what stopped it, or 0.
struct Posted {
  size_t count;
  int error;
};

// Its operations, and those of its PDs and regions, are called with `mutex` held.
class Device : public rdmapmd_device, Pinned {
 public:
  virtual ~Device() = default;

  virtual Result<ibv_port_attr> query_port(uint8_t port) = 0;
  virtual Result<ibv_gid_entry> query_gid(uint8_t port, uint32_t index) = 0;
  // The same names in the same order each time, counted since the device was opened.
  virtual std::vector<rdmapmd_xstat> xstats() = 0;
  virtual Made<Group> create_group() = 0;
  virtual Made<Pd> alloc_pd() = 0;

  const rdmapmd_device_info info;
  std::mutex mutex;
  Usage groups, pds, regions, cqs, srqs, qps;
  std::vector<rdmapmd_xstat> xstats_at_reset;

 protected:
  explicit Device(const rdmapmd_device_info& description) : info(description) {}
};

class Pd : public rdmapmd_pd {
 public:
  virtual ~Pd() = default;

  virtual Made<Mr> register_memory(void* address, size_t length, unsigned access) = 0;

  Device& device;
  Usage users;

 protected:
  explicit Pd(Device& owner) : device(owner), counted_(&owner.pds) {}

 private:
  Use counted_;
};

// The driver sets the keys. Its destructor returns only when nothing can touch the memory.
class Mr : public rdmapmd_mr {
 public:
  virtual ~Mr() = default;

  Pd& pd;

 protected:
  Mr(Pd& owner, void* address, size_t size)
      : rdmapmd_mr{.addr = address, .length = size},
        pd(owner),
        counted_(&owner.device.regions),
        of_pd_(&owner.users) {}

 private:
  Use counted_, of_pd_;
};

class Group : public rdmapmd_group {
 public:
  virtual ~Group() = default;

  virtual void progress() = 0;
  virtual void flush() = 0;
  virtual rdmapmd_wait prepare_wait() = 0;
  // Raises the events that the adapter has for this group, ahead of their being handed out.
  virtual void collect_events() = 0;

  // Each writes the real sizes back to `init`.
  virtual Made<Cq> create_cq(rdmapmd_cq_init& init) = 0;
  virtual Made<Srq> create_srq(rdmapmd_srq_init& init) = 0;
  virtual Made<Qp> create_qp(rdmapmd_qp_init& init) = 0;

  Device& device;
  // The lead group does the work of the whole device.
  const bool leads;
  Usage users;
  EventQueue events;

 protected:
  explicit Group(Device& owner) : device(owner), leads(owner.groups.count() == 0), counted_(&owner.groups) {}

 private:
  Use counted_;
};

class Cq : public rdmapmd_cq {
 public:
  virtual ~Cq() = default;

  virtual size_t poll(std::span<ibv_wc> completions) = 0;

  Group& group;
  Usage users;
  EventSource events;

 protected:
  Cq(Group& owner, const rdmapmd_cq_init& init);

 private:
  Use counted_, of_group_;
};

class Srq : public rdmapmd_srq {
 public:
  virtual ~Srq() = default;

  virtual Posted post(std::span<const ibv_recv_wr> requests) = 0;
  virtual Result<> modify(const ibv_srq_attr& attributes, int mask) = 0;
  virtual Result<ibv_srq_attr> query() = 0;

  Group& group;
  Usage users;
  EventSource events;

 protected:
  Srq(Group& owner, const rdmapmd_srq_init& init);

 private:
  Use counted_, of_group_, of_pd_;
};

class Qp : public rdmapmd_qp {
 public:
  virtual ~Qp() = default;

  virtual Posted post_send(std::span<const ibv_send_wr> requests, bool more) = 0;
  virtual Posted post_receive(std::span<const ibv_recv_wr> requests) = 0;
  // `next` holds every attribute as it is to be, and `mask` says which were given.
  virtual Result<> modify(const ibv_qp_attr& next, int mask) = 0;
  // Updates the attributes that traffic changes: the state and the sequence numbers.
  virtual Result<> refresh(ibv_qp_attr& current) = 0;

  Group& group;
  const uint32_t number;
  EventSource events;
  ibv_qp_attr attributes{};

 protected:
  Qp(Group& owner, const rdmapmd_qp_init& init, uint32_t qp_number);

 private:
  Use counted_, of_group_, of_pd_, of_send_cq_, of_receive_cq_, of_srq_;
};

struct Driver {
  std::string_view name;
  Made<Device> (*open)(Devargs& devargs);
};

// drivers/registry.cpp lists them.
std::span<const Driver> drivers();

}  // namespace rdmapmd
