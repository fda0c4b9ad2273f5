#pragma once

#include <list>

#include "common/mellanox/hcr/hca.h"
#include "wire/address.h"

namespace rdmapmd::mellanox {

// The multicast group table (MCG): a hash table in the HCA that lists the QPs for each MGID. On Ethernet,
// ConnectX also steers MAC addresses with it. Its entries are MGMs. The first half of the table is indexed by
// MGID_HASH, and the second half (AMGMs) holds the chains of collisions (mlx4_qp_attach_common,
// mthca_multicast_attach).
//
// The driver keeps a copy of the table, so it only ever writes. Any thread may use it.
class McgTable : NonMovable {
 public:
  // An MGID, or a MAC address and port in the form of one.
  struct Destination {
    static Destination of(const wire::Mac& mac, uint8_t port);
    bool operator==(const Destination&) const = default;

    wire::Address gid;
    bool ethernet = false;
  };

  // Keeps a QP attached to a destination while it exists.
  class Member : NonMovable {
   public:
    Member(McgTable& table, const Destination& destination, uint32_t qp);
    ~Member();

   private:
    McgTable& table_;
    Destination destination_;
    uint32_t qp_, hash_;
  };

  explicit McgTable(Hca& hca);

  const uint32_t max_qps_per_mgm;

 private:
  struct Entry {
    Destination destination;
    std::vector<uint32_t> members;
    std::unique_ptr<ResourceId> amgm_index;  // null for the head of a chain, whose index is its hash
  };
  using Chain = std::list<Entry>;
  struct Mgm;

  void attach(uint32_t hash, const Destination& destination, uint32_t qp);
  void detach(uint32_t hash, const Destination& destination, uint32_t qp) noexcept;
  // Builds the WRITE_MCG command and mailbox for an entry. The end of a chain gives an empty MGM at the
  // hash's index.
  [[nodiscard]] std::pair<Command, Mgm> write_mcg_for(uint32_t hash, Chain::const_iterator entry) const;

  Hcr& hcr_;
  Family family_;
  RangePool amgm_indexes_;
  std::mutex mutex_;
  std::vector<Chain> chains_;
};

}  // namespace rdmapmd::mellanox
