#include "mlx4/raw_qp.h"

namespace rdmapmd::mlx4 {
namespace {

using Role = RawQp::Role;

constexpr uint32_t kSendDepth = 240, kSendSlots = 256, kSendSize = 256, kLongestRequest = 256;

uint32_t receives_for(Role role) { return role == Role::qp1 ? 256 : role == Role::ethernet ? 64 : 1; }

// A receive that is too short would let any host end the QP.
uint32_t receive_size_for(Role role, const Port& port) {
  return role == Role::ethernet ? port.settings.mtu + Port::kFrameOverhead : 4096 + kChunk;
}

uint32_t qp1_of(const RawQp::Home& home) {
  return static_cast<uint32_t>(home.hca.special_qps.start()) + 1 + home.port.number;
}

}  // namespace

RawQp::RawQp(const Home& home, Role role)
    : role_(role),
      key_(home.domain.key()),
      receive_size_(receive_size_for(role, home.port)),
      own_mac_(home.port.mac),
      outgoing_(home.hca.dma, size_t{kSendSlots} * kSendSize),
      incoming_(home.hca.dma, size_t{receives_for(role)} * receive_size_),
      sent_(home.hca, kSendSlots - 1, home.uar, home.events.eq()),
      received_(home.hca, receives_for(role), home.uar, home.events.eq()),
      subscription_(home.events, {EventRouter::Kind::cq, received_.number()}, home.inbox, *this),
      own_number_(role == Role::qp1 ? nullptr : std::make_unique<Number>(home.hca.qps)),
      qp_(home.hca, own_number_ ? static_cast<uint32_t>(own_number_->start()) : qp1_of(home),
          {QpService::raw, home.domain.pd(), home.uar, sent_.number(), received_.number()},
          SendRing::shape_for(kSendDepth, kLongestRequest), {receives_for(role), sizeof(DataSegment)}) {
  start(home.port);
}

void RawQp::start(const Port& port) {
  constexpr uint8_t kAnyFrame = 0xff, kMads = IBV_MTU_4096 << 5 | 11;
  const bool ethernet = role_ == Role::ethernet;
  const QpContext always{.mtu_and_log_message = ethernet ? kAnyFrame : kMads,
                         .path = {.timeout_and_link_type = ethernet ? QpPath::kEthernet : uint8_t{0}}};
  QpChange init{.optional = ethernet ? 0 : QpChange::kPkey | QpChange::kQkey, .context = always};
  if (ethernet)
    init.context.ethernet_flags = QpContext::kKeepVlanTags;
  else
    init.context.qkey = cm::kManagementQkey;
  qp_.move(QpState::init, init);

  for (uint64_t slot = 0; slot < qp_.receives.shape.entries; ++slot) post_receive(slot);
  QpChange ready{.optional = QpChange::kCounter, .context = always};
  ready.context.path = port.path();
  ready.context.path.timeout_and_link_type = always.path.timeout_and_link_type;
  ready.context.path.forced = ethernet ? 0 : QpPath::kManagement;
  ready.context.roce_mode = role_ == Role::qp1_v2_sender ? QpContext::kRoceV2 : 0;
  qp_.move(QpState::rtr, ready);
  QpChange sending{.context = always};
  if (port.speaks_v2()) sending.context.source_port = source_port_for(number(), 0);
  qp_.move(QpState::rts, sending);
}

void RawQp::post_receive(uint64_t slot) {
  ibv_sge buffer{incoming_.address() + slot * receive_size_, receive_size_, key_};
  qp_.receives.post({.wr_id = slot, .sg_list = &buffer, .num_sge = 1});
  qp_.publish_receives();
}

void RawQp::receive(const std::function<void(std::span<const uint8_t>)>& take) {
  received_.drain(qp_.receives.shape.entries, [&](const Cqe& cqe, size_t) {
    const uint64_t slot = qp_.receives.complete();
    if (cqe.opcode() != Cqe::kError) take({incoming_.data() + slot * receive_size_, cqe.length});
  });
  seen_.store(received_.consumed(), std::memory_order_relaxed);
  // Only now, when the completions have made room for those of these receives.
  while (qp_.receives.waiting() < qp_.receives.shape.entries)
    post_receive(qp_.receives.head % qp_.receives.shape.entries);
}

// The card switches a frame by the copy of its destination in the control segment.
void RawQp::send(const wire::Mac& to, std::span<const uint8_t> headers, std::span<const uint8_t> payload) {
  SendRing& ring = qp_.sends;
  sent_.drain(kSendSlots, [&](const Cqe& cqe, size_t) { ring.complete(cqe.index); });
  if (ring.room() == 0) return;
  const size_t offset = size_t{ring.slot(ring.head)} * kSendSize;
  std::ranges::copy(payload, outgoing_.data() + offset);

  uint8_t* const start = ring.at(ring.head);
  uint8_t* const pointer = write_inline(start, sizeof(ControlSegment), headers);
  constexpr std::array<uint8_t, 4> kRoomForIcrc{};
  const uint8_t* end = pointer + sizeof(DataSegment);
  if (role_ != Role::ethernet) end = write_inline(start, static_cast<size_t>(end - start), kRoomForIcrc);
  write_pointer(pointer, {outgoing_.address() + offset, static_cast<uint32_t>(payload.size()), key_});

  auto& control = view<ControlSegment>(start);
  control.size = static_cast<uint32_t>(end - start) / 16;
  control.flags = uint32_t{view<Be16>(to.data())} << 16 | ControlSegment::kSignaled |
                  (role_ == Role::ethernet ? ControlSegment::kNoIcrc : 0) |
                  (to == own_mac_ ? ControlSegment::kLoopback : 0);
  control.immediate = view<Be32>(&to[2]);
  ring.hand_over(ring.head, SendOpcode::send);
  ring.advance();
  qp_.ring();
}

}  // namespace rdmapmd::mlx4
