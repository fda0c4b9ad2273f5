#include "models/connectx3/qp.h"

#include "models/connectx3/layout.h"

namespace rdmapmd::model::connectx3 {
namespace {

using namespace qpc;

constexpr FamilyLayout kLayout{.pd = {5, 3},
                               .pkey_index = {0x1b, 1},
                               .timeout = {0x20, 1, 3},
                               .rnr_retries = {0x70, 4, 13, 3},
                               .rnr_retries_option = 13,
                               .path_offset = 0x18,
                               .path_size = 44,
                               .log_message = kLogMaxMessage};
// The QPC fields that only this family has (Linux's struct mlx4_qp_context and struct mlx4_qp_path).
constexpr size_t kRgidOffset = 0x28, kDmacOffset = 0x3e, kMttOffset = 0xc8;
constexpr Field kRss{0, 4, 13, 1}, kNoPrefetch{0xa, 1, 7}, kRoceMode{0xb, 1, 6};
constexpr Field kHasVlan{0x18, 1, 6, 1}, kCounterIndex{0x1c, 1}, kGrh{0x1d, 1, 7},
    kMlidOrSmacIndex{0x1d, 1, 0, 7}, kRlid{0x1e, 2};
constexpr Field kLinkType{0x20, 1, 0, 3}, kGidIndex{0x21, 1}, kHopLimit{0x23, 1},
    kTrafficClass{0x24, 4, 20, 8}, kFlowLabel{0x24, 4, 0, 20};
constexpr Field kPort{0x38, 1, 6, 1}, kPriority{0x38, 1, 3, 3}, kSl{0x38, 1, 2, 4}, kVlanIndex{0x39, 1},
    kForceEthVlan{0x3a, 1, 3, 1}, kDefaultQp{0x41, 3};
constexpr Field kEntropy{0x80, 2}, kDoorbellRecord{0xa0, 8}, kNoVlanStrip{0xc0, 4, 30, 1};

constexpr Field kSchedQueue{0x38, 1};

// The card reads a send queue in chunks, and this far beyond its last WQE (Linux's sq_spare_wqes).
constexpr size_t kChunk = 64, kReadAhead = 2048;
// The control segment's ownership bit, and the WQE's size in units of 16 bytes.
constexpr Field kOwner{0, 1, 7}, kDs{7, 1, 0, 6};
constexpr Field kBlueFlameQpn{4, 3};

// Checks that the driver left zero the reserved bytes and those that only the card writes: the alternate
// path, the PSN that was last acknowledged, and the counters of messages and of WQEs.
void check_unused_fields(const Block& given) {
  for (const auto& [start, end] : {std::pair<size_t, size_t>{0x3c, 0x3e},
                                   {0x44, 0x70},
                                   {0x74, 0x78},
                                   {0x82, 0x90},
                                   {0xb0, 0xc0},
                                   {0xc4, 0xc8},
                                   {0xc9, 0xcb},
                                   {0xd0, kSize}})
    for (size_t at = start; at < end; ++at) require(given.bytes[at] == 0, "byte {:#x} of the QPC is set", at);
}

}  // namespace

// The queue with the larger stride comes first in the buffer. With equal strides the send queue does.
Qp::Qp(Hca& owner, Command& command, const Block& given, Kind own_kind)
    : mellanox::Qp(owner, command, kLayout, given, own_kind, owner.mtt_range_at(given, kMttOffset)),
      own_hca_(owner) {
  if (rq_.stride > sq_.stride)
    sq_.offset = rq_.entries * rq_.stride;
  else
    rq_.offset = sq_.entries * sq_.stride;
  rq_record_ = owner.doorbell_record_at(context.wide(kDoorbellRecord));
  // Linux's Ethernet driver uses one queue of each QP, and allocates too little memory for the other.
  if (kind == Kind::ethernet) return;
  pages_.check(sq_.entries * sq_.stride + rq_.entries * rq_.stride, false);
  watch_queues();
  check_unused_fields(given);
  if (kind == Kind::xrc_target) return;
  require(context.has(kNoPrefetch) || sq_.entries * sq_.stride > kReadAhead,
          "the send queue is shorter than the card reads ahead");
  require(!is_posted(0) && !is_posted(sq_.entries - 1), "the card owns a WQE of a new send queue");
  read_ahead();
}

unsigned Qp::port() const { return context[kPort] + 1; }
unsigned Qp::roce_version() const { return context[kRoceMode] == 2 ? 2 : 1; }

void Qp::apply_transition(const Block& given, uint32_t optpar, Opcode opcode) {
  if (kind != Kind::ethernet) check_unused_fields(given);
  mellanox::Qp::apply_transition(given, optpar, opcode);
  if (opcode == Opcode::INIT2RTR_QP) context.set(kRoceMode, given[kRoceMode]);
  if (opcode == Opcode::RTR2RTS_QP) context.set(kEntropy, given[kEntropy]);
}

void Qp::check_path() {
  mellanox::Qp::check_path();
  constexpr uint32_t kNoCounter = 0xff, kQp0Queue = 0x3f, kDataQueue = 0x83;
  require(context[kCounterIndex] == kNoCounter ||
              (context[kCounterIndex] < hca.caps.counters && hca.init_params.has(hca_param::kCounters)),
          "there is no counter {}", context[kCounterIndex]);
  // The bits that the masks leave out hold the port and the SL.
  require(kind == Kind::qp0 ? (context[kSchedQueue] & 0xbf) == kQp0Queue
                            : (context[kSchedQueue] & 0x83) == kDataQueue,
          "the scheduling queue is {:#x}", context[kSchedQueue]);
  require(!connection_ || context[kLogRraMax] <= own_hca_.log_rdmarc_per_qp,
          "the RDMARC table is too small for the responder resources");
  if (is_on_infiniband())
    return require(kind <= Kind::qp1 && !context.has(kLinkType) && !context.has(kRoceMode),
                   "the path is for Ethernet");
  if (kind == Kind::qp1 || kind == Kind::qp1_v2)
    return require(context[kRoceMode] == (kind == Kind::qp1 ? 0U : 2U), "the RoCE mode is {}",
                   context[kRoceMode]);
  require(context[kLinkType] == 1, "the link type is not Ethernet");
  if (!connection_) return;
  require(context.has(kGrh), "the path has no GRH");
  require(
      (context[kRoceMode] == 2) == (own_hca_.ethernet_port(port()).roce_version_of(context[kGidIndex]) == 2),
      "the RoCE mode is not the GID's");
}

Path Qp::path() const {
  const auto byte = [this](Field field) { return static_cast<uint8_t>(context[field]); };
  Path path{.port = port(),
            .global = context.has(kGrh),
            .destination = context.raw<wire::Address>(kRgidOffset),
            .gid_index = context[kGidIndex],
            .source = context[kMlidOrSmacIndex],
            .options = {static_cast<uint16_t>(0xc000 | context[kEntropy]), byte(kTrafficClass),
                        byte(kHopLimit), context[kFlowLabel]},
            .lid = context[kRlid],
            .sl = context[kSl],
            .pkey_index = context[layout.pkey_index],
            .next_hop = context.raw<wire::Mac>(kDmacOffset),
            .roce_version = roce_version()};
  // Linux's _mlx4_set_path sets these two VLAN flags together.
  require(context.has(kHasVlan) == context.has(kForceEthVlan),
          "a path with a VLAN must force it, and no other may");
  if (context.has(kHasVlan))
    path.vlan_tag = own_hca_.ethernet_port(port()).vlan(context[kVlanIndex]) | context[kPriority] << 13;
  return path;
}

void Qp::finish_path(const Block& wqe, Path& path) const {
  if (is_on_infiniband()) return;
  path.source = context[kMlidOrSmacIndex];
  path.next_hop = wqe.raw<wire::Mac>(0x3a);
  path.roce_version = roce_version();
  if (wqe.has({0x10, 1, 5, 1})) path.vlan_tag = wqe[{0x38, 2}];
}

// On its first pass over a TX ring, Linux's Ethernet driver ends the posted WQEs with one of size 0.
bool Qp::is_posted(uint32_t index) const {
  if (kind == Kind::xrc_target) return false;  // Linux never initialises its SQ
  const Block control = pages_.read(sq_.at(index), 8);
  return control[kOwner] == index / sq_.entries % 2 && (kind != Kind::ethernet || control.has(kDs));
}

std::optional<SendWqe> Qp::fetch_send_wqe() {
  if (!is_posted(sq_.consumed)) return read_ahead(), std::nullopt;
  const auto chunk = [this](size_t offset) {
    return pages_.read(sq_.offset + (sq_.consumed * sq_.stride + offset) % (sq_.entries * sq_.stride),
                       kChunk);
  };
  const Block first = chunk(0);
  SendWqe wqe{static_cast<uint16_t>(sq_.consumed),
              first,
              static_cast<uint8_t>(first[ctrl_seg::kOpcode]),
              first[ctrl_seg::kCqUpdate] == 3,
              first.has(ctrl_seg::kFence),
              kChunk};
  const size_t size = 16 * size_t{wqe.entry[kDs]};
  if (size == 0 || (size > sq_.stride && kind != Kind::ethernet))
    throw Violation("QP {:#x} has a WQE of {} bytes", number, size);
  for (Bytes& bytes = wqe.entry.bytes; bytes.size() < size;)
    std::ranges::copy(chunk(bytes.size()).bytes, std::back_inserter(bytes));
  wqe.entry.bytes.resize(size);
  if (kind != Kind::ethernet) check_wqe(wqe);
  sq_.consumed += static_cast<uint32_t>((size - 1) / sq_.stride + 1);
  return wqe;
}

// The card may have read any chunk as soon as its first word was valid, so that word must be its last store.
void Qp::check_wqe(const SendWqe& wqe) const {
  const size_t size = wqe.entry.bytes.size();
  const uint64_t start = sq_.at(wqe.index);
  for (size_t at = 0; at < size; at += kChunk) {
    if (wqe.entry[{at, 4}] == UINT32_MAX)
      throw Violation("QP {:#x}: WQE {} has a stamp in it", number, wqe.index);
    // BlueFlame adds the QPN to the second word of a WQE that is valid already.
    const size_t from = at == 0 && wqe.entry.has(kBlueFlameQpn) ? 8 : at + 4;
    const size_t end = at == 0 ? size : std::min(size, at + kChunk);
    hca.card.require_ordered(pages_.extent(start + from, end - from), pages_.extent(start + at, 4),
                             at == 0 ? "a send WQE" : "a chunk of a send WQE");
  }
  if (!connection_) return;
  using namespace ctrl_seg;
  constexpr Field kImmediate{12, 4};
  require_only(Block(16).put(0, wqe.entry.raw<std::array<uint8_t, 16>>(0)), "a control segment",
               {kOwner, kIndex, kOpcode, kBlueFlameQpn, kFence, kDs, is_xrc() ? send_wqe::kRemoteSrqn : kDs,
                kStrongOrder, kCqUpdate, send_wqe::kSolicited, kImmediate});
  if (wqe.entry.has(kCqUpdate) != wqe.signaled) throw Violation("a WQE asks for half a CQE");
  if ((wqe.opcode == OPCODE_BIND_MW || wqe.opcode == OPCODE_LOCAL_INVAL) && !wqe.entry.has(kStrongOrder))
    throw Violation("a WQE that changes a key lets later ones overtake it");
}

// The card takes each chunk that it reads ahead as valid, unless it starts with 0xffffffff. So the driver
// must have stamped them (Linux's stamp_send_wqe). The next WQE is left out, because it may be half written,
// and so is a UD QP, whose driver may write WQEs behind one that waits for its address.
void Qp::read_ahead() const {
  if (kind == Kind::xrc_target || kind == Kind::ethernet || (kind == Kind::ud && state != State::init) ||
      state == State::error || context.has(kNoPrefetch))
    return;
  for (size_t ahead = sq_.stride; ahead < kReadAhead; ahead += kChunk) {
    const uint32_t index = sq_.consumed + static_cast<uint32_t>(ahead / sq_.stride);
    if (ahead % sq_.stride != 0 && pages_.read(sq_.at(index) + ahead % sq_.stride, 4)[{0, 4}] != UINT32_MAX &&
        !is_posted(sq_.consumed))
      throw Violation("QP {:#x}: WQE {} is within the card's read-ahead, and is not stamped", number, index);
  }
}

void Qp::ring(uint32_t uar, const Block* blue_flame_wqe) {
  note_doorbell(uar);
  if (blue_flame_wqe == nullptr) return;
  const size_t size = std::min(16 * size_t{(*blue_flame_wqe)[kDs]}, kChunk);
  if (!std::ranges::equal(pages_.read(sq_.at((*blue_flame_wqe)[ctrl_seg::kIndex]), size).bytes,
                          blue_flame_wqe->slice(0, size)))
    throw Violation("QP {:#x}: the BlueFlame WQE differs from the one in the send queue", number);
}

void Qp::send_frame(const SendWqe& wqe, Bytes frame) {
  if (is_on_infiniband()) return mellanox::Qp::send_frame(wqe, std::move(frame));
  if (frame.size() < sizeof(wire::Ethernet)) throw Violation("a frame has {} bytes", frame.size());
  if (kind == Kind::ethernet) {
    if (!wqe.solicited()) throw Violation("an Ethernet frame asks for an ICRC");
    if (wqe.entry.has(ctrl_seg::kChecksums)) throw Violation("checksum offload is not modelled");
    if (wqe.entry.has(ctrl_seg::kInsertVlan))
      frame.insert(frame.begin() + 12, {0x81, 0, wqe.entry.bytes[4], wqe.entry.bytes[5]});
  } else {
    if (parse_frame(frame).version != (kind == Kind::qp1 ? 1U : 2U))
      throw Violation("QP {:#x} does not send that version of RoCE", number);
    const Bytes& entry = wqe.entry.bytes;
    const wire::Mac destination{entry[8], entry[9], entry[12], entry[13], entry[14], entry[15]};
    if (destination != view<wire::Ethernet>(frame.data()).destination)
      throw Violation("the control segment lacks the frame's destination");
    if (wqe.entry.has(ctrl_seg::kForceLoopback) != own_hca_.ethernet_port(port()).owns(destination))
      throw Violation("force loopback must be set if and only if the frame is for this port");
    fill_icrc(frame);
  }
  hca.send(port(), std::move(frame));
}

void Qp::on_frame(const RxFrame& rx) {
  if (kind != Kind::ethernet || state != State::rts) return;
  if (context.has(kRss)) return static_cast<Qp&>(hca.qp(context[kDefaultQp])).on_frame(rx);
  RxFrame seen = rx;
  if (seen.vlan_tag && context.has(kNoVlanStrip)) {
    seen.frame.insert(seen.frame.begin() + 12, {0x81, 0, static_cast<uint8_t>(*seen.vlan_tag >> 8),
                                                static_cast<uint8_t>(*seen.vlan_tag)});
    seen.vlan_tag.reset();
  }
  scatter(seen.frame, {.opcode = IBV_WC_RECV}, false, seen);
}

Block Qp::encode_cqe(const Completion& completion) const {
  constexpr Field kOpcode{31, 1, 0, 5}, kIndex{0x18, 2};
  constexpr uint8_t kError = 0x1e;
  const auto& [wc, send_opcode, rx] = completion;
  const bool invalidates = (wc.wc_flags & IBV_WC_WITH_INV) != 0,
             immediate = (wc.wc_flags & IBV_WC_WITH_IMM) != 0;
  const uint8_t receive_opcode = wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM ? 0
                                 : invalidates                          ? 3
                                 : immediate                            ? 2
                                                                        : 1;
  Block cqe = Block(32).set(cqe::kQpn, number).set(cqe::kByteCount, wc.byte_len).set(kIndex, wc.wr_id);
  cqe.set(cqe::kIsSend, send_opcode ? 1 : 0).set(kOpcode, send_opcode.value_or(receive_opcode));
  cqe.set(cqe::kImmediate, invalidates ? wc.invalidated_rkey : be32toh(wc.imm_data));
  cqe.set(cqe::kGrh, (wc.wc_flags & IBV_WC_GRH) != 0 ? 1 : 0).set(cqe::kRemoteQpn, wc.src_qp);
  if (rx != nullptr && is_on_infiniband()) {
    cqe.set(cqe::kPathBits, rx->path_bits).set(cqe::kSl, rx->sl).set(cqe::kRlid, rx->source_lid);
    if (!immediate) cqe.set(cqe::kImmediate, rx->pkey_index);
  }
  if (rx != nullptr && rx->source_mac) cqe.put(0xe, *rx->source_mac);
  if (rx != nullptr && rx->vlan_tag) cqe.set(cqe::kHasVlan, 1).set(cqe::kSlAndVlan, *rx->vlan_tag);
  if (wc.status != IBV_WC_SUCCESS) {
    std::fill(&cqe.bytes[4], &cqe.bytes[kIndex.offset], 0xee);
    cqe.set(kOpcode, kError).set(cqe::kSyndrome, syndrome_of(wc.status));
  }
  if (kind == Kind::xrc_target) cqe.set(cqe::kXrcSrqn, srq->number);
  return cqe;
}

}  // namespace rdmapmd::model::connectx3
