// A flood from the wire takes bounded memory and log space, and does not disturb an established connection.
#include <fmt/format.h>
#include <rte_log.h>

#include "cm/messages.h"
#include "conformance/conformance.h"
#include "rdmadev/log.h"
#include "reliability/allocation_faults.h"
#include "support/connecting.h"
#include "support/rng.h"
#include "support/short_run.h"
#include "wire/frame.h"
#include "wire/neighbour.h"
#include "wire/tcp.h"

namespace rdmapmd::test {
namespace {

// Captures all that the library logs at the default level, for as long as this object lives.
class LogFile : NonMovable {
 public:
  LogFile() {
    rte_openlog_stream(file_);
    rte_log_set_level_pattern("rdmapmd.*", RTE_LOG_NOTICE);
  }
  ~LogFile() {
    rte_log_set_level_pattern("rdmapmd.*", RTE_LOG_CRIT);
    rte_openlog_stream(nullptr);
    std::fclose(file_);
  }

  [[nodiscard]] long size() const { return std::ftell(file_); }

 private:
  FILE* file_ = std::tmpfile();
};

class Floods : public Conformance {
 protected:
  static constexpr int64_t kMiB = 1 << 20;

  // Returns the first frame that side a sends while `act` runs. The frame is not delivered.
  Frame intercept(const std::function<void()>& act) {
    cable().take_captured(Side::a);
    cable().script(Side::a, {}, lose);
    act();
    settle();
    cable().release(Side::a);
    return cable().take_captured(Side::a).at(0);
  }

  void expect_a_message() {
    post_recv(pair.b, ++messages, {to.all()});
    std::memcpy(from.bytes.data(), &messages, sizeof messages);
    post(pair.a, {.sg_list = {from.all()}});
    ibv_wc sent{}, received{};
    until([&] { return rdmapmd_poll_cq(a.cq, &sent, 1) == 1; });
    until([&] { return rdmapmd_poll_cq(b.cq, &received, 1) == 1; });
    ASSERT_TRUE(sent.status == IBV_WC_SUCCESS && received.wr_id == messages && to.bytes == from.bytes);
  }

  // Injects `count` frames from `make`, and sends a checked message on `pair` after every 256. The heap must
  // grow by less than `max_growth` bytes.
  void flood(
      uint32_t count, int64_t max_growth, const std::function<Frame(uint32_t)>& make,
      const std::function<void()>& serve = [] {}) {
    const LogFile log;
    const int64_t before = bytes_on_heap();
    int64_t growth = 0;
    for (uint32_t i = 0; i < count && !HasFatalFailure(); ++i) {
      cable().inject(Side::a, make(i));
      if (i % 16 == 0) turn(), serve();
      if (i % 256 == 0) expect_a_message();
      growth = std::max(growth, bytes_on_heap() - before);
    }
    EXPECT_LT(growth, max_growth);
    EXPECT_LT(log.size(), 8192);
    fmt::print("{} frames: {} KiB of memory, {} bytes of log, {} messages\n", count, growth >> 10, log.size(),
               messages);
  }

