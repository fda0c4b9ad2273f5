#include "models/connectx3/qp.h"

namespace rdmapmd::model::connectx3 {
namespace {

using namespace qpc;

constexpr Places kPlaces{.pd = {5, 3},
                         .pkey_index = {0x1b, 1},
                         .timeout = {0x20, 1, 3},
                         .rnr_retries = {0x70, 4, 13, 3},
                         .rnr_retries_option = 13,
                         .path_at = 0x18,
                         .path_size = 44,
                         .log_message = kLogLongestMessage};
constexpr size_t kGidAt = 0x28, kMacAt = 0x3e, kMttAt = 0xc8;
constexpr Field kSpreads{0, 4, 13, 1}, kNoPrefetch{0xa, 1, 7}, kRoceMode{0xb, 1, 6};
constexpr Field kTagged{0x18, 1, 6, 1}, kCounter{0x1c, 1}, kGlobal{0x1d, 1, 7}, kSource{0x1d, 1, 0, 7},
    kLid{0x1e, 2};
constexpr Field kLinkType{0x20, 1, 0, 3}, kGidIndex{0x21, 1}, kHops{0x23, 1}, kTrafficClass{0x24, 4, 20, 8},
    kFlow{0x24, 4, 0, 20};
constexpr Field kPort{0x38, 1, 6, 1}, kPriority{0x38, 1, 3, 3}, kLevel{0x38, 1, 2, 4}, kVlanIndex{0x39, 1},
    kDefaultQp{0x41, 3};
constexpr Field kEntropy{0x80, 2}, kRecord{0xa0, 8}, kKeepsTag{0xc0, 4, 30, 1};

constexpr size_t kChunk = 64;
constexpr Field kOwner{0, 1, 7}, kSixteens{7, 1, 0, 6};

}  // namespace

// The queue with the wider entries comes first, and else the send queue.
Qp::Qp(Hca& owner, Command& command, const Block& given, Kind own_kind)
    : mellanox::Qp(owner, command, kPlaces, given, own_kind, owner.translation_at(given, kMttAt)),
      own_hca_(owner) {
  if (receives_.stride > sends_.stride)
    sends_.offset = receives_.entries * receives_.stride;
  else
    receives_.offset = sends_.entries * sends_.stride;
  // Linux gives an Ethernet queue less memory than its other half would need.
  if (kind != Kind::ethernet)
    pages_.check(sends_.entries * sends_.stride + receives_.entries * receives_.stride, false);
}

unsigned Qp::port() const { return context[kPort] + 1; }

void Qp::adopt(const Block& given, uint32_t options, Opcode opcode) {
  mellanox::Qp::adopt(given, options, opcode);
  if (opcode == Opcode::INIT2RTR_QP) context.set(kRoceMode, given[kRoceMode]);
  if (opcode == Opcode::RTR2RTS_QP) context.set(kEntropy, given[kEntropy]);
}

void Qp::check_path() {
  mellanox::Qp::check_path();
  require(context[kCounter] < kCounters || context[kCounter] == 0xff, "there is no counter {}",
          context[kCounter]);
  require(!connection_ || context[kLogFetchesIn] <= own_hca_.log_fetches,
          "there is no context memory for so many reads");
  if (is_on_infiniband())
    return require(kind <= Kind::qp1 && !context.has(kLinkType) && !context.has(kRoceMode),
                   "the path is for Ethernet");
  if (kind == Kind::qp1 || kind == Kind::qp1_v2)
    return require(context[kRoceMode] == (kind == Kind::qp1 ? 0U : 2U), "the RoCE mode is {}",
                   context[kRoceMode]);
  require(context[kLinkType] == 1, "the link type is not Ethernet");
  if (!connection_) return;
  require(context.has(kGlobal), "the path has no GRH");
  require((context[kRoceMode] == 2) == (own_hca_.ethernet_port(port()).version_of(context[kGidIndex]) == 2),
          "the RoCE mode is not the GID's");
}

Path Qp::path() const {
  const auto byte = [this](Field field) { return static_cast<uint8_t>(context[field]); };
  Path path{.port = port(),
            .global = context.has(kGlobal),
            .destination = context.raw<wire::Address>(kGidAt),
            .gid_index = context[kGidIndex],
            .source = context[kSource],
            .options = {static_cast<uint16_t>(0xc000 | context[kEntropy]), byte(kTrafficClass), byte(kHops),
                        context[kFlow]},
            .lid = context[kLid],
            .level = context[kLevel],
            .pkey_index = context[places.pkey_index],
            .next_hop = context.raw<wire::Mac>(kMacAt)};
  if (context.has(kTagged))
    path.tag = own_hca_.ethernet_port(port()).vlan(context[kVlanIndex]) | context[kPriority] << 13;
  return path;
}

void Qp::finish_path(const Block& request, Path& path) const {
  if (is_on_infiniband()) return;
  path.source = context[kSource];
  path.next_hop = request.raw<wire::Mac>(0x3a);
  if (request.has({0x10, 1, 5, 1})) path.tag = request[{0x38, 2}];
}

uint32_t Qp::posted_receives() const { return hca.card.dma_read(context.wide(kRecord), 4)[{0, 4}]; }

// A size of 0 is how a ring that Linux's Ethernet driver has not yet been round ends.
bool Qp::is_posted(uint32_t index) const {
  if (kind == Kind::xrc_target) return false;  // Linux leaves its send queue as it was allocated
  const Block control = pages_.read(sends_.at(index), 8);
  return control[kOwner] == index / sends_.entries % 2 && (kind != Kind::ethernet || control.has(kSixteens));
}

std::optional<Request> Qp::take_send() {
  if (!is_posted(sends_.consumed)) return check_headroom(), std::nullopt;
  const auto chunk = [this](size_t offset) {
    return pages_.read(
        sends_.offset + (sends_.consumed * sends_.stride + offset) % (sends_.entries * sends_.stride),
        kChunk);
  };
  const Block first = chunk(0);
  Request request{static_cast<uint16_t>(sends_.consumed),
                  first,
                  static_cast<uint8_t>(first[{3, 1, 0, 5}]),
                  first[{8, 4, 2, 2}] == 3,
                  first.has({7, 1, 6, 1}),
                  kChunk};
  const size_t size = 16 * size_t{request.entry[kSixteens]};
  if (size == 0 || (size > sends_.stride && kind != Kind::ethernet))
    throw Violation("QP {:#x} has a request of {} bytes", number, size);
  for (Bytes& bytes = request.entry.bytes; bytes.size() < size;)
    std::ranges::copy(chunk(bytes.size()).bytes, std::back_inserter(bytes));
  request.entry.bytes.resize(size);
  sends_.consumed += static_cast<uint32_t>((size - 1) / sends_.stride + 1);
  return request;
}

// The card reads ahead, and trusts each chunk that does not start with ones.
void Qp::check_headroom() const {
  if (!connection_ || kind == Kind::xrc_target || state == State::error || context.has(kNoPrefetch)) return;
  for (size_t offset = kChunk; offset < sends_.stride; offset += kChunk)
    if (pages_.read(sends_.at(sends_.consumed + 1) + offset, 4)[{0, 4}] != UINT32_MAX &&
        !is_posted(sends_.consumed))
      throw Violation("QP {:#x}: entry {} is not stamped", number, sends_.consumed + 1);
}

void Qp::ring(uint32_t uar, const Block* copy) {
  note_doorbell(uar);
  if (copy == nullptr) return;
  const size_t size = std::min(16 * size_t{(*copy)[kSixteens]}, kChunk);
  if (!std::ranges::equal(pages_.read(sends_.at((*copy)[{1, 2}]), size).bytes, copy->part(0, size)))
    throw Violation("QP {:#x}: BlueFlame's request is not the ring's", number);
}

void Qp::send_frame(const Request& request, Bytes frame) {
  if (is_on_infiniband()) return mellanox::Qp::send_frame(request, std::move(frame));
  if (frame.size() < sizeof(wire::Ethernet)) throw Violation("a frame has {} bytes", frame.size());
  if (kind == Kind::ethernet) {
    if (!request.solicited()) throw Violation("an Ethernet frame asks for an ICRC");
    if (request.entry.has({8, 4, 4, 2})) throw Violation("checksum offload is not modelled");
    if (request.entry.has({6, 1, 6, 1}))
      frame.insert(frame.begin() + 12, {0x81, 0, request.entry.bytes[4], request.entry.bytes[5]});
  } else {
    if (parse_frame(frame).version != (kind == Kind::qp1 ? 1U : 2U))
      throw Violation("QP {:#x} does not send that version of RoCE", number);
    const Bytes& entry = request.entry.bytes;
    const wire::Mac destination{entry[8], entry[9], entry[12], entry[13], entry[14], entry[15]};
    if (destination != view<wire::Ethernet>(frame.data()).destination)
      throw Violation("the control segment lacks the frame's destination");
    if (request.entry.has({11, 1, 0, 1}) != own_hca_.ethernet_port(port()).owns(destination))
      throw Violation("just a frame to the port itself forces a loopback");
    seal(frame);
  }
  hca.send(port(), std::move(frame));
}

void Qp::on_frame(const Arrival& arrival) {
  if (kind != Kind::ethernet || state != State::rts) return;
  if (context.has(kSpreads)) return static_cast<Qp&>(hca.qp(context[kDefaultQp])).on_frame(arrival);
  Arrival seen = arrival;
  if (seen.tag && context.has(kKeepsTag)) {
    seen.frame.insert(seen.frame.begin() + 12,
                      {0x81, 0, static_cast<uint8_t>(*seen.tag >> 8), static_cast<uint8_t>(*seen.tag)});
    seen.tag.reset();
  }
  scatter(seen.frame, {.opcode = IBV_WC_RECV}, false, seen);
}

Block Qp::completion_of(const Outcome& outcome) const {
  constexpr Field kOpcode{31, 1, 0, 5}, kIndex{0x18, 2};
  constexpr uint8_t kError = 0x1e;
  const auto& [wc, send_opcode, arrival] = outcome;
  const bool invalidates = (wc.wc_flags & IBV_WC_WITH_INV) != 0,
             immediate = (wc.wc_flags & IBV_WC_WITH_IMM) != 0;
  const uint8_t of_receive = wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM ? 0 : invalidates ? 3 : immediate ? 2 : 1;
  Block entry = Block(32).set({1, 3}, number).set({0x14, 4}, wc.byte_len).set(kIndex, wc.wr_id);
  entry.set({31, 1, 6, 1}, send_opcode ? 1 : 0).set(kOpcode, send_opcode.value_or(of_receive));
  entry.set({4, 4}, invalidates ? wc.invalidated_rkey : be32toh(wc.imm_data));
  entry.set({8, 1, 7}, (wc.wc_flags & IBV_WC_GRH) != 0 ? 1 : 0).set({9, 3}, wc.src_qp);
  if (arrival != nullptr && is_on_infiniband()) {
    entry.set({8, 1, 0, 7}, arrival->path_bits)
        .set({0xc, 1, 4}, arrival->level)
        .set({0xe, 2}, arrival->source_lid);
    if (!immediate) entry.set({4, 4}, arrival->pkey_index);
  }
  if (arrival != nullptr && arrival->source_mac) entry.put(0xe, *arrival->source_mac);
  if (arrival != nullptr && arrival->tag) entry.set({0, 1, 5, 1}, 1).set({0xc, 2}, *arrival->tag);
  if (wc.status != IBV_WC_SUCCESS) {
    std::fill(&entry.bytes[4], &entry.bytes[kIndex.offset], 0xee);
    entry.set(kOpcode, kError).set({0x1b, 1}, syndrome_of(wc.status));
  }
  if (kind == Kind::xrc_target) entry.set({8, 4}, srq->number);
  return entry;
}

}  // namespace rdmapmd::model::connectx3
