// The reference model of the random walk: the objects of a device as the manual describes them. It uses none
// of the library's code.
#pragma once

#include <rdmapmd.h>

#include <deque>
#include <list>
#include <memory>
#include <set>
#include <vector>

#include "support/non_movable.h"

namespace rdmapmd::test::reference {

// An object with a use count. Destroying one that has users must fail with EBUSY.
struct Object : NonMovable {
  ~Object() {
    for (Object* used : uses) --used->users;
  }
  void use(Object* other) {
    if (other != nullptr) ++uses.emplace_back(other)->users;
  }

  int users = 0;
  std::vector<Object*> uses;
  bool is_fixture = false;  // the fixture owns it, so the walk never destroys it
};

// An object and the library's handle for it.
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

// A send or receive queue. A WR holds its slot until its completion is polled, so `held` counts the WRs in
// `pending` and those that have completed but were not polled.
struct Queue {
  [[nodiscard]] bool is_full() const { return held == capacity; }

  uint32_t capacity = 0, held = 0;
  std::deque<uint64_t> pending;
};

struct Qp;

// A work completion that a CQ must deliver.
struct Completion {
  Qp* qp;
  Queue* queue;
  uint64_t id;
  ibv_wc_status status = IBV_WC_SUCCESS;
  uint32_t length = 0;  // of a receive
};

struct Cq : Of<rdmapmd_cq> {
  void add(const Completion& completion) {
    expected.push_back(completion);
    must_notify = armed;
  }

  Group* group = nullptr;
  std::unique_ptr<Cq*> context;
  std::list<Completion> expected;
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
    for (auto [queue, cq] : {std::pair(&sends, send_cq), std::pair(&receives, recv_cq)})
      for (; !queue->pending.empty(); queue->pending.pop_front())
        cq->add({this, queue, queue->pending.front(), IBV_WC_WR_FLUSH_ERR});
  }

  void reset() {
    for (Cq* cq : {send_cq, recv_cq}) {
      if (cq == nullptr) continue;
      for (const Completion& completion : cq->expected)
        completion.queue->held -= completion.qp == this ? 1 : 0;
      cq->expected.remove_if([this](const Completion& completion) { return completion.qp == this; });
    }
    sends = {sends.capacity};
    receives = {receives.capacity};
  }

  Group* group = nullptr;
  Pd* pd = nullptr;
  Cq *send_cq = nullptr, *recv_cq = nullptr;
  Srq* srq = nullptr;
  Xrcd* xrcd = nullptr;
  ibv_qp_type type{};
  std::shared_ptr<ibv_qp_state> state =
      std::make_shared<ibv_qp_state>();  // shared by all handles of an XRC target
  Queue sends, receives;
  bool is_attached = false;
  Qp* peer = nullptr;
  rdmapmd_cm* endpoint = nullptr;  // set if the CM connected it
};

struct Cm : Of<rdmapmd_cm> {
  enum class State : uint8_t { idle, listening, resolved };

  State state = State::idle;
  uint16_t port = 0;
};

// Each list comes after those of the objects that it uses, so that users are destroyed first.
struct Model {
  std::list<Group> groups;
  std::list<Pd> pds;
  std::list<Xrcd> xrcds;
  std::list<Mr> mrs;
  std::list<Mw> mws;
  std::list<Ah> ahs;
  std::list<Cq> cqs;
  std::list<Srq> srqs;
  std::list<Qp> qps;
  std::list<Cm> endpoints;
};

// The QP state diagram: whether rdmapmd_modify_qp may make this transition.
inline bool is_valid_transition(ibv_qp_state from, ibv_qp_state to) {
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
