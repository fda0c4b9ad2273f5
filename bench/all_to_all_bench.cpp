// Measures the QPs and the memory that an all-to-all of 16 processes needs with RC, RC with SRQs, and XRC.
// doc/performance.md gives the method.
#include <fcntl.h>
#include <fmt/format.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <array>
#include <atomic>
#include <deque>
#include <fstream>
#include <vector>

#include "rdmapmd.h"
#include "support/file.h"

namespace rdmapmd::bench {
namespace {

constexpr uint32_t kProcesses = 16, kMessageSize = 4096;
constexpr uint32_t kQueueDepth = 64, kSrqDepth = 256;

struct Plan {
  const char* name;
  bool uses_srq;
  uint32_t hosts;  // the number of XRC domains, each of which stands for a host; 0 for RC
};

// The shared memory through which the processes exchange their QP and SRQ numbers.
struct SharedState {
  // `qps` is indexed by process, and then by the peer process (RC) or host (XRC). `targets` is indexed by
  // host, and then by the initiator's process.
  std::array<std::array<uint32_t, kProcesses>, kProcesses> qps, targets;
  std::array<uint32_t, kProcesses> srqs;
  std::atomic<uint32_t> arrivals, qp_count;
  std::atomic<int64_t> kibibytes;
};

template <class T>
T require(T result) {
  if (!result) throw std::runtime_error(rdmapmd_error());
  return result;
}

// The proportional set size (PSS), which divides each shared page among the processes that map it.
int64_t resident_kibibytes() {
  std::ifstream totals("/proc/self/smaps_rollup");
  int64_t sum = 0, size = 0;
  for (std::string word; totals >> word;)
    if ((word == "Pss_Anon:" || word == "Pss_Shmem:") && totals >> size) sum += size;
  return sum;
}

class Process {
 public:
  Process(const Plan& plan, uint32_t rank, SharedState& shared, const std::string& devargs)
      : plan_(plan), rank_(rank), shared_(shared), device_(require(rdmapmd_open(devargs.c_str()))) {}

  void run(const std::deque<File>& domains) {
    barrier();
    const int64_t before = resident_kibibytes();
    barrier();
    if (plan_.hosts != 0) xrcd_ = require(rdmapmd_open_xrcd(device_, domains[host_of(rank_)], O_CREAT));
    make_queues();
    barrier();
    connect();
    barrier();
    exchange();
    barrier();
    shared_.kibibytes += resident_kibibytes() - before;
    barrier();
  }

 private:
  [[nodiscard]] uint32_t host_of(uint32_t rank) const { return rank % plan_.hosts; }

  void barrier() {
    const uint32_t all = (shared_.arrivals++ / kProcesses + 1) * kProcesses;
    for (; shared_.arrivals < all; sched_yield()) rdmapmd_progress(group_);
  }

  // Allocates and registers `count` buffers, and returns the SGE of the first.
  ibv_sge allocate(uint32_t count) {
    std::vector<uint8_t>& bytes = memory_.emplace_back(size_t{count} * kMessageSize, 1);
    const ibv_mr* mr = require(rdmapmd_reg_mr(pd_, bytes.data(), bytes.size(), IBV_ACCESS_LOCAL_WRITE));
    return {reinterpret_cast<uintptr_t>(bytes.data()), kMessageSize, mr->lkey};
  }

  template <class Queue, class Post>
  void fill(Queue* queue, uint32_t count, Post post) {
    ibv_sge sge = allocate(count);
    for (const ibv_recv_wr wr{.sg_list = &sge, .num_sge = 1}; count-- != 0; sge.addr += kMessageSize)
      require(post(queue, &wr, 1));
  }

  rdmapmd_qp* make_qp(ibv_qp_type type, uint32_t& number) {
    rdmapmd_qp_init init{.size = sizeof init,
                         .pd = pd_,
                         .type = type,
                         .sq_sig_all = 1,
                         .send_cq = cq_,
                         .recv_cq = cq_,
                         .srq = srq_,
                         .cap = {kQueueDepth, kQueueDepth, 1, 1},
                         .xrcd = xrcd_};
    rdmapmd_qp* qp = require(rdmapmd_create_qp(group_, &init));

    number = rdmapmd_qp_num(qp);
    ++shared_.qp_count;
    return qp;
  }

  // A host has one XRC target QP for each initiating process. They are spread over the host's own processes.
  void make_queues() {
    if (plan_.uses_srq) {
      rdmapmd_srq_init init{.size = sizeof init,
                            .pd = pd_,
                            .type = xrcd_ != nullptr ? IBV_SRQT_XRC : IBV_SRQT_BASIC,
                            .attr = {kSrqDepth, 1},
                            .xrcd = xrcd_,
                            .cq = cq_};
      fill(srq_ = require(rdmapmd_create_srq(group_, &init)), kSrqDepth, rdmapmd_post_srq_recv);
      if (xrcd_ != nullptr) require(rdmapmd_get_srq_num(srq_, &shared_.srqs[rank_]) == 0);
    }
    for (uint32_t peer = 0; peer < kProcesses; ++peer) {
      if (xrcd_ == nullptr && peer != rank_) qps_[peer] = make_qp(IBV_QPT_RC, shared_.qps[rank_][peer]);
      if (xrcd_ != nullptr && peer < plan_.hosts)
        qps_[peer] = make_qp(IBV_QPT_XRC_SEND, shared_.qps[rank_][peer]);
      if (xrcd_ != nullptr && peer / plan_.hosts == rank_ / plan_.hosts)
        targets_[peer] = make_qp(IBV_QPT_XRC_RECV, shared_.targets[host_of(rank_)][peer]);
    }
  }

