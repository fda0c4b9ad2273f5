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
    require(kRdmaQueues.has(number), "queue {} is not the PF's", number);
    require((is_cq ? cq_users : egress_users)[number] == 0, "queue {} changes under a connection", number);
    card_.host.record(fmt::format("RES {} {}", kNames.at(kind), creates ? "write" : "reset"),
                      wr.slice(at, kResourceSize));
    if (kind == FW_RI_RES_TYPE_SRQ) {
      change_srq(wr, at, creates);
    } else if (is_cq && creates) {
      require(wr.has({at + 16, 4, 15, 1}) && wr.has({at + 20, 2, 15, 1}),
              "CQ {} lacks the ingress queue flags of a CQ", number);
      look_up(sge.ingress, wr[queue_config::kIqInterruptIndex.after(at)], "ingress queue");
      sge.make_ingress(number, wr, at).is_cq = true;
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
    srqs.erase(number);
    sge.egress.erase(egress);
    return;
  }
  const uint32_t size = wr[{at + 40, 4}], address = wr[{at + 44, 4}], first = address / kSlot;
  require(kSrqs.has(number) && !srqs.contains(number), "SRQ {} cannot be made", number);
  require(std::has_single_bit(size) && size >= 16 && address % kSlot == 0 &&
              kRqtMemory.has(kRqtMemory.first + address + size * kSlot - 1),
          "an SRQ cannot have {} receives at {:#x}", size, address);
  for (const auto& [other, srq] : srqs)
    require(first >= srq.first_index + srq.busy.size() || srq.first_index >= first + size,
            "SRQ {} overlaps SRQ {}", number, other);
  sge.make_egress(egress, EgressQueue::Kind::shared_receive, wr, at);
  srqs.emplace(number, Srq{egress, wr[{at + 36, 4}], first, std::vector<bool>(size)});
}

ReceiveWr Resources::parse_receive(const Block& wr, const char* label) {
  require(wr[fw_wr::kOpcode] == FW_RI_RECV_WR, "a receive WR has the opcode {:#x}", wr[fw_wr::kOpcode]);
  ReceiveWr receive{parse_isgl(wr, 8)};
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
