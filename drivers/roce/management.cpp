#include "roce/management.h"

#include "roce/group.h"

namespace rdmapmd::roce {
namespace {

using namespace std::chrono_literals;

// A letter waits this long for its neighbour or its ring. The agent repeats what matters.
constexpr Time kPatience = 250ms;
// Those that wait, as for senders that a flood has made up, neither crowd out the others nor slow each poll.
constexpr size_t kMostWaiting = 1024, kOutboxSize = 2 * kMostWaiting;
constexpr Time kRestPerLetter = 10us;

}  // namespace

Management::Management(Group& group, uint32_t slot) : agent(group, *this, slot), group_(group) {}

const cm::Mad* Management::mad_in(const wire::Packet& packet) {
  const bool valid = packet.traits.service == wire::Service::ud && packet.size == sizeof(cm::Mad) &&
                     packet.extension<wire::Deth>().qkey == cm::kManagementQkey && packet.intact();
  return valid ? &view<cm::Mad>(packet.payload) : nullptr;
}

void Management::fill(transport::Batch& batch, Time now) {
  transport::Connection envelope{group_.adapter.keys.table(), group_.stats.transport};
  if (now >= next_retry_) waiting_ = 0;
  size_t refused = waiting_;
  const LinkStat cause = group_.adapter.medium->facts.all_local ? LinkStat::tx_drop_port_stalled
                                                                : LinkStat::tx_drop_no_neighbour;
  const auto leaves = [&](const Letter& letter) {
    if (batch.full()) return false;
    const auto [route, closed] = group_.link->way_to(letter.destination, letter.qp, batch.size(), now);
    if (closed != nullptr) {
      const bool waits = letter.expiry >= now && refused < kMostWaiting;
      refused += waits ? 1 : 0;
      if (!waits) group_.stats.link.add(cause);
      return !waits;
    }
    envelope.route = route;
    envelope.peer_number = letter.qp;
    const cm::Mad& mad = leaving_[batch.size()] = letter.mad;
    batch
        .add(envelope, {.opcode = wire::Opcode::datagram,
                        .psn = psn_ += 1,
                        .payload = reinterpret_cast<const uint8_t*>(&mad),
                        .payload_size = sizeof mad})
        .append(wire::Deth{cm::kManagementQkey, wire::kManagementQp});
    return true;
  };
  outbox_.erase(std::remove_if(outbox_.begin() + static_cast<ptrdiff_t>(waiting_), outbox_.end(), leaves),
                outbox_.end());
  if (waiting_ == 0) next_retry_ = now + (static_cast<int64_t>(refused) - 1) * kRestPerLetter;
  waiting_ = refused;
}

void Management::send(const cm::Mad& mad, const wire::Address& gid, cm::Recipient recipient) {
  if (!gid.is_unicast() || !path_to(gid)) return group_.stats.link.add(LinkStat::tx_drop_no_neighbour);
  if (outbox_.size() == kOutboxSize) return group_.stats.link.add(LinkStat::tx_drop_port_stalled);
  const uint8_t traffic_class = group_.adapter.medium->facts.marking.class_for(0, false);
  outbox_.push_back({mad,
                     {gid, {.type_of_service = traffic_class}},
                     group_.link->management_qp(recipient),
                     now() + kPatience});
  if (!group_.in_call()) group_.flush();
}

Time Management::now() const { return group_.clock.now(); }

ibv_mtu Management::mtu() const { return group_.adapter.medium->facts.path_mtu; }

bool Management::owns(const wire::Address& ip) const { return group_.adapter.medium->owns(ip); }

Result<cm::Path> Management::path_to(const wire::Address& ip) const {
  return group_.adapter.medium->path_to(ip);
}

Result<uint32_t> Management::scope_of(const cm::SocketAddress& address) const {
  return group_.link->scope_of(address);
}

Result<cm::Claim> Management::claim(const cm::Binding& binding, const cm::Binding* old) {
  return group_.link->claim(binding, old);
}

bool Management::is_paused(const cm::Recipient& recipient, uint64_t& mark) {
  return group_.link->is_paused(recipient, mark);
}

}  // namespace rdmapmd::roce
