#include "soak/worker.h"

#include <sys/prctl.h>

#include <list>

#include "support/connecting.h"
#include "support/require.h"
#include "support/rng.h"
#include "support/sleeping.h"

namespace rdmapmd::test::soak {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr uint32_t kMaxMessage = 10'000, kReceives = 48, kWindow = 8, kOutgoing = 4, kMaxConnections = 64;
// A few sends have about this size, so that they go by reference.
constexpr uint32_t kLargeSend = 140'000;
// Peers keep writing to the current one of these regions. After kExposure it is deregistered, and the next is
// registered. There are enough that each stays deregistered for longer than a process is stopped.
constexpr uint32_t kExposedRegions = 64;
constexpr auto kExposure = 30ms;
// This bit of a wr_id marks a receive WR.
constexpr uint64_t kRecvFlag = uint64_t{1} << 63;

// What each end sends in the private data of its REQ or REP: the salt of its messages, its XRC SRQN, and
// where the peer may write.
struct PrivateData {
  uint32_t salt, srq;
  Remote rdma_target;
  uint64_t exposed_regions;
  uint32_t index;
};

// A send WR that has not completed.
struct PostedWr {
  ibv_wr_opcode opcode;
  uint32_t sequence;
  bool may_be_refused;
};

struct Connection {
  rdmapmd_cm* cm;
  rdmapmd_qp* qp;
  ibv_qp_type type;
  uint32_t buffer_index;  // its index in the RDMA buffer
  uint32_t salt;
  Clock::time_point ends_at;  // time_point::max() on the passive side
  PrivateData peer{};
  Clock::time_point last_progress = Clock::now();
  std::deque<PostedWr> posted;
  uint32_t sent = 0, received = 0, writes = 0;
  // A connection that writes to the short-lived regions soon fails, so only some connections do.
  bool writes_to_exposed = type == IBV_QPT_RC && salt % 4 == 0;
  bool is_up = false, is_closing = false, awaits_read_back = false, may_hold_srq_wqe = type == IBV_QPT_RC;
};

// One process of the soak test. It listens, keeps a few connections to other workers, and checks every byte.
class Worker {
 public:
  Worker(const std::string& devargs, uint32_t index, int xrcd_file, uint64_t seed, SharedState& shared)
      : node_(devargs), index_(index), rng_(seed), shared_(shared), xrcd_(check(node_.try_xrcd(xrcd_file))) {
    Rng(0).fill(pattern_.bytes);
    for (uint64_t id = 0; id < uint64_t{2} * kReceives; ++id) repost(id);
    for (uint32_t buffer_index = 0; buffer_index < kMaxConnections; ++buffer_index)
      free_buffer_indexes_.push_back(buffer_index);
    listen_on(node_.make_cm(RDMA_PS_IB), address_of(index));
  }

  void run() {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);  // so that Yama allows direct transfers
    for (; !shared_.stop || !connections_.empty(); wait_for_work(node_)) {
      if (!shared_.stop && std::ranges::count(connections_, true, is_outgoing) < kOutgoing)
        connect_to_random_worker();

      for (const Event& event : node_.events())
        for (Connection& each : connections_)
          if (event == Event{IBV_EVENT_QP_LAST_WQE_REACHED, each.qp}) each.may_hold_srq_wqe = false;
      if (Clock::now() >= exposed_until_) expose_next_region();
      poll();
      connections_.remove_if([this](Connection& each) { return service(each); });
    }
    poll();
    for (rdmapmd_srq* srq : srqs_) require(try_post_recv(srq, 0) == ENOMEM, "an SRQ loses no receive");
  }

