// usage: testrdma_peer ADDRESS
// A client for `testrdma --server` on this host, which uses the kernel's verbs. It connects its QPs through
// librdmacm, and streams sends.
#include <arpa/inet.h>
#include <fmt/format.h>
#include <rdma/rdma_verbs.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "support/file.h"

namespace rdmapmd {
namespace {

using Json = nlohmann::json;

constexpr uint32_t kQps = 16, kSrqSize = 128, kSize = 3000, kMessages = 1024;

// testrdma's control connection, which carries one JSON object on each line.
class Server {
 public:
  Server() {
    const sockaddr_in address{
        .sin_family = AF_INET, .sin_port = htons(18516), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    checked(connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address), "reach testrdma");
  }

  void send_line(const Json& request) {
    const std::string line = request.dump() + "\n";
    checked(write(socket_, line.data(), line.size()), "ask testrdma");
  }

  Json read_line() {
    std::string line;
    for (char next = 0; read(socket_, &next, 1) == 1 && next != '\n';) line += next;
    return Json::parse(line);
  }

  Json call(const Json& request) { return send_line(request), read_line(); }

 private:
  File socket_{socket(AF_INET, SOCK_STREAM, 0), "make a socket"};
};

rdma_cm_id* connect_qp(const char* host, uint16_t port, uint32_t index) {
  const rdma_addrinfo hints{.ai_port_space = RDMA_PS_TCP};
  rdma_addrinfo* found = nullptr;
  rdma_cm_id* id = nullptr;
  ibv_qp_init_attr attr{.cap = {kMessages / kQps, kMessages / kQps, 1, 1}};
  rdma_conn_param param{.private_data = &index, .private_data_len = sizeof index, .retry_count = 7};
  checked(rdma_getaddrinfo(host, std::to_string(port).c_str(), &hints, &found), "read the address");
  checked(rdma_create_ep(&id, found, nullptr, &attr), "make an endpoint");
  ibv_recv_wr credit{}, *bad = nullptr;
  for (uint32_t i = 0; i < attr.cap.max_recv_wr; ++i)
    checked(-ibv_post_recv(id->qp, &credit, &bad), "post a receive");
  checked(rdma_connect(id, &param), "connect");
  return id;
}

// iWARP has no RNR NAK, so there the server gives credits. Elsewhere each QP's last send is signaled.
bool send_all(const std::vector<rdma_cm_id*>& ids) {
  static std::array<uint8_t, kSize> message;
  ibv_mr* region = rdma_reg_msgs(ids[0], message.data(), kSize);
  uint32_t sent = 0;
  const auto send_until = [&](uint32_t limit, int flags) {
    for (; sent < std::min(limit, kMessages); ++sent)
      checked(rdma_post_send(ids[sent % kQps], nullptr, message.data(), kSize, region, flags), "send");
  };
  ibv_wc wc{};
  if (ids[0]->verbs->device->transport_type != IBV_TRANSPORT_IWARP) {
    send_until(kMessages - kQps, 0);
    send_until(kMessages, IBV_SEND_SIGNALED);
    return std::ranges::all_of(
        ids, [&](rdma_cm_id* id) { return rdma_get_send_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS; });
  }
  for (uint32_t allowed = kSrqSize / 2; allowed < kMessages + kSrqSize / 2; allowed += kSrqSize / 8) {
    send_until(allowed, 0);
    if (rdma_get_recv_comp(ids[0], &wc) != 1 || wc.status != IBV_WC_SUCCESS) return false;
  }
  return true;
}

// A card acknowledges a message before the server has polled its CQE, and "rest" ends the polling.
void await_arrivals(Server& server) {
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + 30s;
  while (server.call({{"do", "counters"}}).at("received") < kMessages &&
         std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(10ms);
}

bool stream(const char* host) {
  Server server;
  Json address = server.call({{"do", "create"},
                              {"workload",
                               {{"mode", "stream"},
                                {"size", kSize},
                                {"qps", kQps},
                                {"burst", 32},
                                {"srq_size", kSrqSize},
                                {"timeout", 14},
                                {"verify", false},
                                {"mempool", true},
                                {"cm", true},
                                {"xrc", false}}}});
  const uint16_t port = std::exchange(address.at("port"), 0);
  server.send_line({{"do", "connect"}, {"peer", address}});
  std::vector<rdma_cm_id*> ids;
  for (uint32_t i = 0; i < kQps; ++i) ids.push_back(connect_qp(host, port, i));
  server.read_line();
  server.call({{"do", "start"}});
  if (!send_all(ids)) return false;
  await_arrivals(server);
  server.call({{"do", "rest"}});
  const Json counters = server.call({{"do", "counters"}});
  fmt::print("{}\n", counters.dump());
  const bool complete = counters.at("received") == kMessages && counters.at("errors") == 0;
  server.call({{"do", "leave"}, {"error", complete ? "" : "messages are missing"}});
  return complete;
}

}  // namespace
}  // namespace rdmapmd

int main(int argc, char** argv) try {
  return argc == 2 && rdmapmd::stream(argv[1]) ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::fprintf(stderr, "testrdma_peer: %s\n", error.what());
  return EXIT_FAILURE;
}
