#include "testrdma/selftest/checks.h"

#include <arpa/inet.h>

#include <bit>

#include "testrdma/selftest/progress.h"

namespace testrdma::selftest {
namespace {

using Transfers = std::vector<Transfer>;

// The gap between two messages in a buffer. It has room for a GRH, and makes the messages unaligned.
constexpr uint32_t kGap = 67;
// With a few messages in each, this many rounds make the work queues and the CQs wrap around.
constexpr unsigned kManyRounds = 20;

Transfers lay_out(std::initializer_list<uint32_t> sizes) {
  Transfers transfers;
  for (uint32_t offset = kGap; const uint32_t size : sizes) {
    transfers.push_back({offset, size});
    offset += size + kGap;
  }
  return transfers;
}

// A requester and a responder, with what they share during a check.
class Pair {
 public:
  Pair(const Party& from, const Party& to)
      : requester(from), responder(to), capabilities_{from("capabilities"), to("capabilities")} {
    if (both(&Capabilities::iwarp) != either(&Capabilities::iwarp))
      throw Failure("one end is iWARP and the other is not, so they cannot connect");
  }

  [[nodiscard]] bool both(auto field) const { return capabilities_[0].*field && capabilities_[1].*field; }
  [[nodiscard]] bool either(auto field) const { return capabilities_[0].*field || capabilities_[1].*field; }
  [[nodiscard]] bool is_loopback() const { return requester.qp != responder.qp; }

  void require(auto field, std::string_view what) const {
    if (!both(field))
      throw Skipped(fmt::format("{} has no {}", is_loopback() ? "the device" : "one end", what));
  }
  void require_ib_transport() const {
    if (both(&Capabilities::iwarp)) throw Skipped("iWARP has only RC");
  }

  void create(TestQp::Settings settings, bool over_ipv6 = false) {
    settings.timeout = ack_timeout_within(requester.patience);
    std::array each{settings, settings};
    each[0].has_srq = false;
    if (settings.type == IBV_QPT_XRC_SEND) each[1].type = IBV_QPT_XRC_RECV;
    for (size_t i = 0; i < 2 && over_ipv6; ++i) each[i].gid_index = capabilities_[i].ipv6_gid;
    const QpAddress from = requester("create", {{"settings", each[0]}});
    target = responder("create", {{"settings", each[1]}});
    requester("set_peer", {{"peer", target}});
    responder("set_peer", {{"peer", from}});
    mtu = 128U << std::min({from.mtu, target.mtu, uint32_t{IBV_MTU_4096}});
    grh_ = settings.type == IBV_QPT_UD ? kGrhSize : 0;
  }

  // Connects without the CM, so that a fault of the CM fails only its own check. iWARP always needs the CM.
  void connect() const {
    if (both(&Capabilities::iwarp)) return connect_by_cm();
    responder("connect");
    requester("connect");
  }

  void connect_by_cm() const {
    requester("cm_connect", {{"port", responder("cm_listen")}});
    responder("cm_event", {{"type", RDMA_CM_EVENT_CONNECT_REQUEST}});
    responder("cm_accept");
    for (const Party* party : {&requester, &responder})
      (*party)("cm_event", {{"type", RDMA_CM_EVENT_ESTABLISHED}});
  }

  void open(const TestQp::Settings& settings = {}) {
    create(settings);
    connect();
  }

  void close() const {
    requester("destroy");
    responder("destroy");
  }