 private:
  static bool is_outgoing(const Connection& connection) {
    return connection.ends_at != Clock::time_point::max();
  }
  [[nodiscard]] SocketAddress address_of(uint32_t index) const {
    return SocketAddress(node_.gid(), static_cast<uint16_t>(100 + index));
  }
  // Returns the payload of a message. Every worker has the same pattern buffer, so a receiver can compute the
  // payload from the sender's salt and the sequence number.
  [[nodiscard]] ibv_sge payload(uint32_t salt, uint32_t sequence) const {
    const uint64_t mixed = (uint64_t{salt} << 32 | sequence) * 0x9e3779b97f4a7c15;
    return pattern_.sge((mixed >> 20) % kMaxMessage, (mixed >> 44) % (sequence % 4 == 0 ? kMaxMessage : 200));
  }
  [[nodiscard]] ibv_sge message(uint32_t salt, uint32_t sequence) const {
    ibv_sge bytes = payload(salt, sequence);
    if (sequence % 64 == 63) bytes.length = kLargeSend - bytes.length;
    return bytes;
  }
  static bool matches(uint64_t address, uint32_t size, const ibv_sge& expected) {
    return size == expected.length &&
           std::memcmp(reinterpret_cast<void*>(address), reinterpret_cast<void*>(expected.addr), size) == 0;
  }
  void repost(uint64_t id) {
    post_recv(srqs_.at(id / kReceives), kRecvFlag | id, {recv_buffer_.sge(id * kLargeSend, kLargeSend)});
  }

  void expose_next_region() {
    const auto region = [this] {
      return std::span(exposed_bytes_).subspan(size_t{exposed_index_} * kLargeSend, kLargeSend);
    };
    ibv_mr* const old = exposed_;
    const std::span old_bytes = region();
    exposed_index_ = (exposed_index_ + 1) % kExposedRegions;
    require(std::memcmp(region().data(), zeros_.data(), kLargeSend) == 0,
            "no byte arrives after deregistration");
    exposed_ = check(rdmapmd_reg_mr(node_.pd, region().data(), kLargeSend, kAllAccess));
    shared_.exposed.at(index_) = uint64_t{exposed_->rkey} << 32 | exposed_index_;
    exposed_until_ = Clock::now() + kExposure;
    if (old == nullptr) return;
    check(rdmapmd_dereg_mr(old));
    std::ranges::fill(old_bytes, 0);
    ++shared_.deregistrations;
  }

  Connection& add(rdmapmd_cm* cm, ibv_qp_type type, Clock::time_point ends_at) {
    rdmapmd_qp_init init = node_.qp_init(srqs_[0], type);
    init.xrcd = xrcd_;
    init.cap.max_send_wr = 2 * kWindow;
    const uint32_t buffer_index = free_buffer_indexes_.back();
    free_buffer_indexes_.pop_back();
    Connection& made =
        connections_.emplace_back(Connection{cm, check(rdmapmd_create_qp(node_.group, &init)), type,
                                             buffer_index, rng_.below(UINT32_MAX), ends_at});
    rdmapmd_cm_set_context(cm, &made);
    return made;
  }

  void connect_or_accept(const Connection& connection, int (*call)(rdmapmd_cm*, const rdmapmd_cm_param*)) {
    const PrivateData own{connection.salt, number_of(srqs_[1]),
                          rdma_buffer_.at(size_t{2} * connection.buffer_index * kMaxMessage),
                          reinterpret_cast<uintptr_t>(exposed_bytes_.data()), index_};
    rdmapmd_cm_param param = cm_param(connection.qp, {reinterpret_cast<const char*>(&own), sizeof own});
    param.ack_timeout = 13;
    param.cm_retries = 2;
    // An accept may fail, because the client may have died since its REQ.
    require(call(connection.cm, &param) == 0 || !is_outgoing(connection), "a worker can connect");
  }

  void connect_to_random_worker() {
    if (free_buffer_indexes_.empty()) return;
    const rdmapmd_cm_init init{.size = sizeof init, .port_space = RDMA_PS_IB};
    const Connection& made =
        add(check(rdmapmd_cm_create(node_.group, &init)), rng_.percent(70) ? IBV_QPT_RC : IBV_QPT_XRC_SEND,
            Clock::now() + 1ms * rng_.below(rng_.among({20U, 2000U})));
    check(rdmapmd_cm_resolve(made.cm, address_of((index_ + rng_.between(1, kWorkers - 1)) % kWorkers)));
    connect_or_accept(made, rdmapmd_cm_connect);
  }

