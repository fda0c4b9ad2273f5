#include "sim/host.h"

#include "support/require.h"
#include "transport/regions.h"

#include <random>

namespace rdmapmd::test {
namespace {

constexpr transport::PdId kPd = 1;
constexpr uint32_t kSendDepth = 64;

std::pmr::memory_resource& heap() { return *std::pmr::new_delete_resource(); }

// All hosts share one table, because it is large.
transport::RegionTable& regions() {
  static transport::RegionTable table{std::mt19937()};
  return table;
}

wire::LocalAddresses local_addresses(uint8_t index) {
  return {.mac = {2, 0, 0, 0, 0, static_cast<uint8_t>(index + 1)}, .ip = 0xc0000201U + index};
}

void erase_offer(wire::TxPacket& packet) {
  const wire::OpcodeTraits traits = wire::traits_of(packet.bth.opcode);
  auto& reth = view<wire::Reth>(&packet.extension[traits.has_xrceth ? sizeof(wire::Xrceth) : 0]);
  if (traits.operation == wire::Operation::write && traits.first && reth.rkey == wire::Sack::kProbeKey)
    reth = {};
}

}  // namespace

Host::Host(uint8_t index, uint32_t srq_size)
    : scheduler(heap(), regions(), stats),
      srq(heap(), {.pd = kPd, .capacity = srq_size, .max_sge = 3, .listener = this}),
      other_srq(heap(), {.pd = kPd, .capacity = srq_size, .max_sge = 3, .listener = this}),
      self_(local_addresses(index)),
      index_(index),
      cq_(heap(), 4096, *this) {}

Host::~Host() {
  for (const auto& [key, bytes] : memory_) regions().remove(key);
}

ibv_sge Host::allocate(uint32_t size, uint64_t iova) {
  Bytes bytes(size + 1);
  const auto host = reinterpret_cast<uintptr_t>(bytes.data());
  if (iova == 0) iova = host;
  const uint32_t key =
      regions().add({.pd = kPd, .access = kAllAccess, .iova = iova, .length = size, .host = host});
  memory_[key] = std::move(bytes);
  return {iova, size, key};
}

std::span<uint8_t> Host::bytes(const ibv_sge& sge) const {
  if (!memory_.contains(sge.lkey)) throw std::logic_error("the memory is another host's");
  return {regions().translate(kPd, sge.lkey, sge.addr, sge.length, 0), sge.length};
}

transport::QueuePair& Host::connect(uint32_t number, ibv_qp_attr attributes, wire::Service service,
                                    uint8_t sender) {
  const bool xrc = service == wire::Service::xrc;
  const transport::QueuePair::Options options{
      .number = number,
      .pd = kPd,
      .send = {.capacity = kSendDepth, .max_sge = 3, .max_inline = 400, .router = this},
      .send_cq = &cq_,
      .receive_cq = &cq_,
      .receives = xrc ? nullptr : &srq,
      .listener = *this,
      .service = service};
  transport::QueuePair& qp = qps_.try_emplace(number, scheduler, options).first->second;
  attributes.qp_access_flags = kAllAccess;
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    attributes.qp_state = state;
    qp.modify(attributes);
  }
  const wire::LocalAddresses peer = local_addresses(index_ == 0 ? sender : 0);
  wire::Route& route = routes_[number] = {
      self_, wire::Address::of(peer.ip), {.type_of_service = attributes.ah_attr.grh.traffic_class}};
  route.set_next_hop(peer.mac);
  qp.set_route(&route);
  if (!xrc) return qp;
  sequences_[number] = transport::TargetShard::first_sequence(0, attributes.rq_psn);
  for (size_t index = 0; index < 2; ++index)
    shards_.try_emplace({number, number_of_srq(index)}, *this, index, number, attributes)
        .first->second.target.qp.set_route(&route);
  return qp;
}

bool Host::has_failed(uint32_t number) const {
  return sequences_.contains(number) ? failed_targets_.contains(number)
                                     : qps_.at(number).state() == IBV_QPS_ERR;
}

std::optional<transport::XrcDomain::Srq> Host::Shard::find(uint32_t number) {
  if (number != number_of_srq(index)) return std::nullopt;
  return Srq{kPd, index == 0 ? host.srq : host.other_srq, host.cq_};
}

std::vector<Frame> Host::emit(Time now) {
  static transport::Batch batch;
  batch.clear();
  scheduler.fill(batch, now);
  std::vector<wire::TxPacket> packets(batch.packets().begin(), batch.packets().end());
  if (is_foreign) std::ranges::for_each(packets, erase_offer);
  std::vector<Frame> frames;
  std::vector<uint8_t*> places;
  for (const wire::TxPacket& packet : packets)
    places.push_back(frames.emplace_back(Frame{Bytes(wire::frame_size(packet))}).bytes.data());
  wire::write_frames(packets, places.data(), wire::icrc_kernels().front());
  return frames;
}

void Host::deliver(const Frame& frame, Time now) {
  wire::Packet packet{};
  if (wire::parse_frame(frame.bytes, self_, wire::icrc_kernels().front(), packet) != wire::FrameKind::roce)
    return;
  wire::TxPacket plain{.bth = packet.bth()};
  if (is_foreign && packet.size == 0 && packet.icrc_ok()) {
    std::copy_n(packet.extensions(), packet.traits.extension_size, plain.extension.begin());
    erase_offer(plain);
    packet.header = &plain.bth;
    packet.icrc = nullptr;
  }
  if (is_foreign && packet.icrc_ok())
    require(packet.traits.operation != wire::Operation::selective_acknowledge && packet.bth().span() == 0,
            "a peer that is not ours sees only standard packets");
  const uint32_t number = packet.bth().destination_qp();
  if (packet.traits.has_xrceth) {
    if (const auto shard = shards_.find({number, packet.srq()}); shard != shards_.end())
      shard->second.target.on_packet(packet, now);
  } else if (const auto qp = qps_.find(number); qp != qps_.end()) {
    // Not every link has the fast path, so some packets avoid it.
    const bool tries_fast_path = packet.is_plain_middle() && packet.bth().psn().value() % 4 != 0;
    if (!tries_fast_path || !qp->second.on_middle(packet, now)) qp->second.on_packet(packet, now);
  }
}

std::vector<ibv_wc> Host::poll() {
  std::vector<ibv_wc> completions(cq_.size());
  cq_.poll(completions);
  return completions;
}

}  // namespace rdmapmd::test