  Rng rng{1};
  Pair pair = connect({.timeout = 16});
  Buffer &from = a.make_buffer(2000), &to = b.make_buffer(2000);
  uint64_t messages = 0;
};
RDMAPMD_FOR_EVERY_DRIVER(Floods);

TEST_P(Floods, OfBadFrames) {
  const Pair victim = connect();
  Frame good = intercept(
      [&] { post(victim.a, {.opcode = IBV_WR_RDMA_WRITE, .sg_list = {from.sge(0, 200)}, .flags = 0}); });
  EXPECT_EQ(a.destroy(victim.a), 0);
  const wire::Address own = wire::Address::of(gid_of("2001:db8::2"));
  flood(60'000, 2 * kMiB, [&](uint32_t i) {
    Frame frame = good;
    if (i % 3 == 0) {
      wire::LocalAddresses unknown_host{{2, 9, 9, 9, 9, 9}, 0, own};
      rng.fill(std::span(unknown_host.ip6.bytes).last(8));
      const auto solicitation = wire::NeighbourMessage::request(unknown_host, own);
      return Frame{{solicitation.bytes.data(), solicitation.bytes.data() + solicitation.size}};
    }
    if (i % 3 == 1) frame.bytes.resize(rng.between(60, 1400));
    rng.fill(std::span(frame.bytes).subspan(rng.between(14, 56), 4));
    return frame;
  });
}

// The server rejects each REQ. The REQs differ in their local communication id, and half in their source
// address. On iWARP they are SYNs from different ports.
TEST_P(Floods, OfConnectionRequests) {
  const SocketAddress address(b.gid());
  listen_on(b.make_cm(), address);
  Frame request = intercept([&] { connect_to(a.make_cm(), address, cm_param(a.make_qp())); });
  RDMAPMD_NEEDS(request.is_ipv4(), "IPv4 frames for this test to modify");
  const bool is_syn = a.is_iwarp();
  uint32_t seen = 0;
  const auto make = [&](uint32_t i) {
    Frame frame = request;
    if (is_syn) {
      // The checksum is updated incrementally, as in RFC 1624.
      auto& tcp = view<wire::Tcp>(&frame.bytes[offsetof(wire::Ipv4UdpHeaders, udp)]);
      const auto port = static_cast<uint16_t>(1024 + i % 60'000);
      tcp.checksum = static_cast<uint16_t>(~wire::Ipv4::fold(
          static_cast<uint16_t>(~tcp.checksum) + static_cast<uint16_t>(~tcp.source_port) + uint32_t{port}));
      tcp.source_port = port;
      return frame;
    }
    view<cm::CommIds>(&frame.bytes[frame.bytes.size() - wire::kIcrcSize - sizeof(cm::Mad::data)]).sender =
        i + 1;
    if (i % 2 == 0) frame.ipv4_headers().ip.source = 0xc0000200 + rng.between(3, 250);
    return frame.update_checksums();
  };
  const uint32_t count = is_syn || is_short_sanitized_run() ? 10'000 : 150'000;
  flood(count, 48 * kMiB, make, [&] {
    for (rdmapmd_cm_event event{}; rdmapmd_poll_cm_events(b.group, &event, 1) == 1; ++seen)
      check(rdmapmd_cm_destroy(event.cm));
  });
  if (is_syn) return;
  EXPECT_GT(seen, count / 15 * 14);
  // REJs that wait for neighbours that do not exist must not delay the REJ to a real client. Reason 8 is an
  // invalid service id.
  std::ignore = a.cm_events();
  connect_to(a.make_cm(), SocketAddress(b.gid(), kCmPort + 1), cm_param(a.make_qp()));
  until([&] { return std::ranges::count(a.cm_events(), 8, &rdmapmd_cm_event::status) != 0; });
}

// The server polls each connection request, and neither accepts nor rejects it.
TEST_P(Floods, OfHalfOpenConnectionsAreRejectedBeyondTheLimit) {
  RDMAPMD_NEEDS_IB_TRANSPORT("REJ for half-open connections");
  constexpr uint32_t kLimit = 16'384, kMore = 10;
  const SocketAddress address(b.gid());
  listen_on(b.make_cm(), address);
  rdmapmd_cm_param param = cm_param(nullptr);
  param.qp_type = IBV_QPT_RC;
  std::vector<rdmapmd_cm*> requests;
  std::vector<int> reasons;
  const auto send_req = [&] {
    const size_t before = requests.size() + reasons.size();
    connect_to(a.make_cm(), address, param);
    until([&] {
      for (const rdmapmd_cm_event& event : b.cm_events()) requests.push_back(event.cm);
      for (const rdmapmd_cm_event& event : a.cm_events()) reasons.push_back(event.status);
      return requests.size() + reasons.size() > before;
    });
  };
  for (uint32_t i = 0; i < kLimit + kMore; ++i) {
    send_req();
    if (i % 1024 == 0) expect_a_message();
  }
  EXPECT_EQ(requests.size(), kLimit);
  EXPECT_EQ(reasons, std::vector<int>(kMore, 3)) << "REJ reason 3 means no resources";
  EXPECT_EQ(b.destroy(requests.back()), 0);
  until([&] { return !a.cm_events().empty(); });
  send_req();
  EXPECT_EQ(requests.size(), kLimit + 1);
}

TEST(Warnings, AreRateLimited) {
  const Log log("rdmapmd.test");
  const LogFile file;
  for (int i = 0; i < 100'000; ++i) log(RTE_LOG_WARNING, "again");
  EXPECT_GT(file.size(), 0);
  EXPECT_LT(file.size(), 2048);
}

}  // namespace
}  // namespace rdmapmd::test
