#pragma once

#include <list>

#include "common/mellanox/base/hca.h"
#include "wire/address.h"

namespace rdmapmd::mellanox {

// The card's hash table of which QPs get what is sent to a multicast GID or a MAC address. Any thread may use
// it.
class Steering : NonMovable {
 public:
  struct Destination {
    static Destination of(const wire::Mac& mac, uint8_t port);
    bool operator==(const Destination&) const = default;

    wire::Address gid;
    bool ethernet = false;
  };

  // A QP's membership.
  class Member : NonMovable {
   public:
    Member(Steering& steering, const Destination& destination, uint32_t qp);
    ~Member();

   private:
    Steering& steering_;
    Destination destination_;
    uint32_t qp_, bucket_;
  };

  explicit Steering(Hca& hca);

  const uint32_t most_members;

 private:
  struct Entry {
    Destination destination;
    std::vector<uint32_t> members;
    std::unique_ptr<Number> overflow;  // null for the first of a chain, which lies at its bucket's index
  };
  using Chain = std::list<Entry>;
  struct Image;

  void join(uint32_t bucket, const Destination& destination, uint32_t qp);
  void leave(uint32_t bucket, const Destination& destination, uint32_t qp) noexcept;
  // What to write for an entry, and where. The end of a chain stands for an empty bucket.
  [[nodiscard]] std::pair<Command, Image> image_of(uint32_t bucket, Chain::const_iterator entry) const;

  Commands& commands_;
  Family family_;
  RangePool overflow_;
  std::mutex mutex_;
  std::vector<Chain> chains_;
};

}  // namespace rdmapmd::mellanox
