// The fuzz targets for frames that the software adapter receives from the network.
#include <fmt/format.h>
#include <rte_ethdev.h>

#include "common/neighbours.h"
#include "common/vlan.h"
#include "fuzz/scenario.h"
#include "fuzz/targets.h"
#include "support/require.h"
#include "support/ring_port.h"
#include "wire/frame.h"
#include "wire/tcp.h"

namespace rdmapmd::test::fuzz {
namespace {

constexpr size_t kHeaders = 128, kMaxSeen = 32;

wire::LocalAddresses addresses_of(size_t side) {
  const auto last = static_cast<uint8_t>(side + 1);
  return {{2, 0, 192, 0, 2, last},
          0xc0000200U + last,
          wire::Address::of(gid_of(fmt::format("2001:db8::{}", last)))};
}

// Connects two net_ring ports. While `input` is set, it decides whether each frame is delivered, dropped or
// mutated.
class MutatingFabric final : public Fabric {
 public:
  explicit MutatingFabric(uint32_t own_vlan) : vlan(own_vlan) {}

  [[nodiscard]] std::string devargs(Side side) const override {
    return fmt::format("roce,port={},descriptors=256,{}{}", RingPort::id(side), address_devargs(side),
                       vlan != 0 ? fmt::format(",vlan={}", vlan) : "");
  }
  Cable& cable() override { throw std::logic_error("this fabric has no cable"); }
  void break_srq(rdmapmd_srq* /*srq*/) override {}

  void pump() override {
    for (const size_t from : {0U, 1U}) {
      while (std::optional<Bytes> frame = port(from).take()) {
        if (input == nullptr) {
          give(1 - from, *frame);
          continue;
        }
        if (seen_.size() < kMaxSeen) seen_.emplace_back(1 - from, *frame);
        const uint32_t fate = input->below(8);
        if (fate < 5) give(1 - from, *frame);
        if (fate == 4 || fate > 5) give(1 - from, mutated(*frame));
      }
    }
  }

  void give(size_t side, const Bytes& frame) { port(side).give(frame); }

  [[nodiscard]] bool has_all_mbufs() const {
    return ports_.a.has_all_mbufs() && ports_.b.has_all_mbufs() && rte_mempool_full(pool) != 0;
  }

  // Injects an earlier frame, usually mutated, or one that is taken from the input.
  void inject_frame() {
    const std::span own = input->take(seen_.empty() || input->one_in(8) ? input->byte() : 0);
    if (!own.empty()) return give(input->below(2), with_checksums({own.begin(), own.end()}));
    if (seen_.empty()) return;
    const auto& [side, frame] = seen_[input->below(seen_.size())];
    port(side).segment_size = input->among<size_t>({SIZE_MAX, 100, 30});
    port(side).pool = input->one_in(4) ? pool : nullptr;
    give(side, input->one_in(4) ? frame : mutated(frame));
    port(side).segment_size = SIZE_MAX;
    port(side).pool = nullptr;
  }

  // ARP and neighbour discovery trust any sender, so this ends the fuzzing and tells each side the true MAC
  // address.
  void restore_neighbours() {
    input = nullptr;
    seen_.clear();
    for (const size_t side : {0U, 1U})
      for (const wire::Address& address :
           {wire::Address::of(addresses_of(side).ip), addresses_of(side).ip6}) {
        const auto request = wire::NeighbourMessage::request(addresses_of(1 - side), address);
        give(side, tagged({request.bytes.data(), request.size}, vlan));
      }
  }

  const uint32_t vlan;
  Input* input = nullptr;
  bool mutates_payloads = false;
  rte_mempool* pool = nullptr;

 private:
  RingPort& port(size_t side) { return side == 0 ? ports_.a : ports_.b; }

  // Most frames get a valid IP checksum and ICRC, or few would get past those checks.
  [[nodiscard]] Bytes with_checksums(Bytes bytes) const {
    if (bytes.size() < sizeof(wire::Ipv6UdpHeaders) + sizeof(wire::Bth) &&
        bytes.size() > sizeof(wire::Ethernet) && (bytes[12] == 0x86 || bytes[14] >> 4 == 6))
      return bytes;
    if (bytes.size() < sizeof(wire::Ipv4UdpHeaders) + sizeof(wire::Bth) + wire::kIcrcSize ||
        input->one_in(16))
      return bytes;
    return Frame{std::move(bytes)}.update_checksums().bytes;
  }

  [[nodiscard]] Bytes mutated(Bytes frame) const {
    if (input->one_in(6))
      frame.resize(input->one_in(4) ? input->below(4400) : frame.size() + input->below(33) - 16);
    const size_t skipped = std::min(frame.size(), input->one_in(8) ? 0 : sizeof(wire::Ipv4UdpHeaders));
    const std::span rest = std::span(frame).subspan(skipped);
    input->mutate(mutates_payloads ? rest : rest.first(std::min(rest.size(), kHeaders / 2)));
    return with_checksums(std::move(frame));
  }

  RingPorts ports_;
  std::vector<std::pair<size_t, Bytes>> seen_;  // each with its destination side
};

// Keeps the devices open from one input to the next. It is never destroyed, because EAL may be cleaned up
// first.
struct PersistentTestbed {
  explicit PersistentTestbed(uint32_t vlan)
      : wire(*new MutatingFabric(vlan)), testbed(std::unique_ptr<Fabric>(&wire), pool) {
    wire.pool = pool;
  }

