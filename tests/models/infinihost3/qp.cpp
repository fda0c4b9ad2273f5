#include "models/infinihost3/qp.h"

namespace rdmapmd::model::infinihost3 {
namespace {

using namespace qpc;

constexpr Places kPlaces{.pd = {0x65, 3},
                         .pkey_index = {0x23, 1},
                         .timeout = {0x28, 1, 3},
                         .rnr_retries = {0x24, 1, 5},
                         .rnr_retries_option = 15,
                         .path_at = 0x20,
                         .path_size = 32,
                         .log_message = 31};
constexpr Field kPort{0x20, 1, 0, 2}, kRingKey{0x6c, 4}, kSignalsAll{0x70, 4, 3, 1}, kSendOffset{0x80, 4},
    kSendRecord{0x84, 4};
constexpr Field kCompletesReceives{0x90, 4, 3, 1}, kFetchMemory{0x98, 4}, kReceiveRecord{0xa4, 4};
// Of the two words with which a request describes the next.
constexpr Field kNextOffset{0, 4, 6}, kNextOpcode{3, 1, 0, 5}, kRung{7, 1, 7}, kFence{7, 1, 6, 1},
    kNextSixteens{7, 1, 0, 6};

Translation ring_of(Hca& hca, const Block& context) {
  const uint64_t sends = uint64_t{16} << context[kLogSendStride] << context[kLogSends];
  return hca.keys.ring(context[kPlaces.pd], context[kRingKey], context[kSendOffset] + sends, false);
}

}  // namespace

// The receive queue comes first.
Qp::Qp(Hca& owner, Command& command, const Block& given, Kind own_kind)
    : mellanox::Qp(owner, command, kPlaces, given, own_kind, ring_of(owner, given)),
      sends_record_(owner.record(given[kUar], given[kSendRecord], Hca::Purpose::sends, number)),
      receives_record_(owner.record(given[kUar], given[kReceiveRecord], Hca::Purpose::receives, number)) {
  sends_.offset = context[kSendOffset];
  require(sends_.offset % sends_.stride == 0 && sends_.offset >= receives_.entries * receives_.stride,
          "the send queue is misplaced");
  require(srq != nullptr || receives_.stride >= 64, "receives have {} bytes", receives_.stride);
  require(context.has(kCompletesReceives), "receives would not complete");
  pages_.check(sends_.offset + sends_.entries * sends_.stride, false);
  hca.port(context[kPort]);
}

unsigned Qp::port() const { return context[kPort]; }

void Qp::adopt(const Block& given, uint32_t options, Opcode opcode) {
  const uint32_t own_port = (options >> 11 & 1) != 0 ? given[kPort] : port();
  mellanox::Qp::adopt(given, options, opcode);
  context.set(kPort, own_port);
}

void Qp::check_path() {
  mellanox::Qp::check_path();
  require(context[kMtu] <= IBV_MTU_2048, "the MTU code is {}", context[kMtu]);
  std::ignore = hca.memory.bus_address(context[kFetchMemory], "read");
}

Path Qp::path() const {
  return {.port = port(),
          .global = context.has({0x25, 1, 7}),
          .destination = context.raw<wire::Address>(0x30),
          .gid_index = context[{0x29, 1}],
          .source = context[{0x25, 1, 0, 7}],
          .options = {0, static_cast<uint8_t>(context[{0x2c, 4, 20, 8}]), context.bytes[0x2b],
                      context[{0x2c, 4, 0, 20}]},
          .lid = context[{0x26, 2}],
          .level = context[{0x2c, 1, 4}],
          .pkey_index = context[places.pkey_index]};
}

void Qp::finish_path(const Block& request, Path& path) const {
  if (request[{0x1a, 1, 4}] != 3) throw Violation("a datagram's address does not allow 2 KiB");
  if (!path.global && request[{0x2f, 1}] != 2) throw Violation("an address with no GID must end with 2");
  if (path.global) path.gid_index -= (port() - 1) << kLogGids;
}

// It counts the requests, and repeats the link to the first.
void Qp::ring(uint32_t uar, const Block& doorbell) {
  note_doorbell(uar);
  const auto first = static_cast<uint32_t>(sends_.consumed + links_.size());
  const uint32_t end = first + doorbell[{0, 1}];
  if (end == first || doorbell[{1, 2}] != first % 0x10000 || sends_record_()[{0, 4}] != end % 0x10000)
    throw Violation("QP {:#x}: the doorbell or its record does not follow request {}", number, first);
  if (end - sends_.consumed > sends_.entries) throw Violation("QP {:#x}: the send queue overflows", number);
  for (uint32_t index = first; index != end; ++index) {
    const Block& link = links_.emplace_back(pages_.read(sends_.at(index - 1), 8));
    if (uint64_t{64} * link[kNextOffset] != sends_.at(index) || !link.has(kRung) ||
        !link.has(kNextSixteens) || size_t{16} * link[kNextSixteens] > sends_.stride)
      throw Violation("QP {:#x}: the link to request {} is {:#x}", number, index, link.wide({0, 8}));
    if (index == first && (doorbell[kNextOpcode] != link[kNextOpcode] ||
                           doorbell[{3, 1, 5, 1}] != link[kFence] || doorbell[{7, 1}] != link[kNextSixteens]))
      throw Violation("QP {:#x}: the doorbell and the link differ", number);
  }
}

// For the record, a request's first two words become those that describe it, less its place.
std::optional<Request> Qp::take_send() {
  if (links_.empty()) return std::nullopt;
  const Block link = links_.front();
  links_.pop_front();
  Block entry = pages_.read(sends_.at(sends_.consumed), size_t{16} * link[kNextSixteens]);
  entry.set({0, 8}, link.wide({0, 8})).set(kNextOffset, 0);
  const uint32_t opcode = link[kNextOpcode];
  if (opcode < 0x08 || opcode > 0x12) throw Violation("there is no opcode {:#x}", opcode);
  return Request{static_cast<uint16_t>(sends_.consumed++),
                 entry,
                 static_cast<uint8_t>(opcode),
                 entry.has({8, 4, 3, 1}) || context.has(kSignalsAll),
                 link.has(kFence),
                 1024};
}

// The receives are a circle, and all have one size.
std::vector<ibv_sge> Qp::scatter_list(const Block& entry) const {
  const size_t size = size_t{16} * entry[kNextSixteens];
  if (entry[{0, 4}] != receives_.at(receives_.consumed + 1) || size == 0 || size > receives_.stride)
    throw Violation("QP {:#x}: receive {} has the link {:#x}", number, receives_.consumed,
                    entry.wide({0, 8}));
  Block used = entry;
  used.bytes.resize(size);
  return Receive::list_in(used, 16);
}

// A receive has the opcode of its message's last packet.
Block Qp::completion_of(const Outcome& outcome) const {
  constexpr Field kOpcode{0x1c, 1};
  const auto& [wc, send_opcode, arrival] = outcome;
  const auto index = static_cast<uint32_t>(wc.wr_id);
  Block entry = Block(32)
                    .set({0, 4}, number)
                    .set({0x18, 4}, send_opcode      ? sends_.at(index)
                                    : srq != nullptr ? index * srq->stride
                                                     : receives_.at(index));
  if (wc.status != IBV_WC_SUCCESS)
    return entry.set({4, 8}, UINT64_MAX)
        .set({0x10, 1}, syndrome_of(wc.status))
        .set(kOpcode, send_opcode ? 0xff : 0xfe);
  entry.set({0x14, 4}, wc.byte_len);
  if (send_opcode) return entry.set(kOpcode, *send_opcode).set({0x1d, 1}, 0x80);
  const bool immediate = (wc.wc_flags & IBV_WC_WITH_IMM) != 0,
             is_whole = arrival != nullptr || wc.byte_len <= 128U << context[kMtu];
  const unsigned last = wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM ? 0x09 : immediate ? 0x03 : 0x02;
  entry.set(kOpcode, (kind == Kind::rc ? 0 : kind == Kind::uc ? 0x20 : 0x60) | (last + (is_whole ? 2 : 0)));
  entry.set({0x10, 4}, immediate || arrival == nullptr ? be32toh(wc.imm_data) : arrival->pkey_index << 16);
  if (arrival == nullptr) return entry;
  entry.set({9, 3}, wc.src_qp).set({0xc, 1, 4}, arrival->level).set({0xe, 2}, arrival->source_lid);
  return entry.set({0xd, 1}, arrival->path_bits | (arrival->grh ? 0x80 : 0));
}

}  // namespace rdmapmd::model::infinihost3
