#pragma once

#include <chrono>
#include <map>

#include "cm/address.h"
#include "rdmadev/driver.h"

namespace rdmapmd::cm {

using Time = std::chrono::nanoseconds;

// InfiniBand's way to give a time in five bits.
constexpr Time time_of(unsigned code) { return Time(int64_t{4096} << code); }

// The way to a port of an InfiniBand subnet. Its letters come from it, and go to it, as if it were an
// address.
struct LidRoute {
  static LidRoute of(const Address& address) { return view<LidRoute>(&address.bytes[2]); }
  [[nodiscard]] Address address() const {
    Address made{{1}};
    view<LidRoute>(&made.bytes[2]) = *this;
    return made;
  }

  Be16 lid;  // 0 while it is not known
  Be16 pkey_index;
  uint8_t level;
};

struct SubnetPath {
  LidRoute route;
  uint16_t source_lid, pkey;
  ibv_mtu mtu;
  uint8_t rate = 0;
};

struct Path {
  // Who the peer's letters are from.
  [[nodiscard]] Address peer() const { return subnet ? subnet->route.address() : destination_gid; }
  [[nodiscard]] uint16_t pkey() const { return subnet ? subnet->pkey : 0xffff; }

  Address source_gid{};
  Address destination_gid{};
  uint8_t gid_index = 0;
  Address source_ip{};
  std::optional<SubnetPath> subnet;  // on InfiniBand
};

// What connection management needs of a driver. It has no I/O or clock of its own.
class Network {
 public:
  [[nodiscard]] virtual Time now() const = 0;
  [[nodiscard]] virtual ibv_mtu mtu() const = 0;
  [[nodiscard]] virtual bool owns(const Address& ip) const = 0;
  [[nodiscard]] virtual Result<Path> path_to(const Address& ip) const = 0;
  // To whom a letter is from.
  [[nodiscard]] virtual Result<Path> path_back(const Address& from) const { return path_to(from); }
  [[nodiscard]] virtual Result<Path> path_of(const ibv_path_record& /*record*/) const {
    return takes_no_paths();
  }
  // Among all that share the device's address.
  virtual Result<> claim(uint64_t service) = 0;
  virtual void release(uint64_t service) = 0;
  // To QP 1, after all that is posted. It may be lost.
  virtual void send(const Mad& mad, const Address& gid, Recipient recipient) = 0;

 protected:
  ~Network() = default;
};

class Endpoint;

// One poll group's connection management: it finds each message's endpoint, and repeats what is not answered.
class Agent : Pinned {
 public:
  // An id's high bits are its group's slot, by which a driver finds the group.
  static constexpr unsigned kSlotShift = 25;
  static constexpr uint8_t kMaxRetries = 15;
  static constexpr uint8_t kResponseTimeout = 20;  // 4.3 s

  Agent(Group& owner, Network& link, uint32_t slot) : group(owner), network(link), slot_(slot) {}

  [[nodiscard]] Time deadline() const { return deadline_; }

  Made<Cm> create(const rdmapmd_cm_init& init);
  void on_message(const Mad& mad, const Address& from);
  void run_timers(Time now);
  // All whose ids have this slot are dead. A kernel would have said goodbye for them.
  void on_slot_gone(uint32_t slot);

  Group& group;
  Network& network;

 private:
  friend class Endpoint;
  using Remote = std::pair<Address, uint32_t>;  // a GID, and an id there

  struct Letter {
    Mad mad;
    Address gid;
    Recipient recipient;
  };

  // An endpoint has one at most, and it may outlive the endpoint.
  struct Timer {
    Time deadline;
    Time interval{};
    std::optional<Letter> repeated;
    uint8_t retries = 0;
  };

  // The group that a request was handed to. Its peer's repeats still come here.
  struct Successor {
    std::shared_ptr<Mailbox> mailbox;
    std::shared_ptr<Agent*> agent;  // set by that group
  };

  void pass_on_repeats(const Remote& remote, const Successor& successor);
  bool pass_on(const Mad& mad, const Address& from);
  uint32_t enrol(Endpoint& endpoint);
  void send(const Letter& letter) { network.send(letter.mad, letter.gid, letter.recipient); }
  void send_until_answered(uint32_t id, const Letter& letter, uint8_t retries);
  void start_timer(uint32_t id, const Timer& timer);
  void on_request(const Mad& mad, const Address& from);
  void on_stray(const Mad& mad, const Address& from);
  void refuse(const Mad& mad, const Address& from, Reason reason);
  [[nodiscard]] Endpoint* find(uint32_t id) const;
  [[nodiscard]] Endpoint* find(const Remote& remote) const;

  uint32_t slot_;
  uint32_t last_id_ = arc4random();
  Time deadline_ = Time::max();
  std::map<uint32_t, Endpoint*> endpoints_;
  std::map<uint64_t, Endpoint*> listeners_;
  std::map<uint64_t, Time> bound_at_;  // by service
  std::map<uint32_t, Timer> timers_;
  // The requests that made endpoints. Each is kept for a while after its endpoint, so that a late copy makes
  // no other.
  std::map<Remote, uint32_t> requests_;
  std::deque<std::pair<Time, Remote>> ended_requests_;
  std::map<Remote, Successor> successors_;
  std::deque<std::pair<Time, Remote>> handed_requests_;
};

}  // namespace rdmapmd::cm
