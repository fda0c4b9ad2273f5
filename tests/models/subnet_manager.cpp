#include "models/subnet_manager.h"

#include "models/mellanox/infiniband_port.h"

namespace rdmapmd::model {
namespace {

constexpr size_t kLrhOffset = 14, kMadOffset = 28, kMadSize = 256, kSmpDataOffset = 64;
constexpr uint32_t kDirectedRouteClass = 0x81;

}  // namespace

bool SubnetManager::intercept(const Bytes& frame) {
  if (frame.size() != kLrhOffset + kMadOffset + kMadSize + 4) return false;
  Block whole;
  whole.bytes = frame;
  if (whole[{kLrhOffset, 1, 4}] != 15 && whole[{kLrhOffset + 2, 2}] != kOwnLid) return false;
  received.emplace_back(kMadSize).put(0, whole.raw<std::array<uint8_t, kMadSize>>(kLrhOffset + kMadOffset));
  return true;
}

// The directed route has one hop, out of the SM's port 1.
Block SubnetManager::request(uint32_t attribute, const std::optional<Block>& data) const {
  Block mad = Block(kMadSize)
                  .set({0, 1}, 1)
                  .set({1, 1}, kDirectedRouteClass)
                  .set({2, 1}, 1)
                  .set({3, 1}, data ? 2 : 1);
  mad.set({6, 2}, 0x0101)
      .set({16, 2}, attribute)
      .set({24, 8}, mkey)
      .set({32, 4}, UINT32_MAX)
      .set({129, 1}, 1);
  if (data) std::ranges::copy(data->bytes, &mad.bytes[kSmpDataOffset]);
  return mad;
}

void SubnetManager::send(const Block& mad, uint16_t lid) {
  const bool is_smp = (mad[{1, 1}] | 0x80) == kDirectedRouteClass;
  Block packet(kMadOffset + kMadSize + 4);
  packet.set({0, 1, 4}, is_smp ? 15 : 0)
      .set({1, 1}, 2)
      .set({2, 2}, lid)
      .set({4, 2}, packet.bytes.size() / 4)
      .set({6, 2}, lid == 0xffff ? lid : kOwnLid);
  packet.put(8, wire::Bth{wire::Opcode::ud_send_only, 0, wire::kDefaultPkey, is_smp ? 0U : 1U});
  packet.put(20, is_smp ? wire::Deth{} : wire::Deth{0x80010000, 1});
  std::ranges::copy(mad.bytes, &packet.bytes[kMadOffset]);
  transmit_(mellanox::wrap_infiniband(packet.bytes));
}

Block SubnetManager::get_or_set(uint32_t attribute, const std::optional<Block>& data) {
  constexpr int kMaxTurns = 100'000;
  received.clear();
  send(request(attribute, data));
  for (int i = 0; i < kMaxTurns && received.empty(); ++i) turn();
  // Expect a GetResp with the direction bit set, status 0 and a return path.
  if (received.empty() || received.front()[{3, 4}] != 0x81800001 || !received.front().has({193, 1}))
    throw Violation("the port gives no valid GetResp for attribute {:#x}", attribute);
  const Block response = std::exchange(received, {}).front();
  return Block(64).put(0, response.raw<std::array<uint8_t, 64>>(kSmpDataOffset));
}

void SubnetManager::activate() {
  const uint32_t lid = get_or_set(kNodeInfo)[{26, 2}];
  Block info = get_or_set(kPortInfo).set({16, 2}, lid).set({18, 2}, kOwnLid);
  for (const ibv_port_state state : {IBV_PORT_ARMED, IBV_PORT_ACTIVE})
    get_or_set(kPortInfo, info.set({32, 1}, state));
}

}  // namespace rdmapmd::model