  [[nodiscard]] Transfers small() const { return lay_out({0, 1, 61, mtu - 1, mtu}); }
  [[nodiscard]] Transfers large() const { return lay_out({1, mtu, mtu + 1, 70'001}); }

  void send(const Transfers& transfers, ibv_wr_opcode opcode = IBV_WR_SEND) {
    fill(transfers);
    responder("receive", {{"transfers", transfers}});
    post(opcode, IBV_WC_SEND, transfers);
    expect_receives(transfers, opcode == IBV_WR_SEND_WITH_IMM ? kImmediate : 0);
    responder("verify", {{"seed", seed_}, {"transfers", transfers}});
  }

  // The send that follows the writes tells the responder that they are placed.
  void write(const Transfers& transfers) {
    const Transfers empty{{}};
    fill(transfers);
    responder("receive", {{"transfers", empty}});
    post(IBV_WR_RDMA_WRITE, IBV_WC_RDMA_WRITE, transfers);
    post(IBV_WR_SEND, IBV_WC_SEND, empty);
    expect_receives(empty, 0);
    responder("verify", {{"seed", seed_}, {"transfers", transfers}});
  }

  void read(const Transfers& transfers) {
    fill(transfers);
    post(IBV_WR_RDMA_READ, IBV_WC_RDMA_READ, transfers);
    requester("verify", {{"seed", seed_ + 1}, {"transfers", transfers}});
  }

  // Gives the two buffers new patterns, which differ in every byte.
  void fill(const Transfers& transfers) {
    const uint32_t extent = transfers.back().offset + transfers.back().size + kGap;
    seed_ += 2;
    requester("fill", {{"seed", seed_}, {"extent", extent}});
    responder("fill", {{"seed", seed_ + 1}, {"extent", extent}});
  }

  void post(ibv_wr_opcode opcode, ibv_wc_opcode completes_as, const Transfers& transfers,
            Json operands = Json::object()) const {
    operands.update({{"opcode", opcode}, {"transfers", transfers}});
    requester("send", operands);
    expect(requester, "sending", completes_as, transfers);
  }

  const Party &requester, &responder;
  QpAddress target{};
  uint32_t mtu = 0;

 private:
  static std::vector<Completion> expect(const Party& party, std::string_view role, ibv_wc_opcode opcode,
                                        const Transfers& transfers) {
    std::vector<Completion> found;
    try {
      found = party("completions", {{"count", transfers.size()}});
    } catch (const Failure& failure) {
      throw Failure("at the {} end, {}", role, failure.what());
    }
    for (size_t i = 0; i < transfers.size(); ++i)
      if (found.at(i).wr_id != transfers[i].offset || found[i].opcode != opcode)
        throw Failure("at the {} end, a CQE has wr_id {} and opcode {}, in place of {} and {}", role,
                      found[i].wr_id, int{found[i].opcode}, transfers[i].offset, int{opcode});
    return found;
  }

  void expect_receives(const Transfers& transfers, uint32_t immediate) const {
    const std::vector<Completion> found = expect(responder, "receiving", IBV_WC_RECV, transfers);
    for (size_t i = 0; i < transfers.size(); ++i)
      if (found[i].byte_len != transfers[i].size + grh_ || found[i].immediate != immediate)
        throw Failure("a receive's CQE has {} bytes and the immediate {:#x}, in place of {} and {:#x}",
                      found[i].byte_len, found[i].immediate, transfers[i].size + grh_, immediate);
  }

  std::array<Capabilities, 2> capabilities_;
  uint32_t grh_ = 0;
  uint32_t seed_ = 0;
};

void rc_send(Pair& pair) {
  pair.open();
  for (unsigned round = 0; round < kManyRounds; ++round) pair.send(pair.small());
  pair.send(pair.large(), pair.both(&Capabilities::send_with_imm) ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND);
}

void rc_write(Pair& pair) {
  pair.open();
  pair.write(pair.large());
}

void rc_read(Pair& pair) {
  pair.open();
  pair.read(pair.large());
}

void rc_atomics(Pair& pair) {
  pair.require(&Capabilities::atomics, "atomics");
  pair.open();
  const Transfers word{{64, sizeof(uint64_t)}};
  const Json where{{"offset", word[0].offset}};
  const auto expect = [&](std::string_view name, uint64_t before, uint64_t after) {
    if (pair.requester("word", where) != before) throw Failure("a {} returns a wrong value", name);
    if (pair.responder("word", where) != after) throw Failure("a {} leaves a wrong value", name);
  };
  constexpr uint64_t kOperand = 0x0102'0304'0506'0708;
  pair.fill(word);
  const uint64_t first = pair.responder("word", where);
  pair.post(IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WC_FETCH_ADD, word, {{"compare_add", kOperand}});
  expect("fetch and add", first, first + kOperand);
  pair.post(IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WC_COMP_SWAP, word,
            {{"compare_add", first + kOperand}, {"swap", kOperand}});
  expect("compare and swap", first + kOperand, kOperand);
}

void rc_in_ordinary_memory(Pair& pair) {
  pair.open({.ordinary_memory = true});
  pair.write(pair.large());
  pair.read(pair.large());
}

void rc_over_ipv6(Pair& pair) {
  pair.require(&Capabilities::ipv6_gid, "ip6= beside its ip=");
  pair.create({}, true);
  pair.connect();
  pair.send(pair.large());
}

// Nothing is retransmitted on UC and UD, so their messages are few.
void uc(Pair& pair) {
  pair.require_ib_transport();
  pair.open({.type = IBV_QPT_UC});
  pair.send(lay_out({0, 61, 2 * pair.mtu + 1}));
  pair.write(lay_out({1, 2 * pair.mtu + 1}));
}

void ud(Pair& pair) {
  pair.require_ib_transport();
  pair.open({.type = IBV_QPT_UD});
  pair.send(pair.small());
}

void ud_multicast(Pair& pair) {
  constexpr uint32_t kMulticastQpn = 0xffffff;
  pair.require(&Capabilities::multicast, "multicast");
  if (pair.both(&Capabilities::infiniband) && !pair.is_loopback())
    throw Skipped("a switch delivers multicast only after a join at the SA");
  pair.create({.type = IBV_QPT_UD});
  QpAddress group = pair.target;
  const auto own = std::bit_cast<in6_addr>(group.gid);
  // Neither group is routed beyond the site.
  inet_pton(AF_INET6, IN6_IS_ADDR_V4MAPPED(&own) ? "::ffff:239.255.47.91" : "ff12::4791", group.gid.data());
  group.qp = kMulticastQpn;
  pair.requester("set_peer", {{"peer", group}});
  pair.connect();
  pair.responder("attach", {{"gid", group.gid}});
  pair.send(pair.small());
}

void xrc(Pair& pair) {
  pair.require(&Capabilities::xrc, "XRC");
  pair.open({.type = IBV_QPT_XRC_SEND});
  pair.send(pair.large());
}

void srq(Pair& pair) {
  pair.require(&Capabilities::srq, "SRQs");
  pair.open({.has_srq = true});
  for (unsigned round = 0; round < kManyRounds; ++round) pair.send(pair.small());
  pair.send(pair.large());
}

void srq_events(Pair& pair) {
  pair.require(&Capabilities::srq, "SRQs");
  pair.open({.has_srq = true});
  const Transfers two(2);
  const Json limit_reached{{"type", IBV_EVENT_SRQ_LIMIT_REACHED}};
  pair.responder("receive", {{"transfers", Transfers(kQueueDepth)}});
  pair.responder("arm_srq", {{"limit", kQueueDepth - 3}});
  pair.post(IBV_WR_SEND, IBV_WC_SEND, two);
  pair.responder("completions", {{"count", two.size()}});
  if (pair.responder("has_event", limit_reached)) throw Failure("the SRQ's limit event comes too early");
  pair.post(IBV_WR_SEND, IBV_WC_SEND, two);
  pair.responder("completions", {{"count", two.size()}});
  pair.responder("event", limit_reached);
  pair.responder("move_to_error");
  pair.responder("event", {{"type", IBV_EVENT_QP_LAST_WQE_REACHED}});
}

void connection_manager(Pair& pair) {
  pair.create({});
  pair.connect_by_cm();
  pair.send(pair.large());
  pair.requester("cm_disconnect");
  pair.responder("cm_event", {{"type", RDMA_CM_EVENT_DISCONNECTED}});
  pair.responder("cm_disconnect");
  pair.requester("cm_event", {{"type", RDMA_CM_EVENT_DISCONNECTED}});
}

// The first send resolves the neighbour, which needs polling.
void interrupt(Pair& pair) {
  if (!pair.requester.is_card) throw Skipped("only a card interrupts for a completion");
  pair.open();
  pair.send(pair.small());
  pair.responder("receive", {{"transfers", Transfers(1)}});
  pair.requester("interrupt");
  pair.requester("completions", {{"count", 1}});
}

template <void (*kScript)(Pair&)>
void on_a_pair(const Party& requester, const Party& responder) {
  Pair pair(requester, responder);
  kScript(pair);
  pair.close();
}

}  // namespace

Json Party::operator()(std::string_view verb, Json arguments) const {
  arguments.update({{"do", "selftest"}, {"verb", verb}, {"qp", qp}, {"patience", patience}});
  return server(arguments).at("result");
}

std::span<const Check> checks() {
  static constexpr std::array kChecks{
      Check{"RC send", on_a_pair<rc_send>},
      Check{"RC write", on_a_pair<rc_write>},
      Check{"RC read", on_a_pair<rc_read>},
      Check{"RC atomics", on_a_pair<rc_atomics>},
      Check{"RC in ordinary memory", on_a_pair<rc_in_ordinary_memory>},
      Check{"RC over IPv6", on_a_pair<rc_over_ipv6>},
      Check{"UC", on_a_pair<uc>},
      Check{"UD", on_a_pair<ud>},
      Check{"UD multicast", on_a_pair<ud_multicast>},
      Check{"XRC", on_a_pair<xrc>},
      Check{"SRQ", on_a_pair<srq>},
      Check{"SRQ events", on_a_pair<srq_events>},
      Check{"connection manager", on_a_pair<connection_manager>},
      Check{"completion interrupt", on_a_pair<interrupt>},
  };
  return kChecks;
}

// A QP makes 8 tries, and each waits for 4.096 us * 2^timeout.
uint8_t ack_timeout_within(unsigned patience) {
  const uint64_t units = uint64_t{patience} * 1'000'000'000 / 8 / 4096;
  return static_cast<uint8_t>(std::min<uint64_t>(std::bit_width(units) - 1, 20));
}

}  // namespace testrdma::selftest
