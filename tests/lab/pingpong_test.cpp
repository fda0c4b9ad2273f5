// Tests our software adapter as the client of an unmodified ibv_srq_pingpong on Linux's Soft-RoCE.
#include <arpa/inet.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include "nic.h"
#include "support/child.h"

namespace rdmapmd::test {
namespace {

constexpr size_t kQps = 8;
constexpr size_t kMessages = 400;
constexpr size_t kSize = 3000;

// In the program's TCP handshake, the client sends 256 QP addresses, receives as many, and sends "done".
struct Address {
  unsigned qp = 0;
  unsigned psn = 0;
};
using Addresses = std::array<Address, 256>;
using Text = std::array<char, sizeof "0000:000000:000000:00000000000000000000000000000000">;

int connect_to_server() {
  const sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(18515), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  const int fd = socket(AF_INET, SOCK_STREAM, 0);
  repeat_until([] { usleep(100'000); },
               [&] { return connect(fd, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0; });
  return fd;
}

Addresses swap_addresses(const Addresses& ours, const ibv_gid& gid) {
  const int fd = connect_to_server();
  for (const auto& [qp, psn] : ours) {
    Text text{};
    fmt::format_to(text.data(), "0000:{:06x}:{:06x}:{:02x}", qp, psn, fmt::join(gid.raw, ""));
    send(fd, text.data(), text.size(), 0);
  }
  Addresses theirs;
  for (auto& [qp, psn] : theirs) {
    Text text{};
    recv(fd, text.data(), text.size(), MSG_WAITALL);
    qp = static_cast<unsigned>(std::stoul(&text[5], nullptr, 16));
    psn = static_cast<unsigned>(std::stoul(&text[12], nullptr, 16));
  }
  send(fd, "done", sizeof "done", 0);
  close(fd);
  return theirs;
}

// The server sends from the buffer that it receives into, so each reply echoes the message.
TEST(StockSrqPingpong, EchoesOnEveryConnectionAndEndsWell) {
  Child server({"taskset", "-c", "0", "ibv_srq_pingpong", "-e", "-g", "1", "-q", std::to_string(kQps), "-n",
                std::to_string(kMessages), "-s", std::to_string(kSize)});
  rdmapmd_srq* srq = nic().make_srq(4);
  std::array<rdmapmd_qp*, kQps> qps{};
  Addresses ours;
  for (size_t i = 0; i < kQps; ++i) ours[i].qp = rdmapmd_qp_num(qps[i] = nic().make_qp(srq));
  const Addresses theirs = while_polling([&] { return swap_addresses(ours, nic().gid()); });
  ibv_gid gid = nic().gid();
  gid.raw[15] = 1;
  for (size_t i = 0; i < kQps; ++i) {
    ibv_qp_attr attributes = QpParams{.psn = 0, .timeout = 18}.attributes(gid, theirs[i].qp);
    attributes.rq_psn = theirs[i].psn;
    bring_up(qps[i], attributes);
  }

  for (size_t i = 0; i < kMessages; ++i) {
    const Buffer& out = nic().make_buffer(kSize);
    const Buffer& in = nic().make_buffer(kSize);
    post_recv(srq, i, {in.all()});
    post(qps[i % kQps], {.sg_list = {out.all()}, .flags = 0});
    ibv_wc wc{};
    repeat_until([] {}, [&] { return rdmapmd_poll_cq(nic().cq, &wc, 1) == 1; });
    ASSERT_EQ(std::tuple(wc.status, wc.qp_num), std::tuple(IBV_WC_SUCCESS, ours[i % kQps].qp));
    ASSERT_EQ(in.bytes, out.bytes);
  }
  repeat_until([] { nic().progress(); }, [&] { return server.status().has_value(); });
  EXPECT_EQ(server.status(), 0);
  for (rdmapmd_qp* qp : qps) nic().destroy(qp);
}

}  // namespace
}  // namespace rdmapmd::test
