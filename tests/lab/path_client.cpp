// usage: path_client IPV6-ADDRESS GID LID
// Exchanges one message with rdma-core's rdma_server. It sets the path record itself (RDMA_OPTION_IB_PATH) in
// place of rdma_resolve_route().
#include <arpa/inet.h>
#include <rdma/rdma_verbs.h>

#include <array>
#include <string>

#include "must.h"

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("usage: path_client IPV6-ADDRESS GID LID");
  constexpr uint16_t kServersPort = 7471;
  sockaddr_in6 server{.sin6_family = AF_INET6, .sin6_port = htons(kServersPort)};
  ibv_path_data path_data{.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
                          .path = {.dlid = htons(static_cast<uint16_t>(std::stoul(argv[3], nullptr, 0))),
                                   .pkey = 0xffff,
                                   .mtu = IBV_MTU_2048,
                                   .rate = IBV_RATE_10_GBPS}};
  must(inet_pton(AF_INET6, argv[1], &server.sin6_addr) == 1 &&
       inet_pton(AF_INET6, argv[2], &path_data.path.dgid) == 1);

  rdma_cm_id* id = nullptr;
  ibv_qp_init_attr init{.cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
  must(rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP) == 0);
  must(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&server), 1000) == 0);
  must(rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &path_data, sizeof path_data) == 0);
  must(rdma_create_qp(id, nullptr, &init) == 0);

  std::array<char, 16> message{};
  ibv_mr* region = made(rdma_reg_msgs(id, message.data(), message.size()));
  must(rdma_post_recv(id, nullptr, message.data(), message.size(), region) == 0);
  must(rdma_connect(id, nullptr) == 0);
  must(rdma_post_send(id, nullptr, message.data(), message.size(), region, 0) == 0);
  ibv_wc wc{};
  must(rdma_get_send_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
  must(rdma_get_recv_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS && wc.byte_len == message.size());
  must(rdma_disconnect(id) == 0);
  return EXIT_SUCCESS;
} catch (const std::exception& error) {
  std::fprintf(stderr, "path_client: %s\n", error.what());
  return EXIT_FAILURE;
}
