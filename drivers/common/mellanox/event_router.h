#pragma once

#include "common/mellanox/base/event_ring.h"
#include "common/mellanox/inbox.h"

namespace rdmapmd::mellanox {

// The card has one queue for asynchronous events. Whichever thread sees one takes it to its group's inbox.
class EventRouter : NonMovable {
 public:
  enum class Kind : uint8_t { qp, srq, cq, port };
  using Name = std::pair<Kind, uint32_t>;

  class Subscription : NonMovable {
   public:
    // The subject can have had no event yet. Any that bears its name is of an earlier one, and is dropped.
    Subscription(EventRouter& router, Name name, Inbox& inbox, Subject& subject);
    ~Subscription();

   private:
    friend class EventRouter;
    EventRouter& router_;
    std::multimap<Name, Subscription*>::iterator place_;
    Inbox& inbox_;
    Inbox::Tray tray_;
  };

  explicit EventRouter(Hca& hca);

  [[nodiscard]] uint32_t eq() const { return ring_.number(); }
  void route() {
    if (ring_.has_event()) [[unlikely]]
      drain();
  }
  // The next event then interrupts on vector 0.
  void arm();
  // For one that the card does not report.
  void note_port_change();

 private:
  void drain();
  void tell(const Eqe& event);

  std::mutex mutex_;
  std::multimap<Name, Subscription*> subscriptions_;  // an XRC target has one for each handle
  EventRing ring_;
  Lease mapped_;
};

}  // namespace rdmapmd::mellanox
