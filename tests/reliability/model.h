// What the manual promises of a device's objects, with none of the library's code.
#pragma once

#include <rdmapmd.h>

#include <deque>
#include <list>
#include <memory>
#include <set>
#include <vector>

#include "support/non_movable.h"

namespace rdmapmd::test::reference {

struct Object : NonMovable {
  ~Object() {
    for (Object* used : uses) --used->users;
  }
  void use(Object* other) {
    if (other != nullptr) ++uses.emplace_back(other)->users;
  }

  int users = 0;
  std::vector<Object*> uses;
  bool stays = false;  // it is the test's own
};

template <class Handle>
struct Of : Object {
  Handle* handle = nullptr;
};

// A null object stands for a null argument.
template <class Handle>
Handle* handle_of(const Of<Handle>* object) {
  return object != nullptr ? object->handle : nullptr;
}

using Pd = Of<rdmapmd_pd>;
using Xrcd = Of<rdmapmd_xrcd>;
using Mr = Of<ibv_mr>;
using Mw = Of<ibv_mw>;

struct Ah : Of<ibv_ah> {
  Pd* pd = nullptr;
};

struct Group : Of<rdmapmd_group> {
  bool is_service = false;
};

// A request holds its slot until its completion is polled.
struct Queue {
  [[nodiscard]] bool is_full() const { return held == capacity; }

  uint32_t capacity = 0, held = 0;
  std::deque<uint64_t> waiting;
};

struct Qp;

struct Completion {
  Qp* qp;
  Queue* queue;
  uint64_t id;
  ibv_wc_status status = IBV_WC_SUCCESS;
  uint32_t length = 0;  // of a receive
};

struct Cq : Of<rdmapmd_cq> {
  void add(const Completion& completion) {
    due.push_back(completion);
    must_notify = armed;
  }

  Group* group = nullptr;
  std::unique_ptr<Cq*> context;
  std::list<Completion> due;
  bool armed = false, must_notify = false;
};

struct Srq : Of<rdmapmd_srq> {
  Group* group = nullptr;
  Pd* pd = nullptr;
  Queue receives;
  uint32_t limit = 0;
  bool is_xrc = false, is_pool_fed = false;
};

struct Qp : Of<rdmapmd_qp> {
  [[nodiscard]] Queue& inbound() { return srq != nullptr ? srq->receives : receives; }

  void flush() {
    for (auto [queue, cq] : {std::pair(&sends, send_cq), std::pair(&receives, receive_cq)})
      for (; !queue->waiting.empty(); queue->waiting.pop_front())
        cq->add({this, queue, queue->waiting.front(), IBV_WC_WR_FLUSH_ERR});
  }

  void reset() {
    for (Cq* cq : {send_cq, receive_cq}) {
      if (cq == nullptr) continue;
      for (const Completion& completion : cq->due) completion.queue->held -= completion.qp == this ? 1 : 0;
      cq->due.remove_if([this](const Completion& completion) { return completion.qp == this; });
    }
    sends = {sends.capacity};
    receives = {receives.capacity};
  }

  Group* group = nullptr;
  Pd* pd = nullptr;
  Cq *send_cq = nullptr, *receive_cq = nullptr;
  Srq* srq = nullptr;
  Xrcd* xrcd = nullptr;
  ibv_qp_type type{};
  std::shared_ptr<ibv_qp_state> state = std::make_shared<ibv_qp_state>();  // of all handles of a target
  Queue sends, receives;
  bool is_attached = false;
  Qp* peer = nullptr;
  rdmapmd_cm* endpoint = nullptr;  // that has connected it
};

struct Cm : Of<rdmapmd_cm> {
  enum class State : uint8_t { idle, listening, resolved };

  State state = State::idle;
  uint16_t port = 0;
};

// Users come after what they use.
struct Model {
  std::list<Group> groups;
  std::list<Pd> pds;
  std::list<Xrcd> xrcds;
  std::list<Mr> regions;
  std::list<Mw> windows;
  std::list<Ah> addresses;
  std::list<Cq> cqs;
  std::list<Srq> srqs;
  std::list<Qp> qps;
  std::list<Cm> endpoints;
};

inline bool may_move(ibv_qp_state from, ibv_qp_state to) {
  switch (to) {
    case IBV_QPS_RESET: return true;
    case IBV_QPS_INIT: return from <= IBV_QPS_INIT;
    case IBV_QPS_RTR: return from == IBV_QPS_INIT;
    case IBV_QPS_RTS: return from >= IBV_QPS_RTR && from <= IBV_QPS_SQD;
    case IBV_QPS_SQD: return from == IBV_QPS_RTS || from == IBV_QPS_SQD;
    case IBV_QPS_ERR: return from != IBV_QPS_RESET;
    default: return false;
  }
}

}  // namespace rdmapmd::test::reference
