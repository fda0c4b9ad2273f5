#pragma once

#include <map>
#include <set>

#include "cm/network.h"

namespace rdmapmd::cm {

class Agent;
class Endpoint;

struct OutgoingMad {
  Mad mad;
  Address gid;
  Recipient recipient;
};

using Remote = std::pair<Address, uint32_t>;  // a GID, and an id there

// All that a poll group knows under each of its ids. An id outlives its endpoint, to repeat a farewell and so
// that a late copy of a request makes no second connection. Only open() and note_request() allocate.
class IdTable : NonMovable {
 public:
  // An id's high bits are its group's slot, by which a driver finds the group.
  static constexpr unsigned kSlotShift = 25;

  // The group that a request was handed to. Its peer's repeats still come here.
  struct NewOwner {
    std::shared_ptr<Mailbox> mailbox;
    std::shared_ptr<Agent*> agent;  // set by that group
  };
  struct Record : ListNode<Record> {
    uint32_t id = 0;
    Endpoint* endpoint = nullptr;
    std::optional<Remote> request;  // that made it
    std::optional<NewOwner> new_owner;
    std::optional<OutgoingMad> repeated;
    Time interval{};
    uint64_t mark = 0;  // for MadTransport::is_paused()
    uint8_t retries = 0;
    Time deadline = Time::max();  // by set_timer()
  };

  explicit IdTable(uint32_t slot) : slot_(slot) {}

  [[nodiscard]] Time deadline() const { return deadline_; }
  // Null if there is none.
  Record* find(uint32_t id);
  Record* find(const Remote& request);
  Record* due(Time now) { return deadline_ <= now ? find(timers_.begin()->second) : nullptr; }

  Record& open(Endpoint& endpoint);
  void note_request(Record& record, const Remote& request);
  void set_timer(Record& record, Time deadline);
  // Its endpoint has gone. The oldest of too many such is erased.
  void end(Record& record);
  // One that has ended.
  void erase(Record& record);

 private:
  const uint32_t slot_;
  uint32_t last_id_ = arc4random();
  std::map<uint32_t, Record> records_;
  std::map<Remote, Record*> requests_;
  std::set<std::pair<Time, uint32_t>> timers_;  // one for each record, running or not
  Time deadline_ = Time::max();
  List<Record> ended_;
  uint32_t ended_count_ = 0;
};

}  // namespace rdmapmd::cm
