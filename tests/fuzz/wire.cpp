// The targets whose input comes to the software adapter from the wire.
#include <fmt/format.h>
#include <rte_ethdev.h>

#include "common/neighbours.h"
#include "common/vlan.h"
#include "fuzz/scene.h"
#include "fuzz/targets.h"
#include "support/require.h"
#include "support/ring_port.h"
#include "wire/tcp.h"

namespace rdmapmd::test::fuzz {
namespace {

constexpr size_t kHeaders = 128, kMostSeen = 32;

wire::LocalAddresses addresses_of(size_t side) {
  const auto last = static_cast<uint8_t>(side + 1);
  return {{2, 0, 192, 0, 2, last},
          0xc0000200U + last,
          wire::Address::of(gid_of(fmt::format("2001:db8::{}", last)))};
}

// Two ring ports. While it has an input, that decides what becomes of each frame.
class Wire final : public Fabric {
 public:
  explicit Wire(uint32_t own_vlan) : vlan(own_vlan) {}

  [[nodiscard]] std::string devargs(Side side) const override {
    return fmt::format("roce,port={},descriptors=256,{}{}", RingPort::id(side), place_of(side),
                       vlan != 0 ? fmt::format(",vlan={}", vlan) : "");
  }
  Cable& cable() override { throw std::logic_error("it has none"); }
  void break_srq(rdmapmd_srq* /*srq*/) override {}

  void pump() override {
    for (const size_t from : {0U, 1U}) {
      while (std::optional<Bytes> frame = port(from).take()) {
        if (input == nullptr) {
          give(1 - from, *frame);
          continue;
        }
        if (seen_.size() < kMostSeen) seen_.emplace_back(1 - from, *frame);
        const uint32_t fate = input->below(8);
        if (fate < 5) give(1 - from, *frame);
        if (fate == 4 || fate > 5) give(1 - from, spoilt(*frame));
      }
    }
  }

  void give(size_t side, const Bytes& frame) { port(side).give(frame); }

  [[nodiscard]] bool has_all_mbufs() const {
    return ports_.a.has_all_mbufs() && ports_.b.has_all_mbufs() && rte_mempool_full(pool) != 0;
  }

  // One that has passed, changed or not, or one of the input's own.
  void forge() {
    const std::span own = input->take(seen_.empty() || input->one_in(8) ? input->byte() : 0);
    if (!own.empty()) return give(input->below(2), sealed({own.begin(), own.end()}));
    if (seen_.empty()) return;
    const auto& [side, frame] = seen_[input->below(seen_.size())];
    port(side).piece_size = input->among<size_t>({SIZE_MAX, 100, 30});
    port(side).pool = input->one_in(4) ? pool : nullptr;
    give(side, input->one_in(4) ? frame : spoilt(frame));
    port(side).piece_size = SIZE_MAX;
    port(side).pool = nullptr;
  }

  // ARP and its kin trust anyone, so each side is told the truth again.
  void calm_down() {
    input = nullptr;
    seen_.clear();
    for (const size_t side : {0U, 1U})
      for (const wire::Address& address :
           {wire::Address::of(addresses_of(side).ip), addresses_of(side).ip6}) {
        const auto question = wire::NeighbourMessage::request(addresses_of(1 - side), address);
        give(side, tagged({question.bytes.data(), question.size}, vlan));
      }
  }

  const uint32_t vlan;
  Input* input = nullptr;
  bool aims_at_payloads = false;
  rte_mempool* pool = nullptr;

 private:
  RingPort& port(size_t side) { return side == 0 ? ports_.a : ports_.b; }

  // Mostly with right sums, or little would get past them.
  [[nodiscard]] Bytes sealed(Bytes bytes) const {
    if (bytes.size() < sizeof(wire::Ipv6UdpHeaders) + sizeof(wire::Bth) &&
        bytes.size() > sizeof(wire::Ethernet) && (bytes[12] == 0x86 || bytes[14] >> 4 == 6))
      return bytes;
    if (bytes.size() < sizeof(wire::Ipv4UdpHeaders) + sizeof(wire::Bth) + wire::kIcrcSize ||
        input->one_in(16))
      return bytes;
    return Frame{std::move(bytes)}.seal().bytes;
  }

  [[nodiscard]] Bytes spoilt(Bytes frame) const {
    if (input->one_in(6))
      frame.resize(input->one_in(4) ? input->below(4400) : frame.size() + input->below(33) - 16);
    const size_t envelope = std::min(frame.size(), input->one_in(8) ? 0 : sizeof(wire::Ipv4UdpHeaders));
    const std::span rest = std::span(frame).subspan(envelope);
    input->spoil(aims_at_payloads ? rest : rest.first(std::min(rest.size(), kHeaders / 2)));
    return sealed(std::move(frame));
  }

  RingPorts ports_;
  std::vector<std::pair<size_t, Bytes>> seen_;  // with the side that it is for
};

// The devices stay open from input to input. It is never destroyed, since EAL may end first.
struct Live {
  explicit Live(uint32_t vlan) : wire(*new Wire(vlan)), stage(std::unique_ptr<Fabric>(&wire), pool) {
    wire.pool = pool;
  }

