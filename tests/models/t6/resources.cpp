#include "models/t6/resources.h"

#include <algorithm>
#include <bit>

namespace rdmapmd::model::t6 {

std::vector<Place> parse_places(const Block& request, size_t at) {
  require(request[{at, 1}] == 0x83, "a request has no scatter list");
  std::vector<Place> places(request[{at + 2, 2}]);
  for (Place& place : places) {
    place = {request[{at + 8, 4}], request.wide({at + 16, 8}), request[{at + 12, 4}]};
    at += 16;
  }
  return places;
}

void Resources::change(const Block& request) {
  constexpr size_t kEach = 48;
  constexpr std::array kNames{"SQ", "RQ", "CQ", "SRQ"};
  for (size_t at = 16; at < 16 + kEach * request[{3, 1}]; at += kEach) {
    const uint32_t kind = request[{at, 1}], number = request[{at + 4, 4}];
    const bool makes = request[{at + 1, 1}] == 0, is_cq = kind == 2;
    require(kRdmaQueues.has(number), "queue {} is not the function's", number);
    require((is_cq ? cq_users : egress_users)[number] == 0, "queue {} changes under a connection", number);
    card_.host.record(fmt::format("RES {} {}", kNames.at(kind), makes ? "write" : "reset"),
                      request.part(at, kEach));
    if (kind == 3) {
      change_srq(request, at, makes);
    } else if (is_cq && makes) {
      require(request.has({at + 16, 4, 15, 1}) && request.has({at + 20, 2, 15, 1}), "CQ {} is made as no CQ",
              number);
      look_up(queues.ingress, request[{at + 16, 4, 0, 12}], "ingress queue");
      queues.make_ingress(number, request, at).is_cq = true;
    } else if (is_cq) {
      require(queues.ingress.erase(number) == 1, "there is no CQ {}", number);
    } else {
      require(makes, "the model does not know how a QP's queue is reset");
      require(look_up(queues.ingress, request[{at + 18, 2}], "CQ").is_cq, "queue {} names no CQ", number);
      queues.make_egress(number, kind == 0 ? Egress::Kind::send : Egress::Kind::receive, request, at);
    }
  }
}

void Resources::change_srq(const Block& request, size_t at, bool makes) {
  const uint32_t egress = request[{at + 4, 4}], number = request[{at + 32, 4}];
  if (!makes) {
    require(look_up(srqs, number, "SRQ").egress == egress, "SRQ {} has another egress queue", number);
    srqs.erase(number);
    queues.egress.erase(egress);
    return;
  }
  const uint32_t size = request[{at + 40, 4}], address = request[{at + 44, 4}], first = address / kSlot;
  require(kSrqs.has(number) && !srqs.contains(number), "SRQ {} cannot be made", number);
  require(std::has_single_bit(size) && size >= 16 && address % kSlot == 0 &&
              kReceiveTable.has(kReceiveTable.first + address + size * kSlot - 1),
          "an SRQ cannot have {} receives at {:#x}", size, address);
  for (const auto& [other, srq] : srqs)
    require(first >= srq.first_index + srq.busy.size() || srq.first_index >= first + size,
            "SRQ {} overlaps SRQ {}", number, other);
  queues.make_egress(egress, Egress::Kind::shared_receive, request, at);
  srqs.emplace(number, SharedQueue{egress, request[{at + 36, 4}], first, std::vector<bool>(size)});
}

Receive Resources::parse_receive(const Block& request, const char* label) {
  require(request[{0, 1}] == 0x17, "a receive has the opcode {:#x}", request[{0, 1}]);
  Receive receive{parse_places(request, 8)};
  require(receive.places.size() <= 4, "a receive has {} parts", receive.places.size());
  card_.host.record(fmt::format("WR {} of {}", label, receive.places.size()), request.bytes);
  return receive;
}

void Resources::load(uint32_t egress) {
  SharedQueue& srq =
      std::ranges::find(srqs, egress, [](const auto& each) { return each.second.egress; })->second;
  while (const auto request = queues.fetch(egress)) {
    require(!srq.busy[srq.next], "an SRQ's ring runs over slot {}, which has not completed", srq.next);
    srq.busy[srq.next] = true;
    srq.posted.emplace_back(parse_receive(*request, "shared receive")).index = srq.first_index + srq.next;
    srq.next = static_cast<uint32_t>((srq.next + 1) % srq.busy.size());
  }
}

}  // namespace rdmapmd::model::t6
