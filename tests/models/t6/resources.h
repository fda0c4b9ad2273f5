#pragma once

#include "models/t6/keys.h"
#include "models/t6/queues.h"

namespace rdmapmd::model::t6 {

struct Receive {
  std::vector<Place> places;
  uint32_t index = 0;  // in the receive table, for one of an SRQ
};

// The card copies an SRQ's receives into a ring in its own memory, and no slot may be passed over.
struct SharedQueue {
  uint32_t egress, pd, first_index;
  std::vector<bool> busy;
  uint32_t next = 0;
  std::deque<Receive> posted{};
  bool is_broken = false;
};

// What RDMA needs besides connections: keys, CQs, and the queues of QPs and SRQs.
class Resources {
 public:
  Resources(Function& card, Queues& engine) : queues(engine), keys(card), card_(card) {}

  void change(const Block& request);
  // Takes what has been rung on an SRQ's egress queue.
  void load(uint32_t egress);
  Receive parse_receive(const Block& request, const char* label);

  Queues& queues;
  Keys keys;
  std::map<uint32_t, SharedQueue> srqs;
  // The queues that connections use, each with how many do. An SRQ is known by its egress queue.
  std::map<uint32_t, int> egress_users, cq_users;

 private:
  void change_srq(const Block& request, size_t at, bool makes);

  Function& card_;
};

std::vector<Place> parse_places(const Block& request, size_t at);

}  // namespace rdmapmd::model::t6