  void expect_to_work() {
    wire.calm_down();
    stage.turn();
    const std::array before{stage.a.objects(), stage.b.objects()};
    std::ignore = stage.b.cm_events();
    for (const uint8_t gid_index : {uint8_t{0}, uint8_t{1}}) {
      const Pair pair{stage.a.make_qp(), stage.b.make_qp()};
      stage.join(stage.a, stage.b, pair, {.gid_index = gid_index});
      post(pair.a, {.opcode = IBV_WR_RDMA_WRITE,
                    .local = {stage.sides[0].sealed.part(0, 8)},
                    .remote = stage.sides[1].open.at(0)});
      ibv_wc wc{};
      stage.until([&] { return rdmapmd_poll_cq(stage.a.cq, &wc, 1) == 1; });
      require(wc.status == IBV_WC_SUCCESS && stage.sides[1].open.word() == stage.sides[0].sealed.word(),
              "a new connection works");
    }
    stage.a.destroy_since(before[0]);
    stage.b.destroy_since(before[1]);
    // A turn takes one burst of what has been forged.
    for (int turns = 0; !wire.has_all_mbufs(); stage.turn()) require(++turns < 100, "every frame is freed");
  }

  Pool pool{1023, 4600};
  Wire& wire;
  Stage stage;
};

void fuzz_wire(Input& input, bool of_connections) {
  static Live& live = *new Live(0);
  {
    Scene scene(live.stage, input);
    live.wire.input = &input;
    live.wire.aims_at_payloads = of_connections;
    while (of_connections && !input.has_ended()) {
      if (input.one_in(4)) live.wire.forge();
      scene.manage_a_connection();
      scene.turn();
    }
    scene.play([] { live.wire.forge(); });
    live.wire.calm_down();
    scene.conclude(true);
  }
  live.expect_to_work();
}

// Over the addresses, the length and the protocol, as for any ICMPv6.
void seal_icmp(Bytes& frame) {
  constexpr size_t kSourceAt = 22, kMessageAt = 54, kSumAt = 56;
  if (frame.size() < kSumAt + 2) return;
  view<Be16>(&frame[kSumAt]) = 0;
  uint32_t sum = static_cast<uint32_t>(frame.size() - kMessageAt) + wire::Ipv6::kIcmp;
  for (size_t at = kSourceAt; at + 1 < frame.size(); at += 2) sum += view<Be16>(&frame[at]);
  view<Be16>(&frame[kSumAt]) = static_cast<uint16_t>(~wire::Ipv4::fold(sum));
}

// A question or an answer of side a's, to side b.
Bytes discovery_frame(Input& input) {
  const wire::LocalAddresses a = addresses_of(0), b = addresses_of(1);
  const bool v6 = input.one_in(2);
  const auto asked_by_b = wire::NeighbourMessage::request(b, v6 ? a.ip6 : wire::Address::of(a.ip));
  const auto answer =
      wire::NeighbourMessage::parse({asked_by_b.bytes.data(), asked_by_b.size}).value().answer(a);
  const auto frame = input.one_in(2)
                         ? answer.value()
                         : wire::NeighbourMessage::request(a, v6 ? b.ip6 : wire::Address::of(b.ip));
  Bytes bytes(frame.bytes.data(), frame.bytes.data() + frame.size);
  if (input.one_in(4)) bytes.resize(input.below(kHeaders));
  input.spoil(bytes);
  if (v6 && !input.one_in(8)) seal_icmp(bytes);
  return bytes;
}

}  // namespace

void frames(Input& input) { fuzz_wire(input, false); }

void cm(Input& input) { fuzz_wire(input, true); }

// To the software adapter, and to what the cards' drivers have in its place.
void discovery(Input& input) {
  static Live& live = *new Live(5);
  static const Log log("fuzz");
  const wire::LocalAddresses self = addresses_of(1);
  NeighbourTable neighbours(self, {[](const wire::ControlFrame& sent, Time) {
                                     require(sent.size <= sent.bytes.size(), "an answer fits its frame");
                                     return true;
                                   },
                                   [](Neighbour&) {}, log});
  const NeighbourRef held = neighbours.resolve(addresses_of(0).ip6, {}).first;
  for (Time now{}; !input.has_ended(); now += std::chrono::milliseconds(50) * input.byte()) {
    Bytes frame = discovery_frame(input);
    if (frame.size() >= sizeof(wire::Ethernet)) frame = tagged(frame, live.wire.vlan);
    if (input.one_in(8)) input.spoil(frame);
    live.wire.give(1, frame);
    live.stage.turn();

    const Bytes bare = untagged(frame, live.wire.vlan),
                exact(bare.begin(), bare.end());  // with no spare room
    if (const auto message = wire::NeighbourMessage::parse(exact)) neighbours.reply_and_update(*message, now);
    std::ignore = wire::refuse_tcp(exact, self);
    if (neighbours.deadline() <= now) neighbours.run_timers(now);
    require((held->state().mac[0] & 1) == 0, "a neighbour is no group");
  }
  live.expect_to_work();
}

}  // namespace rdmapmd::test::fuzz