  static void connect(rdmapmd_qp* qp, uint32_t peer) {
    constexpr std::array kMasks{
        IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
            IBV_QP_MIN_RNR_TIMER,
        IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC};
    ibv_qp_attr attr{
        .path_mtu = IBV_MTU_4096, .dest_qp_num = peer, .port_num = 1, .timeout = 20, .retry_cnt = 7};
    for (const int mask : kMasks) {
      attr.qp_state = static_cast<ibv_qp_state>(attr.qp_state + 1);
      require(rdmapmd_modify_qp(qp, &attr, IBV_QP_STATE | mask) == 0);
    }
  }

  void connect() {
    for (uint32_t peer = 0; peer < kProcesses; ++peer) {
      if (qps_[peer] != nullptr)
        connect(qps_[peer], (xrcd_ != nullptr ? shared_.targets : shared_.qps)[peer][rank_]);
      if (qps_[peer] != nullptr && srq_ == nullptr) fill(qps_[peer], kQueueDepth, rdmapmd_post_recv);
      if (targets_[peer] != nullptr) connect(targets_[peer], shared_.qps[peer][host_of(rank_)]);
    }
  }

  void exchange() {
    ibv_sge sge = allocate(1);
    for (uint32_t peer = 0; peer < kProcesses; ++peer) {
      ibv_send_wr wr{.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .qp_type = {{shared_.srqs[peer]}}};
      if (peer != rank_) require(rdmapmd_post_send(qps_[xrcd_ != nullptr ? host_of(peer) : peer], &wr, 1, 0));
    }
    for (uint32_t left = 2 * (kProcesses - 1); left != 0; sched_yield()) {
      ibv_wc wc{};
      left -= rdmapmd_poll_cq(cq_, &wc, 1);
      if (wc.status != IBV_WC_SUCCESS)
        throw Failure(EIO, "a WR completed with status {}", static_cast<int>(wc.status));
    }
  }

  const Plan& plan_;
  const uint32_t rank_;
  SharedState& shared_;
  rdmapmd_device* const device_;
  rdmapmd_group* const group_ = require(rdmapmd_create_group(device_));
  rdmapmd_pd* const pd_ = require(rdmapmd_alloc_pd(device_));
  rdmapmd_cq_init cq_init_{.size = sizeof cq_init_, .entries = 4 * kProcesses};
  rdmapmd_cq* const cq_ = require(rdmapmd_create_cq(group_, &cq_init_));
  rdmapmd_xrcd* xrcd_ = nullptr;
  rdmapmd_srq* srq_ = nullptr;
  std::array<rdmapmd_qp*, kProcesses> qps_{}, targets_{};
  std::deque<std::vector<uint8_t>> memory_;
};

void measure(const Plan& plan) {
  void* mapping =
      mmap(nullptr, sizeof(SharedState), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  SharedState& shared = *static_cast<SharedState*>(mapping);
  std::deque<File> domains;
  while (domains.size() < plan.hosts) domains.emplace_back(memfd_create("domain", 0), "make a file");
  const std::string devargs = fmt::format("shm,name=bench{}", getpid());
  std::fflush(stdout);
  for (uint32_t rank = 0; rank < kProcesses; ++rank) {
    if (checked(fork(), "fork") != 0) continue;
    alarm(60);  // the others would wait for ever for one that has failed
    Process(plan, rank, shared, devargs).run(domains);
    _exit(EXIT_SUCCESS);
  }
  for (int status = 0; wait(&status) > 0;)
    if (status != 0) throw Failure(EIO, "a process failed");
  fmt::print("{:24}{:6}{:12.1f}\n", plan.name, shared.qp_count.load(),
             static_cast<double>(shared.kibibytes) / 1024);
}

}  // namespace
}  // namespace rdmapmd::bench

int main() try {
  using namespace rdmapmd::bench;
  fmt::print("{:24}{:>6}{:>12}\n", "all-to-all of 16", "QPs", "MiB in all");
  for (const Plan& plan : {Plan{"RC"},
                           {"RC with SRQs", true},
                           {"XRC, 4 hosts of 4", true, 4},
                           {"XRC, 2 hosts of 8", true, 2},
                           {"XRC, 1 host", true, 1}})
    measure(plan);
} catch (const std::exception& error) {
  std::fprintf(stderr, "all_to_all_bench: %s\n", error.what());
  return EXIT_FAILURE;
}
