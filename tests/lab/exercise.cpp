// usage: exercise DEVICE GID-INDEX
// A plain verbs program that creates every kind of object and posts every kind of WR, on QPs connected to
// themselves. The lab runs it on our driver and on Linux's, and compares the traces of their cards.
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>

#include <array>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "must.h"

namespace {

constexpr unsigned kRemote = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
constexpr uint32_t kQkey = 0x11111111;

ibv_context* open_device(std::string_view name) {
  ibv_device** device = made(ibv_get_device_list(nullptr));
  while (name != ibv_get_device_name(made(*device))) ++device;
  return made(ibv_open_device(*device));
}

// The buffer has the same address in every run, so that the addresses in WQEs can be compared.
std::span<uint8_t> fixed_memory() {
  void* const wanted = reinterpret_cast<void*>(0x123456789000);
  must(mmap(wanted, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) ==
       wanted);
  return {static_cast<uint8_t*>(std::memset(wanted, 0x5a, 4096)), 4096};
}

class Exercise {
 public:
  Exercise(const char* device, uint8_t gid_index) : context_(open_device(device)) {
    ah_attr_ = {.grh = {.flow_label = 0x12345, .sgid_index = gid_index, .hop_limit = 64, .traffic_class = 8},
                .sl = 3,
                .is_global = 1,
                .port_num = 1};
    ibv_port_attr port{};
    must(ibv_query_port(context_, 1, &port) == 0);
    if (port.link_layer == IBV_LINK_LAYER_INFINIBAND) ah_attr_.dlid = port.lid;
    must(ibv_query_gid(context_, 1, gid_index, &ah_attr_.grh.dgid) == 0);
    must(ibv_resize_cq(cq_, 1000) == 0);
    ibv_srq_init_attr init{.attr = {.max_wr = 100, .max_sge = 2}};
    srq_ = made(ibv_create_srq(pd_, &init));
    ibv_srq_attr limit{.srq_limit = 5};
    must(ibv_modify_srq(srq_, &limit, IBV_SRQ_LIMIT) == 0);
  }

  void run() {
    use_plain_qps();
    if (has(IBV_DEVICE_XRC)) use_xrc();
    if (ah_attr_.dlid == 0) {
      send_raw_frame();
    } else {
      ah_attr_ = {.dlid = ah_attr_.dlid, .sl = 3, .port_num = 1};
      use_plain_qps();
    }
    must(ibv_destroy_srq(srq_) == 0 && ibv_dereg_mr(mr_) == 0 && ibv_destroy_cq(cq_) == 0);
    must(ibv_dealloc_pd(pd_) == 0 && ibv_close_device(context_) == 0);
  }

 private:
  [[nodiscard]] ibv_device_attr limits() const {
    ibv_device_attr device{};
    must(ibv_query_device(context_, &device) == 0);
    return device;
  }
  [[nodiscard]] bool has(unsigned flag) const { return (limits().device_cap_flags & flag) != 0; }
  [[nodiscard]] bool is_mlx5() const {
    return limits().vendor_part_id >= 0x1013 && limits().vendor_part_id <= 0x1021;
  }

