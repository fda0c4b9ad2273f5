#include "models/t6/resources.h"

#include <algorithm>
#include <bit>

#include "models/t6/layout.h"

namespace rdmapmd::model::t6 {

std::vector<TaggedBuffer> parse_isgl(const Block& wr, size_t at) {
  require(wr[{at, 1}] == FW_RI_DATA_ISGL, "a WR has no ISGL");
  std::vector<TaggedBuffer> sges(wr[{at + 2, 2}]);
  for (TaggedBuffer& buffer : sges) {
    buffer = {wr[{at + 8, 4}], wr.wide({at + 16, 8}), wr[{at + 12, 4}]};
    at += 16;
  }
  return sges;
}

void Resources::run_res_wr(const Block& wr) {
  constexpr size_t kResourceSize = 48;
  constexpr std::array kNames{"SQ", "RQ", "CQ", "SRQ"};
  for (size_t at = 16; at < 16 + kResourceSize * wr[{3, 1}]; at += kResourceSize) {
    const uint32_t kind = wr[{at, 1}], number = wr[{at + 4, 4}];
    const bool creates = wr[{at + 1, 1}] == 0, is_cq = kind == FW_RI_RES_TYPE_CQ;
    require(capabilities.rdma_queues.has(number), "queue {} is not the PF's", number);
    require((is_cq ? cq_users : egress_users)[number] == 0, "queue {} changes under a connection", number);
    card_.host.record(fmt::format("RES {} {}", kNames.at(kind), creates ? "write" : "reset"),
                      wr.slice(at, kResourceSize));
    if (kind == FW_RI_RES_TYPE_SRQ) {
      change_srq(wr, at, creates);
    } else if (is_cq && creates) {
      require(wr.has({at + 16, 4, 15, 1}) && wr.has({at + 20, 2, 15, 1}) &&
                  wr.has(queue_config::kIqMayOverflow.after(at)),
              "CQ {} lacks the ingress queue flags of a CQ", number);
      IngressQueue& queue = sge.make_ingress(number, wr, at);
      queue.is_cq = true;
      queue.target = sge.relative(queue.target);
    } else if (is_cq) {
      require(sge.ingress.erase(number) == 1, "there is no CQ {}", number);
    } else {
      require(creates, "the model does not know how a QP's queue is reset");
      require(look_up(sge.ingress, wr[queue_config::kEqIqId.after(at)], "CQ").is_cq, "queue {} names no CQ",
              number);
      sge.make_egress(
          number, kind == FW_RI_RES_TYPE_SQ ? EgressQueue::Kind::send : EgressQueue::Kind::receive, wr, at);
    }
  }
}

void Resources::change_srq(const Block& wr, size_t at, bool creates) {
  const uint32_t egress = wr[{at + 4, 4}], number = wr[{at + 32, 4}];
  if (!creates) {
    require(look_up(srqs, number, "SRQ").egress == egress, "SRQ {} has another egress queue", number);
    release_rqt(srqs.at(number).first_index);
    srqs.erase(number);
    sge.free_egress(egress);
    return;
  }
  const uint32_t size = wr[{at + 40, 4}];
  require(number < capabilities.srqs.size() && !srqs.contains(number), "SRQ {} cannot be made", number);
  sge.make_egress(egress, EgressQueue::Kind::shared_receive, wr, at);
  srqs.emplace(number, Srq{egress, wr[{at + 36, 4}], claim_rqt(wr[{at + 44, 4}], size, egress),
                           std::vector<bool>(size)});
}

// Linux gives each queue a power of two of RQT entries, 16 at least. Index 0 is refused, because in an abort
// it means that no receive was in use.
uint32_t Resources::claim_rqt(uint32_t offset, uint32_t entries, uint32_t egress) {
  const uint32_t first = static_cast<uint32_t>(offset / kSlot);
  require(std::has_single_bit(entries) && entries >= 16 && first != 0 && offset % kSlot == 0 &&
              offset + entries * kSlot <= capabilities.rqt.size(),
          "the RQT has no {} entries at {:#x}", entries, offset);
  require(2 * entries >= sge.egress.at(egress).slots, "the RQT has less room than egress queue {}", egress);
  const auto next = rqt_claims_.lower_bound(first + entries);
  require(next == rqt_claims_.begin() || std::prev(next)->second <= first,
          "two queues share the RQT at {:#x}", offset);
  rqt_claims_[first] = first + entries;
  return first;
}

ReceiveWr Resources::parse_receive(const Block& wr, const char* label) {
  require(wr[fw_wr::kOpcode] == FW_RI_RECV_WR, "a receive WR has the opcode {:#x}", wr[fw_wr::kOpcode]);
  ReceiveWr receive{parse_isgl(wr, 8)};
  require(wr.bytes.size() == 16 + 16 * receive.sges.size(), "a receive WR's length is not that of its SGEs");
  require(receive.sges.size() <= 4, "a receive WR has {} SGEs", receive.sges.size());
  card_.host.record(fmt::format("WR {} of {}", label, receive.sges.size()), wr.bytes);
  return receive;
}

void Resources::load(uint32_t egress) {
  Srq& srq = std::ranges::find(srqs, egress, [](const auto& each) { return each.second.egress; })->second;
  while (const auto wr = sge.fetch(egress)) {
    require(!srq.busy[srq.next], "an SRQ's ring runs over slot {}, which has not completed", srq.next);
    srq.busy[srq.next] = true;
    srq.posted.emplace_back(parse_receive(*wr, "shared receive")).index = srq.first_index + srq.next;
    srq.next = static_cast<uint32_t>((srq.next + 1) % srq.busy.size());
  }
}

}  // namespace rdmapmd::model::t6
