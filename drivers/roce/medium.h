#pragma once

#include "common/addressing.h"
#include "common/clock.h"
#include "rdmadev/driver.h"
#include "roce/activity.h"
#include "roce/marking.h"
#include "roce/shm/directory.h"
#include "roce/stats.h"
#include "transport/router.h"

namespace rdmapmd::roce {

class Device;

// What carries a device's packets: a DPDK port, shared memory, or the port of another process. The medium has
// the device's addresses and port state, and gives each poll group a Link.
class Medium : public cm::Routing, NonMovable {
 public:
  struct Properties {
    const char* driver;
    __be64 node_guid;
    std::vector<wire::Address> gids;
    ibv_mtu path_mtu;
    int socket;
    uint32_t slots;   // how many slots the process's poll groups can have
    uint32_t groups;  // the most poll groups that this process can have
    Clock clock;
    // The device's processes reach each other through rings in shared memory.
    bool has_rings = false;
    // Every peer has the device's own GID.
    bool all_local = false;
    // If this is not 0, an address needs no GRH, and gid_of_lid() finds its peer.
    uint16_t lid = 0;
    uint32_t interface = 0;  // the index of the kernel's interface that has the addresses, if there is one
    // Other processes may use the device too.
    bool shared = false;
    Marking marking{};
  };

  virtual ~Medium() = default;

  // Queues and tables are allocated from this.
  virtual std::pmr::memory_resource& memory() = 0;
  [[nodiscard]] virtual bool up() const = 0;
  // Like up(), but for the data path. It does not wait for the hardware, so the state may be that of the
  // previous call.
  [[nodiscard]] virtual bool was_up() const { return up(); }
  // Any thread may set this flag, and it stays set. Each group then fails at its next poll.
  [[nodiscard]] virtual const std::atomic<uint8_t>& removed() const;
  [[nodiscard]] Result<> require_present() const;
  // Counts the frames that the NIC dropped for lack of RX descriptors or mbufs.
  [[nodiscard]] virtual uint64_t missed() const = 0;
  // Counts the frames that the NIC dropped as faulty.
  struct Errors {
    uint64_t rx, tx;
  };
  [[nodiscard]] virtual Errors errors() const { return {}; }
  [[nodiscard]] ibv_mtu path_mtu() const final { return properties.path_mtu; }
  // Fails unless a QP or an AH can have this address.
  [[nodiscard]] virtual Result<> check(const ibv_ah_attr& attributes) const = 0;
  [[nodiscard]] virtual Result<wire::Address> gid_of_lid(uint16_t /*lid*/) const {
    return properties.gids.front();
  }
  // Picks a free slot, and creates a Group with this medium's Link.
  virtual Made<rdmapmd::Group> create_group(Device& device) = 0;
  virtual Made<CompChannel> create_comp_channel(Device& device);

  // These two are for a medium whose peers access this process's memory directly. on_keys_revoked() returns
  // once no peer can use an access right that a key has lost. count_direct_transfers() adds the peers'
  // traffic to `stats`.
  virtual void on_keys_revoked(Activity::Deadline /*deadline*/) {}
  virtual void count_direct_transfers(Counters<LinkStat>& /*stats*/) const {}

  // `flow` is used in place of a flow label of 0.
  [[nodiscard]] Result<transport::Destination> destination_of(const ibv_ah_attr& attributes,
                                                              uint32_t flow) const;

  // Returns the destination of the connected QP `number`, which is moving to RTR with these attributes.
  [[nodiscard]] Result<transport::Destination> peer_of(const ibv_qp_attr& attributes, uint32_t number) const;

  const Properties properties;
  // The device's processes find each other here. A device that is not shared has a random name.
  const Directory directory;

 protected:
  Medium(Properties own, const std::string& name) : properties(std::move(own)), directory(name) {}
};

}  // namespace rdmapmd::roce