  void use_plain_qps() {
    for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD})
      for (ibv_srq* srq : {static_cast<ibv_srq*>(nullptr), srq_}) {
        ibv_qp_init_attr init{
            .send_cq = cq_, .recv_cq = cq_, .srq = srq, .cap = {100, 100, 2, 2, 100}, .qp_type = type};
        qp_ = made(ibv_create_qp(pd_, &init));
        connect();
        transfer();
        if (type == IBV_QPT_RC && has(IBV_DEVICE_MEM_WINDOW)) use_windows();
        if (type == IBV_QPT_UD) attach_multicast();
        drain_and_fail();
        must(ibv_destroy_qp(qp_) == 0);
      }
  }

  [[nodiscard]] int mask_if(ibv_qp_type type, int mask) const { return kind() == type ? mask : 0; }
  // XRC takes the QP attributes and the WRs of RC.
  [[nodiscard]] ibv_qp_type kind() const { return target_ != nullptr ? IBV_QPT_RC : qp_->qp_type; }

  void modify_to(ibv_qp_state state, int mask = 0) {
    ibv_qp_attr attr{.qp_state = state,
                     .path_mtu = IBV_MTU_1024,
                     .qkey = kQkey,
                     .rq_psn = 7,
                     .sq_psn = 7,
                     .dest_qp_num = qp_->qp_num,
                     .qp_access_flags = kRemote,
                     .ah_attr = ah_attr_,
                     .max_rd_atomic = 3,
                     .max_dest_rd_atomic = 4,
                     .min_rnr_timer = 12,
                     .port_num = 1,
                     .timeout = 18,
                     .retry_cnt = 6,
                     .rnr_retry = 5};
    if (target_ != nullptr) {
      must(ibv_modify_qp(target_, &attr, IBV_QP_STATE | mask) == 0);
      attr.dest_qp_num = target_->qp_num;
    }
    must(ibv_modify_qp(qp_, &attr, IBV_QP_STATE | mask) == 0);
  }

  void connect() {
    const bool connected = qp_->qp_type != IBV_QPT_UD;
    const int access_mask = connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY;
    modify_to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | access_mask);
    modify_to(IBV_QPS_INIT, access_mask);
    modify_to(IBV_QPS_RTR, (connected ? IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN : 0) |
                               mask_if(IBV_QPT_RC, IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    modify_to(IBV_QPS_RTS, IBV_QP_SQ_PSN | mask_if(IBV_QPT_RC, kRcRequesterMask));
    modify_to(IBV_QPS_RTS, access_mask);
  }

  void drain_and_fail() {
    if (!is_mlx5()) {  // it has no SQD state
      modify_to(IBV_QPS_SQD);
      modify_to(IBV_QPS_SQD, mask_if(IBV_QPT_RC, kRcRequesterMask));
      modify_to(IBV_QPS_RTS);
    }
    modify_to(IBV_QPS_ERR);
  }

  [[nodiscard]] uint64_t at(size_t offset) const { return reinterpret_cast<uintptr_t>(&memory_[offset]); }

  void post(ibv_send_wr wr, std::vector<uint32_t> lengths = {}) {
    const bool takes_receive = (IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM |
                                IBV_QP_EX_WITH_SEND_WITH_INV | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM) >>
                                   wr.opcode &
                               1;
    ibv_sge buffer{at(2048), 1024, mr_->lkey};
    ibv_recv_wr receive{.sg_list = &buffer, .num_sge = 1};
    if (ibv_recv_wr* bad_wr = nullptr; takes_receive)
      must((qp_->srq != nullptr || target_ != nullptr ? ibv_post_srq_recv(srq_, &receive, &bad_wr)
                                                      : ibv_post_recv(qp_, &receive, &bad_wr)) == 0);
    std::vector<ibv_sge> sges(lengths.size());
    for (size_t i = 0; i < sges.size(); ++i) sges[i] = {at(0), lengths[i], mr_->lkey};
    wr.sg_list = sges.data();
    wr.num_sge = static_cast<int>(sges.size());
    wr.send_flags |= IBV_SEND_SIGNALED;
    if (target_ != nullptr) must(ibv_get_srq_num(srq_, &wr.qp_type.xrc.remote_srqn) == 0);
    ibv_send_wr* bad_wr = nullptr;
    must(ibv_post_send(qp_, &wr, &bad_wr) == 0);
    await(takes_receive ? 2 : 1);
  }

  void await(int count) {
    for (ibv_wc wc{}; count > 0; must(wc.status == IBV_WC_SUCCESS)) count -= ibv_poll_cq(cq_, 1, &wc);
  }

  void transfer() {
    ibv_ah* ah = made(ibv_create_ah(pd_, &ah_attr_));
    for (const ibv_wr_opcode opcode :
         {IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM}) {
      if (qp_->qp_type == IBV_QPT_UD && opcode == IBV_WR_RDMA_WRITE) break;
      ibv_send_wr wr{.opcode = opcode, .imm_data = 0x01020304, .wr = {.rdma = {at(1024), mr_->rkey}}};
      if (qp_->qp_type == IBV_QPT_UD) wr.wr.ud = {ah, qp_->qp_num, kQkey};
      post(wr);
      post(wr, {300, 200});
      wr.send_flags = IBV_SEND_INLINE | IBV_SEND_SOLICITED | IBV_SEND_FENCE;
      post(wr, {70, 30});
    }
    must(ibv_destroy_ah(ah) == 0);
    if (kind() != IBV_QPT_RC) return;
    post({.opcode = IBV_WR_RDMA_READ, .wr = {.rdma = {at(1024), mr_->rkey}}}, {300, 200});
    for (const ibv_wr_opcode opcode : {IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD})
      post({.opcode = opcode, .wr = {.atomic = {at(1024), 0x1111, 0x2222, mr_->rkey}}}, {8});
    std::ranges::fill(memory_, 0x5a);
  }

  void use_windows() {
    const ibv_mw_bind_info range{mr_, at(1024), 512, IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC};
    ibv_mw* window = made(ibv_alloc_mw(pd_, IBV_MW_TYPE_1));
    ibv_mw_bind bind{.send_flags = IBV_SEND_SIGNALED, .bind_info = range};
    must(ibv_bind_mw(qp_, window, &bind) == 0);
    await(1);
    must(ibv_dealloc_mw(window) == 0);
    window = made(ibv_alloc_mw(pd_, IBV_MW_TYPE_2));
    for (uint32_t key = window->rkey; const ibv_wr_opcode opcode : {IBV_WR_LOCAL_INV, IBV_WR_SEND_WITH_INV}) {
      post({.opcode = IBV_WR_BIND_MW, .bind_mw = {window, key = ibv_inc_rkey(key), range}});
      post({.opcode = opcode, .invalidate_rkey = key});
    }
    must(ibv_dealloc_mw(window) == 0);
  }

  void use_xrc() {
    ibv_xrcd_init_attr domain{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
    ibv_xrcd* xrcd = made(ibv_open_xrcd(context_, &domain));
    ibv_srq_init_attr_ex shared{.attr = {.max_wr = 100, .max_sge = 2},
                                .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                             IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
                                .srq_type = IBV_SRQT_XRC,
                                .pd = pd_,
                                .xrcd = xrcd,
                                .cq = cq_};
    ibv_srq* basic = std::exchange(srq_, made(ibv_create_srq_ex(context_, &shared)));
    ibv_qp_init_attr_ex target{.qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = xrcd};
    target_ = made(ibv_create_qp_ex(context_, &target));
    ibv_qp_init_attr init{.send_cq = cq_, .cap = {100, 0, 2, 0, 100}, .qp_type = IBV_QPT_XRC_SEND};
    qp_ = made(ibv_create_qp(pd_, &init));
    connect();
    transfer();
    modify_to(IBV_QPS_ERR);
    must(ibv_destroy_qp(qp_) == 0 && ibv_destroy_qp(std::exchange(target_, nullptr)) == 0);
    must(ibv_destroy_srq(std::exchange(srq_, basic)) == 0 && ibv_close_xrcd(xrcd) == 0);
  }

  // Sends on a raw packet QP, so that Linux's trace has one to compare with the QP that rdmapmd uses for ARP.
  // rdmapmd offers applications no such QP.
  void send_raw_frame() {
    ibv_qp_init_attr init{
        .send_cq = cq_, .recv_cq = cq_, .cap = {100, 64, 1, 1}, .qp_type = IBV_QPT_RAW_PACKET};
    qp_ = ibv_create_qp(pd_, &init);
    if (qp_ == nullptr) return must(errno == EOPNOTSUPP);
    modify_to(IBV_QPS_INIT, IBV_QP_PORT);
    modify_to(IBV_QPS_RTR);
    modify_to(IBV_QPS_RTS);
    ibv_sge frame{at(0), 42, mr_->lkey};
    ibv_send_wr wr{.sg_list = &frame, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
    ibv_send_wr* bad_wr = nullptr;
    must(ibv_post_send(qp_, &wr, &bad_wr) == 0);
    await(1);
    must(ibv_destroy_qp(qp_) == 0);
  }

  void attach_multicast() {
    const ibv_gid group{{0xff, 0x0e, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 3}};
    must(ibv_attach_mcast(qp_, &group, 0xc001) == 0 && ibv_detach_mcast(qp_, &group, 0xc001) == 0);
  }

  static constexpr int kRcRequesterMask =
      IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

  std::span<uint8_t> memory_ = fixed_memory();
  ibv_context* context_;
  ibv_pd* pd_ = made(ibv_alloc_pd(context_));
  ibv_mr* mr_ = made(ibv_reg_mr(
      pd_, memory_.data(), memory_.size(),
      kRemote | IBV_ACCESS_LOCAL_WRITE | (has(IBV_DEVICE_MEM_WINDOW) ? unsigned{IBV_ACCESS_MW_BIND} : 0)));
  ibv_cq* cq_ = made(ibv_create_cq(context_, 300, nullptr, nullptr, 0));
  ibv_ah_attr ah_attr_{};
  ibv_srq* srq_ = nullptr;
  ibv_qp* qp_ = nullptr;
  ibv_qp* target_ = nullptr;
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: exercise DEVICE GID-INDEX");
  Exercise(argv[1], static_cast<uint8_t>(std::stoi(argv[2]))).run();
  return EXIT_SUCCESS;
} catch (const std::exception& error) {
  std::fprintf(stderr, "exercise: %s\n", error.what());
  return EXIT_FAILURE;
}
