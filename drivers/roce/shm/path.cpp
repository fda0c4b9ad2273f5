#include "roce/shm/path.h"

namespace rdmapmd::roce {

void ShmPath::share(uint32_t number, transport::PdId pd) {
  number_ = number;
  connection_ = ++context_.last_connection % wire::kQpNumberMask + 1;
  shared_ = &context_.self.inbox().qps[context_.group.numbers.index_of(number)];
  shared_->pd = pd;
  shared_->position = {connection_, path.qp.receive_psn().value()};
  if (context_.target != nullptr) path.qp.allow_direct();
}

void ShmPath::on_modified(const ibv_qp_attr& attributes) {
  if (shared_ == nullptr || context_.target == nullptr || context_.self.inherited()) return;
  path_mtu_ = static_cast<uint8_t>(attributes.path_mtu);
  const unsigned possible =
      IBV_ACCESS_REMOTE_WRITE | (attributes.max_dest_rd_atomic != 0 ? IBV_ACCESS_REMOTE_READ : 0);
  const unsigned access = attributes.qp_access_flags & possible;
  const SharedQp::State before =
      shared_->state.exchange({.connection = connection_ & wire::kQpNumberMask,
                               .path_mtu = path_mtu_,
                               .peer_qp = peer_qp & wire::kQpNumberMask,
                               .access = access & 0x3fU,
                               .takes_references = peer != nullptr && peer->memory() != nullptr,
                               .in_rtr = attributes.qp_state == IBV_QPS_RTR});
  if ((before.access & ~access) != 0) context_.target->wait_for_transfers();
}

// The peer also reads our send buffers, so this must end before the QP's WQEs are flushed.
void ShmPath::on_error_state() {
  SharedQp* shared = std::exchange(shared_, nullptr);
  if (shared == nullptr || context_.target == nullptr || context_.self.inherited()) return;
  shared->state = SharedQp::State{};
  context_.target->wait_for_transfers();
}

void ShmPath::on_peer_gone() {
  peer = nullptr;
  path.egress = Egress::exited_peer;
  path.qp.set_route(&path);
}

// The responder's side.

void ShmPath::catch_up() {
  if (shared_ == nullptr) return;
  const wire::Psn expected(shared_->position.load().expected_psn);
  if (expected != path.qp.receive_psn()) path.qp.on_transferred(expected);
}

[[gnu::noinline]] void ShmPath::on_transferred_record() {
  catch_up();
  path.qp.on_transferred(path.qp.receive_psn());
}

[[gnu::noinline]] void ShmPath::deliver_unusual(const wire::Packet& packet, Time now) {
  Counters<LinkStat>& stats = context_.group.stats.link;
  catch_up();
  const wire::Psn expected = path.qp.receive_psn();
  if (packet.bth().version() == 0) {
    path.qp.on_packet(packet, now);
  } else if (packet.size == sizeof(transport::Reference) && packet.traits.service == wire::Service::rc) {
    transport::Reference reference{};
    std::memcpy(&reference, packet.payload, sizeof reference);
    stats.add(LinkStat::rx_bytes, reference.length - sizeof reference);
    path.qp.on_reference(packet, reference, *this);
  } else {
    stats.add(LinkStat::rx_drop_malformed);
  }
  after_request(packet, expected);
}

bool ShmPath::read(const transport::Reference& reference, std::span<const wire::Segment> local) {
  for (bool may_retry = true; peer != nullptr && peer->memory() != nullptr; may_retry = false) {
    RemoteMemory::Transfer transfer(*peer->memory(), false);
    const auto* key = transfer && remote_state() ? transfer.find(reference.lkey) : nullptr;
    uint8_t* from = key != nullptr
                        ? key->translate(remote().pd, std::nullopt, reference.address, reference.length, 0)
                        : nullptr;
    if (from == nullptr) break;
    transfer.add(from, local);
    if (transfer.run() >= reference.length) return true;
    if (!may_retry || !transfer.was_revoked()) break;
  }
  if (shared_ != nullptr && (peer == nullptr || peer->memory() == nullptr)) {
    SharedQp::State state = shared_->state;
    state.takes_references = 0;
    shared_->state = state;
  }
  return false;
}

// The requester's side.

std::optional<SharedQp::State> ShmPath::remote_state() const {
  if (peer == nullptr) return std::nullopt;
  const SharedQp::State state = remote().state;
  const bool is_ours = state.connection != 0 && state.peer_qp == number_ && state.path_mtu == path_mtu_;
  return is_ours ? std::optional(state) : std::nullopt;
}

// A tap at either end must be shown every payload.
bool ShmPath::may_bypass_rings() const {
  return peer != nullptr && context_.group.tap.show == nullptr &&
         peer->inbox().has_tap.load(std::memory_order_relaxed) == 0;
}

bool ShmPath::prefers_direct(bool is_bulk, uint32_t posted, Time now) {
  return peer != nullptr && (is_bulk || peer->prefers_direct(posted, now)) && peer->memory() != nullptr &&
         may_bypass_rings();
}

bool ShmPath::peer_takes_references() const {
  const auto state = may_bypass_rings() ? remote_state() : std::nullopt;
  return state && state->takes_references != 0;
}

std::optional<wire::Psn> ShmPath::expected_psn() const {
  const auto state = may_bypass_rings() ? remote_state() : std::nullopt;
  if (!state) return std::nullopt;
  const SharedQp::Position position = remote().position;
  return position.connection == state->connection ? std::optional(wire::Psn(position.expected_psn))
                                                  : std::nullopt;
}

void ShmPath::on_waiting(Time now) {
  if (peer != nullptr) peer->recall_if_unread(now);
}

// The peer revokes any hazard that is held for long, even if it is invalidating some other key. So a second
// try is likely to succeed.
size_t ShmPath::transfer(bool writes, std::span<const Request> requests, wire::Psn psn) {
  size_t done = 0;
  for (int tries = 0; tries < 2 && done == 0 && peer->memory() != nullptr; ++tries) {
    RemoteMemory::Transfer transfer(*peer->memory(), writes);
    if (!transfer) break;
    done = try_transfer(transfer, writes, requests, psn);
    if (!transfer.was_revoked()) break;
  }
  const Time now = context_.group.clock.now();
  peer->policy.after_system_call(now);
  if (done != 0 && !announced_) announce_transfers(now);
  return done;
}

// This makes the checks that the responder would make. As in the responder, the rkey of a zero-length request
// is not checked.
size_t ShmPath::try_transfer(RemoteMemory::Transfer& transfer, bool writes, std::span<const Request> requests,
                             wire::Psn psn) {
  const unsigned access = writes ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ;
  const auto state = remote_state();
  if (!state || (state->access & access) == 0) return 0;
  SharedQp::Position position = remote().position;
  if (position.connection != state->connection || position.expected_psn != psn.value()) return 0;
  size_t allowed = 0;
  for (const Request& request : requests) {
    const auto* key = request.size != 0 ? transfer.find(request.rkey) : nullptr;
    uint8_t* address = key != nullptr
                           ? key->translate(remote().pd, peer_qp, request.address, request.remaining, access)
                           : nullptr;
    if (address == nullptr && request.size != 0) break;
    transfer.add(address, request.local);
    ++allowed;
  }
  const std::optional<size_t> moved = allowed != 0 ? transfer.run() : std::nullopt;
  size_t done = 0, bytes = 0;
  uint32_t packets = 0;
  for (; done < allowed && moved >= bytes + requests[done].size; ++done) {
    bytes += requests[done].size;
    packets += requests[done].packets;
  }
  if (done == 0) return 0;
  remote().position.compare_exchange_strong(position, {position.connection, (psn + packets).value()});
  transfer.count(packets, bytes);
  Counters<LinkStat>& stats = context_.group.stats.link;
  stats.add(writes ? LinkStat::tx_frames : LinkStat::rx_frames, packets);
  stats.add(writes ? LinkStat::tx_bytes : LinkStat::rx_bytes, bytes);
  stats.add(writes ? LinkStat::direct_writes : LinkStat::direct_reads, done);
  return done;
}

// A QP in RTR raises IBV_EVENT_COMM_EST for its first request, which it would otherwise never see.
void ShmPath::announce_transfers(Time now) {
  const auto state = remote_state();
  if (state && state->in_rtr != 0) {
    RingWriter* writer = peer->writer(now);
    if (writer == nullptr) return;
    writer->write({.bth = {.pkey = wire::kDefaultPkey, .congestion_and_qp = peer_qp}},
                  Record::Kind::transferred);
  }
  announced_ = true;
}

}  // namespace rdmapmd::roce
