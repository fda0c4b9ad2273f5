// usage: provider_bench GID-INDEX
// The baseline of cards_bench: the same bursts on rdma-core's provider for the first card that Linux drives.
// It prints the instructions for each WR or CQE, in the order of that program's rows.
#include <fmt/format.h>
#include <rdma/rdma_cma.h>

#include <array>
#include <future>
#include <thread>
#include <vector>

#include "../tests/lab/must.h"
#include "stepper.h"

namespace bench {
namespace {

constexpr int kBurst = 32;
constexpr uint32_t kSize = 64;

// Two connected RC QPs of one card. The second receives through an SRQ.
struct Loop {
  Loop(ibv_pd* pd, uint8_t gid_index, uint32_t inline_size)
      : send_cq(made(ibv_create_cq(pd->context, 255, nullptr, nullptr, 0))),
        recv_cq(made(ibv_create_cq(pd->context, 255, nullptr, nullptr, 0))) {
    ibv_srq_init_attr shared{.attr = {.max_wr = 255, .max_sge = 1}};
    srq = made(ibv_create_srq(pd, &shared));
    const ibv_qp_init_attr init{
        .send_cq = send_cq,
        .recv_cq = recv_cq,
        .srq = srq,
        .cap = {.max_send_wr = 128, .max_send_sge = 1, .max_inline_data = inline_size},
        .qp_type = IBV_QPT_RC};
    if (pd->context->device->transport_type == IBV_TRANSPORT_IWARP)
      connect_by_cm(pd, init);
    else
      connect_by_hand(pd, init, gid_index);
  }

  void connect_by_hand(ibv_pd* pd, ibv_qp_init_attr init, uint8_t gid_index) {
    qp = made(ibv_create_qp(pd, &init));
    ibv_qp* peer = made(ibv_create_qp(pd, &init));
    ibv_port_attr port{};
    must(ibv_query_port(pd->context, 1, &port) == 0);
    ibv_qp_attr attr{.path_mtu = IBV_MTU_1024,
                     .ah_attr = {.grh = {.sgid_index = gid_index, .hop_limit = 1},
                                 .dlid = port.lid,
                                 .is_global = 1,
                                 .port_num = 1},
                     .max_rd_atomic = 1,
                     .max_dest_rd_atomic = 1,
                     .port_num = 1};
    must(ibv_query_gid(pd->context, 1, gid_index, &attr.ah_attr.grh.dgid) == 0);
    for (const auto& [own, other] : {std::pair{qp, peer}, {peer, qp}}) {
      const auto move_to = [&attr, own = own](ibv_qp_state state, int mask) {
        attr.qp_state = state;
        must(ibv_modify_qp(own, &attr, IBV_QP_STATE | mask) == 0);
      };
      attr.dest_qp_num = other->qp_num;
      move_to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
      move_to(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
      move_to(IBV_QPS_RTS,
              IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
    }
  }

  void connect_by_cm(ibv_pd* pd, const ibv_qp_init_attr& init) {
    const auto endpoint = [&](int flags) {
      const rdma_addrinfo hints{.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
      rdma_addrinfo* found = nullptr;
      rdma_cm_id* id = nullptr;
      ibv_qp_init_attr copy = init;
      must(rdma_getaddrinfo("192.0.2.1", std::to_string(7000 + init.cap.max_inline_data).c_str(), &hints,
                            &found) == 0);
      must(rdma_create_ep(&id, found, pd, &copy) == 0);
      return id;
    };
    rdma_cm_id *listener = endpoint(RAI_PASSIVE), *client = endpoint(0);
    must(rdma_listen(listener, 1) == 0);
    auto accepted = std::async(std::launch::async, [listener] {
      rdma_cm_id* server = nullptr;
      must(rdma_get_request(listener, &server) == 0 && rdma_accept(server, nullptr) == 0);
    });
    must(rdma_connect(client, nullptr) == 0);
    accepted.get();
    qp = client->qp;
  }

  ibv_cq *send_cq, *recv_cq;
  ibv_srq* srq = nullptr;
  ibv_qp* qp = nullptr;
};

template <class Wr>
std::vector<Wr> chain_of(const Wr& wr) {
  std::vector<Wr> wrs(kBurst, wr);
  for (size_t i = 1; i < wrs.size(); ++i) wrs[i - 1].next = &wrs[i];
  return wrs;
}

// Returns the counts of the last round: posting receives, posting sends, and polling each. By then the rings
// have wrapped, and the dynamic linker has bound every symbol.
std::array<double, 4> rounds(const Loop& loop, ibv_sge sge, unsigned flags) {
  auto receives = chain_of(ibv_recv_wr{.sg_list = &sge, .num_sge = 1});
  auto sends = chain_of(ibv_send_wr{
      .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = flags | IBV_SEND_SIGNALED});
  std::array<ibv_wc, kBurst> done{};
  std::array<double, 4> counts{};
  ibv_recv_wr* bad_receive = nullptr;
  ibv_send_wr* bad_send = nullptr;
  for (int left = 16; left-- > 0;) {
    const auto measure = [&](size_t row, int expected, auto call) {
      int result = 0;
      if (left != 0) return must(call() == expected);
      counts.at(row) = static_cast<double>(step_through([&] { result = call(); }).instructions) / kBurst;
      must(result == expected);
    };
    measure(0, 0, [&] { return ibv_post_srq_recv(loop.srq, receives.data(), &bad_receive); });
    measure(1, 0, [&] { return ibv_post_send(loop.qp, sends.data(), &bad_send); });
    std::this_thread::sleep_for(std::chrono::milliseconds(500));  // for the model to complete them all
    measure(2, kBurst, [&] { return ibv_poll_cq(loop.recv_cq, kBurst, done.data()); });
    measure(3, kBurst, [&] { return ibv_poll_cq(loop.send_cq, kBurst, done.data()); });
    must(done.back().status == IBV_WC_SUCCESS);
  }
  return counts;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: provider_bench GID-INDEX");
  const auto gid_index = static_cast<uint8_t>(std::stoi(argv[1]));
  static std::array<uint8_t, bench::kSize> buffer;
  ibv_pd* pd = made(ibv_alloc_pd(made(*made(rdma_get_devices(nullptr)))));
  const ibv_sge sge{reinterpret_cast<uintptr_t>(buffer.data()), bench::kSize,
                    made(ibv_reg_mr(pd, buffer.data(), buffer.size(), IBV_ACCESS_LOCAL_WRITE))->lkey};
  const auto plain = bench::rounds({pd, gid_index, 0}, sge, 0);
  const auto inlined = bench::rounds({pd, gid_index, bench::kSize}, sge, IBV_SEND_INLINE);
  fmt::print("{} {}\n", fmt::join(plain, " "), inlined[1]);
  return EXIT_SUCCESS;
} catch (const std::exception& error) {
  std::fprintf(stderr, "provider_bench: %s\n", error.what());
  return EXIT_FAILURE;
}
