#pragma once

#include "common/addressing.h"
#include "roce/link.h"
#include "roce/marking.h"
#include "roce/shm/directory.h"

namespace rdmapmd::roce {

class Device;

// What carries a device's packets: a DPDK port, or shared memory.
class Medium : public cm::Routing, NonMovable {
 public:
  struct Properties {
    const char* driver;
    wire::LocalAddresses local_addresses;
    std::vector<wire::Address> gids;
    ibv_mtu path_mtu;
    int socket;
    uint32_t slots;
    uint32_t groups;  // of those, how many this process can have
    Clock clock;
    // Every peer has the device's own address, so none needs naming.
    bool all_local;
    // Other processes may be behind the device.
    bool shared;
    Marking marking{};
  };

  virtual ~Medium() = default;

  virtual std::pmr::memory_resource& memory() = 0;
  [[nodiscard]] virtual bool up() const = 0;
  // Any thread sets it, for good. Each group then fails at its next poll.
  [[nodiscard]] virtual const std::atomic<bool>& removed() const;
  [[nodiscard]] Result<> require_present() const;
  // Frames that found no room before the driver saw them.
  [[nodiscard]] virtual uint64_t missed() const = 0;
  // Frames that a NIC dropped as faulty.
  struct Errors {
    uint64_t rx, tx;
  };
  [[nodiscard]] virtual Errors errors() const { return {}; }
  [[nodiscard]] ibv_mtu path_mtu() const final { return properties.path_mtu; }
  [[nodiscard]] virtual Result<> check(const ibv_ah_attr& attributes) const = 0;
  virtual Made<rdmapmd::Group> create_group(Device& device) = 0;

  // `flow` stands in for a flow label of 0.
  [[nodiscard]] Result<transport::Destination> destination_of(const ibv_ah_attr& attributes,
                                                              uint32_t flow) const;

  // Where a connected QP with these attributes sends.
  [[nodiscard]] Result<transport::Destination> peer_of(const ibv_qp_attr& attributes, uint32_t number) const;

  const Properties properties;
  // Where the device's processes meet. That of a device which is not shared has a name that no one knows.
  const Directory directory;

 protected:
  Medium(Properties known, const std::string& name) : properties(std::move(known)), directory(name) {}
};

}  // namespace rdmapmd::roce