  void on_event(const rdmapmd_cm_event& event) {
    auto* connection = static_cast<Connection*>(event.context);
    if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) {
      if (shared_.stop || free_buffer_indexes_.empty()) return check(rdmapmd_cm_destroy(event.cm));
      connection = &add(event.cm, event.qp_type, Clock::time_point::max());
      connect_or_accept(*connection, rdmapmd_cm_accept);
    } else if (event.type == RDMA_CM_EVENT_ESTABLISHED) {
      connection->is_up = true;
      shared_.connections += is_outgoing(*connection) ? 1 : 0;
    } else {
      return close(*connection);
    }
    if (event.conn.private_data_len != 0)
      std::memcpy(&connection->peer, event.private_data, sizeof(PrivateData));
  }

  static void close(Connection& connection) {
    if (std::exchange(connection.is_closing, true)) return;
    connection.last_progress = Clock::now();
    if (connection.is_up) check(rdmapmd_cm_disconnect(connection.cm));
    if (state_of(connection.qp) == IBV_QPS_RESET)
      connection.may_hold_srq_wqe = false;
    else
      move_to(connection.qp, IBV_QPS_ERR);
  }

  void poll() {
    std::array<ibv_wc, 32> completions{};
    for (size_t count = completions.size(); count == completions.size();) {
      count = rdmapmd_poll_cq(node_.cq, completions.data(), completions.size());
      // CM events come first, since checking a message needs the private data that arrived before it.
      for (rdmapmd_cm_event event{}; rdmapmd_poll_cm_events(node_.group, &event, 1) == 1;) on_event(event);
      for (const ibv_wc& wc : std::span(completions).first(count)) on_completion(wc);
    }
  }

  void on_completion(const ibv_wc& wc) {
    const auto own = std::ranges::find(connections_, wc.qp_num,
                                       [](const Connection& each) { return rdmapmd_qp_num(each.qp); });
    const bool is_good = wc.status == IBV_WC_SUCCESS;
    if ((wc.wr_id & kRecvFlag) == 0) return on_sent(*own, wc);
    const uint64_t id = wc.wr_id & ~kRecvFlag;
    require(is_good ? own != connections_.end() : wc.status == IBV_WC_WR_FLUSH_ERR,
            "a receive WR succeeds or is flushed");
    if (is_good) {
      require(wc.imm_data == own->received, "messages arrive once and in order");
      require(matches(recv_buffer_.address(id * kLargeSend), wc.byte_len,
                      message(own->peer.salt, own->received++)),
              "a message is intact");
      ++shared_.messages;
    }
    repost(id);
  }

  void on_sent(Connection& own, const ibv_wc& wc) {
    require(!own.posted.empty() && wc.wr_id == own.posted.front().sequence,
            "send WRs complete once and in order");
    const auto [opcode, sequence, may_be_refused] = own.posted.front();
    own.posted.pop_front();
    own.last_progress = Clock::now();
    if (wc.status != IBV_WC_SUCCESS) {
      // An XRC SRQ whose process has died is an unknown SRQN, which is an invalid request.
      require(wc.status == IBV_WC_WR_FLUSH_ERR || wc.status == IBV_WC_RETRY_EXC_ERR ||
                  (wc.status == IBV_WC_REM_INV_REQ_ERR && own.type == IBV_QPT_XRC_SEND) ||
                  (wc.status == IBV_WC_REM_ACCESS_ERR && may_be_refused),
              "a send WR fails only with its connection");
      ++(wc.status == IBV_WC_WR_FLUSH_ERR ? shared_.flushed : shared_.failed);
      return close(own);
    }
    ++shared_.succeeded;
    if (opcode == IBV_WR_SEND_WITH_IMM)
      shared_.acknowledged[own.salt % shared_.acknowledged.size()] =
          uint64_t{own.salt} << 32 | (sequence + 1);
    if (opcode != IBV_WR_RDMA_READ) return;
    require(matches(read_back_sge(own, sequence).addr, wc.byte_len, payload(~own.salt, sequence)),
            "what is written is read back");
    own.awaits_read_back = false;
    ++shared_.read_back;
  }

  [[nodiscard]] ibv_sge read_back_sge(const Connection& own, uint32_t sequence) const {
    return rdma_buffer_.sge((size_t{2} * own.buffer_index + 1) * kMaxMessage,
                            payload(~own.salt, sequence).length);
  }

  void send(Connection& own) {
    const auto submit = [&](ibv_wr_opcode opcode, uint32_t sequence, const ibv_sge& local) {
      post(own.qp, {.id = sequence,
                    .opcode = opcode,
                    .sg_list = {local},
                    .remote = own.peer.rdma_target,
                    .imm_data = sequence,
                    .srq = own.peer.srq});
      own.posted.push_back({opcode, sequence, false});
    };
    if (own.writes_to_exposed && rng_.percent(50)) {
      const uint64_t exposed = shared_.exposed.at(own.peer.index);
      post(own.qp, {.opcode = IBV_WR_RDMA_WRITE,
                    .sg_list = {pattern_.sge(0, rng_.among({64U, kLargeSend}))},
                    .remote = {own.peer.exposed_regions + (exposed & UINT32_MAX) * kLargeSend,
                               static_cast<uint32_t>(exposed >> 32)}});
      return own.posted.push_back({IBV_WR_RDMA_WRITE, 0, true});
    }
    if (own.awaits_read_back || rng_.percent(70)) {
      const uint32_t sequence = own.sent++;
      return submit(IBV_WR_SEND_WITH_IMM, sequence, message(own.salt, sequence));
    }
    own.awaits_read_back = true;
    const uint32_t sequence = own.writes++;
    submit(IBV_WR_RDMA_WRITE, sequence, payload(~own.salt, sequence));
    submit(IBV_WR_RDMA_READ, sequence, read_back_sge(own, sequence));
  }

  // Posts more WRs, or advances the closing of a connection. Returns true once it is destroyed. The CQ must
  // be empty.
  bool service(Connection& own) {
    const bool waits = own.is_closing || !own.posted.empty();
    if (!waits) own.last_progress = Clock::now();
    require(Clock::now() - own.last_progress < 1min, "every WR completes or is flushed");
    if (!own.is_closing) {
      if (shared_.stop || Clock::now() > own.ends_at) close(own);
      while (own.is_up && !own.is_closing && own.type != IBV_QPT_XRC_RECV && own.posted.size() < kWindow)
        send(own);
      return false;
    }
    if (!own.posted.empty() || own.may_hold_srq_wqe) return false;
    const uint64_t known = shared_.acknowledged[own.peer.salt % shared_.acknowledged.size()];
    require(known >> 32 != own.peer.salt || static_cast<uint32_t>(known) <= own.received,
            "a message that succeeded has arrived");
    check(rdmapmd_cm_destroy(own.cm));
    check(rdmapmd_destroy_qp(own.qp));
    free_buffer_indexes_.push_back(own.buffer_index);
    return true;
  }

  Node node_;
  const uint32_t index_;
  Rng rng_;
  SharedState& shared_;
  rdmapmd_xrcd* xrcd_;
  Buffer& pattern_ = node_.make_buffer(kMaxMessage + kLargeSend);
  Buffer& recv_buffer_ = node_.make_buffer(size_t{2} * kReceives * kLargeSend);
  Buffer& rdma_buffer_ = node_.make_buffer(size_t{2} * kMaxConnections * kMaxMessage);
  const std::array<rdmapmd_srq*, 2> srqs_{node_.make_srq(kReceives),
                                          node_.make_xrc_srq(node_.xrc_srq_init(xrcd_, node_.cq, kReceives))};
  std::vector<uint8_t> exposed_bytes_ = std::vector<uint8_t>(size_t{kExposedRegions} * kLargeSend);
  const std::vector<uint8_t> zeros_ = std::vector<uint8_t>(kLargeSend);
  ibv_mr* exposed_ = nullptr;
  uint32_t exposed_index_ = 0;
  Clock::time_point exposed_until_;
  std::list<Connection> connections_;
  std::vector<uint32_t> free_buffer_indexes_;
};

}  // namespace

void work(const std::string& devargs, uint32_t index, int xrcd_file, uint64_t seed, SharedState& shared) {
  // The worker is never destroyed. Only the process's exit cleans up, as for a worker that is killed.
  (new Worker(devargs, index, xrcd_file, seed, shared))->run();
}

}  // namespace rdmapmd::test::soak