  void check_still_works() {
    wire.restore_neighbours();
    testbed.turn();
    const std::array before{testbed.a.objects(), testbed.b.objects()};
    std::ignore = testbed.b.cm_events();
    for (const uint8_t gid_index : {uint8_t{0}, uint8_t{1}}) {
      const Pair pair{testbed.a.make_qp(), testbed.b.make_qp()};
      testbed.join(testbed.a, testbed.b, pair, {.gid_index = gid_index});
      post(pair.a, {.opcode = IBV_WR_RDMA_WRITE,
                    .sg_list = {testbed.sides[0].read_only.sge(0, 8)},
                    .remote = testbed.sides[1].writable.at(0)});
      ibv_wc wc{};
      testbed.until([&] { return rdmapmd_poll_cq(testbed.a.cq, &wc, 1) == 1; });
      require(wc.status == IBV_WC_SUCCESS &&
                  testbed.sides[1].writable.word() == testbed.sides[0].read_only.word(),
              "a new connection works");
    }
    testbed.a.destroy_since(before[0]);
    testbed.b.destroy_since(before[1]);
    // Each turn receives only one burst of the injected frames.
    for (int turns = 0; !wire.has_all_mbufs(); testbed.turn()) require(++turns < 100, "every frame is freed");
  }

  Pool pool{1023, 4600};
  MutatingFabric& wire;
  Testbed testbed;
};

void fuzz_wire(Input& input, bool cm_only) {
  static PersistentTestbed& state = *new PersistentTestbed(0);
  {
    Scenario scenario(state.testbed, input);
    state.wire.input = &input;
    state.wire.mutates_payloads = cm_only;
    while (cm_only && !input.has_ended()) {
      if (input.one_in(4)) state.wire.inject_frame();
      scenario.cm_step();
      scenario.turn();
    }
    scenario.run([] { state.wire.inject_frame(); });
    state.wire.restore_neighbours();
    scenario.finish(true);
  }
  state.check_still_works();
}

// The ICMPv6 checksum also covers the pseudo-header: the addresses, the length and the protocol.
void fix_icmpv6_checksum(Bytes& frame) {
  constexpr size_t kSourceAt = 22, kMessageAt = 54, kSumAt = 56;
  if (frame.size() < kSumAt + 2) return;
  view<Be16>(&frame[kSumAt]) = 0;
  uint32_t sum = static_cast<uint32_t>(frame.size() - kMessageAt) + wire::Ipv6::kIcmp;
  for (size_t at = kSourceAt; at + 1 < frame.size(); at += 2) sum += view<Be16>(&frame[at]);
  view<Be16>(&frame[kSumAt]) = static_cast<uint16_t>(~wire::Ipv4::fold(sum));
}

// Returns a mutated ARP or neighbour discovery message from side a to side b, either a request or a reply.
Bytes discovery_frame(Input& input) {
  const wire::LocalAddresses a = addresses_of(0), b = addresses_of(1);
  const bool v6 = input.one_in(2);
  const auto request_of_b = wire::NeighbourMessage::request(b, v6 ? a.ip6 : wire::Address::of(a.ip));
  const auto reply =
      wire::NeighbourMessage::parse({request_of_b.bytes.data(), request_of_b.size}).value().reply(a);
  const auto frame = input.one_in(2)
                         ? reply.value()
                         : wire::NeighbourMessage::request(a, v6 ? b.ip6 : wire::Address::of(b.ip));
  Bytes bytes(frame.bytes.data(), frame.bytes.data() + frame.size);
  if (input.one_in(4)) bytes.resize(input.below(kHeaders));
  input.mutate(bytes);
  if (v6 && !input.one_in(8)) fix_icmpv6_checksum(bytes);
  return bytes;
}

}  // namespace

void frames(Input& input) { fuzz_wire(input, false); }

void cm(Input& input) { fuzz_wire(input, true); }

// Feeds the software adapter, and also a bare neighbour table and the TCP reset code, as the card drivers use
// them.
void discovery(Input& input) {
  static PersistentTestbed& state = *new PersistentTestbed(5);
  static const Log log("fuzz");
  const wire::LocalAddresses self = addresses_of(1);
  NeighbourTable neighbours(self, {[](const wire::ControlFrame& sent, Time) {
                                     require(sent.size <= sent.bytes.size(), "a reply fits its frame");
                                     return true;
                                   },
                                   [](Neighbour&) {}, log});
  const NeighbourRef held = neighbours.resolve(addresses_of(0).ip6, {}).first;
  for (Time now{}; !input.has_ended(); now += std::chrono::milliseconds(50) * input.byte()) {
    Bytes frame = discovery_frame(input);
    if (frame.size() >= sizeof(wire::Ethernet)) frame = tagged(frame, state.wire.vlan);
    if (input.one_in(8)) input.mutate(frame);
    state.wire.give(1, frame);
    state.testbed.turn();

    const Bytes bare = untagged(frame, state.wire.vlan),
                exact(bare.begin(), bare.end());  // no spare capacity, so ASan sees overruns
    if (const auto message = wire::NeighbourMessage::parse(exact)) neighbours.reply_and_update(*message, now);
    std::ignore = wire::tcp_reset_for(exact, self);
    if (neighbours.deadline() <= now) neighbours.run_timers(now);
    require((held->state().mac[0] & 1) == 0, "a neighbour's MAC address is unicast");
  }
  state.check_still_works();
}

}  // namespace rdmapmd::test::fuzz
