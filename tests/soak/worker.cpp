#include "soak/worker.h"

#include <list>

#include "support/connecting.h"
#include "support/dice.h"
#include "support/require.h"
#include "support/sleeping.h"

namespace rdmapmd::test::soak {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr uint32_t kLargest = 10'000, kReceives = 128, kWindow = 8, kOutgoing = 4, kMostConnections = 64;
constexpr uint64_t kOfReceive = uint64_t{1} << 63;

// What each end tells the other.
struct Greeting {
  uint32_t salt, srq;
  Remote landing;
};

struct Posted {
  ibv_wr_opcode opcode;
  uint32_t turn;
};

struct Connection {
  rdmapmd_cm* cm;
  rdmapmd_qp* qp;
  ibv_qp_type type;
  uint32_t place;  // in the buffer of landings
  uint32_t salt;
  Clock::time_point ends_at;  // for one that is not outgoing, never
  Greeting peer{};
  Clock::time_point last_sign = Clock::now();
  std::deque<Posted> posted;
  uint32_t sent = 0, received = 0, copies = 0;
  bool is_up = false, is_closing = false, is_copying = false, may_hold_a_receive = type == IBV_QPT_RC;
};

class Worker {
 public:
  Worker(const std::string& devargs, uint32_t index, int domain_file, uint64_t seed, Board& board)
      : node_(devargs), index_(index), dice_(seed), board_(board), xrcd_(check(node_.try_xrcd(domain_file))) {
    Dice(0).fill(text_.bytes);
    for (uint64_t id = 0; id < uint64_t{2} * kReceives; ++id) repost(id);
    for (uint32_t place = 0; place < kMostConnections; ++place) free_places_.push_back(place);
    listen_on(node_.make_cm(RDMA_PS_IB), address_of(index));
  }

  void run() {
    for (; !board_.ends || !connections_.empty(); nap(node_)) {
      if (!board_.ends && std::ranges::count(connections_, true, is_outgoing) < kOutgoing) dial_one();

      for (const Event& event : node_.events())
        for (Connection& each : connections_)
          if (event == Event{IBV_EVENT_QP_LAST_WQE_REACHED, each.qp}) each.may_hold_a_receive = false;
      poll();
      connections_.remove_if([this](Connection& each) { return tend(each); });
    }
    poll();
    for (rdmapmd_srq* srq : srqs_) require(try_receive(srq, 0) == ENOMEM, "an SRQ loses no receive");
  }

 private:
  static bool is_outgoing(const Connection& connection) {
    return connection.ends_at != Clock::time_point::max();
  }
  [[nodiscard]] SocketAddress address_of(uint32_t index) const {
    return SocketAddress(node_.gid(), static_cast<uint16_t>(100 + index));
  }
  // Every worker has the same text, so a salt and a count say what a message must be.
  [[nodiscard]] ibv_sge piece(uint32_t salt, uint32_t turn) const {
    const uint64_t mixed = (uint64_t{salt} << 32 | turn) * 0x9e3779b97f4a7c15;
    return text_.part((mixed >> 20) % kLargest, (mixed >> 44) % (turn % 4 == 0 ? kLargest : 200));
  }
  static bool holds(uint64_t address, uint32_t size, const ibv_sge& due) {
    return size == due.length &&
           std::memcmp(reinterpret_cast<void*>(address), reinterpret_cast<void*>(due.addr), size) == 0;
  }
  void repost(uint64_t id) {
    receive(srqs_.at(id / kReceives), kOfReceive | id, {inbox_.part(id * kLargest, kLargest)});
  }

  Connection& add(rdmapmd_cm* cm, ibv_qp_type type, Clock::time_point ends_at) {
    rdmapmd_qp_init init = node_.qp_init(srqs_[0], type);
    init.xrcd = xrcd_;
    init.cap.max_send_wr = 2 * kWindow;
    const uint32_t place = free_places_.back();
    free_places_.pop_back();
    Connection& made = connections_.emplace_back(Connection{cm, check(rdmapmd_create_qp(node_.group, &init)),
                                                            type, place, dice_.below(UINT32_MAX), ends_at});
    rdmapmd_cm_set_context(cm, &made);
    return made;
  }

  void greet(const Connection& connection, int (*call)(rdmapmd_cm*, const rdmapmd_cm_param*)) {
    const Greeting own{connection.salt, number_of(srqs_[1]),
                       landings_.at(size_t{2} * connection.place * kLargest)};
    rdmapmd_cm_param param = offer(connection.qp, {reinterpret_cast<const char*>(&own), sizeof own});
    param.ack_timeout = 13;
    param.cm_retries = 2;
    // A request's peer may have died since.
    require(call(connection.cm, &param) == 0 || !is_outgoing(connection), "a worker can connect");
  }

  void dial_one() {
    if (free_places_.empty()) return;
    const rdmapmd_cm_init init{.size = sizeof init, .port_space = RDMA_PS_IB};
    const Connection& made =
        add(check(rdmapmd_cm_create(node_.group, &init)), dice_.percent(70) ? IBV_QPT_RC : IBV_QPT_XRC_SEND,
            Clock::now() + 1ms * dice_.below(dice_.among({20U, 2000U})));
    check(rdmapmd_cm_resolve(made.cm, address_of((index_ + dice_.between(1, kWorkers - 1)) % kWorkers)));
    greet(made, rdmapmd_cm_connect);
  }

  void on_event(const rdmapmd_cm_event& event) {
    auto* connection = static_cast<Connection*>(event.context);
    if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) {
      if (board_.ends || free_places_.empty()) return check(rdmapmd_cm_destroy(event.cm));
      connection = &add(event.cm, event.qp_type, Clock::time_point::max());
      greet(*connection, rdmapmd_cm_accept);
    } else if (event.type == RDMA_CM_EVENT_ESTABLISHED) {
      connection->is_up = true;
      board_.connections += is_outgoing(*connection) ? 1 : 0;
    } else {
      return close(*connection);
    }
    if (event.conn.private_data_len != 0)
      std::memcpy(&connection->peer, event.private_data, sizeof(Greeting));
  }

  static void close(Connection& connection) {
    if (std::exchange(connection.is_closing, true)) return;
    connection.last_sign = Clock::now();
    if (connection.is_up) check(rdmapmd_cm_disconnect(connection.cm));
    if (state_of(connection.qp) == IBV_QPS_RESET)
      connection.may_hold_a_receive = false;
    else
      move_to(connection.qp, IBV_QPS_ERR);
  }

  void poll() {
    std::array<ibv_wc, 32> completions{};
    for (size_t count = completions.size(); count == completions.size();) {
      count = rdmapmd_poll_cq(node_.cq, completions.data(), completions.size());
      // First, since a message needs the greeting that came before it.
      for (rdmapmd_cm_event event{}; rdmapmd_poll_cm_events(node_.group, &event, 1) == 1;) on_event(event);
      for (const ibv_wc& wc : std::span(completions).first(count)) on_completion(wc);
    }
  }

  void on_completion(const ibv_wc& wc) {
    const auto own = std::ranges::find(connections_, wc.qp_num,
                                       [](const Connection& each) { return rdmapmd_qp_num(each.qp); });
    const bool is_good = wc.status == IBV_WC_SUCCESS;
    if ((wc.wr_id & kOfReceive) == 0) return on_sent(*own, wc);
    const uint64_t id = wc.wr_id & ~kOfReceive;
    require(is_good ? own != connections_.end() : wc.status == IBV_WC_WR_FLUSH_ERR,
            "a receive succeeds or is flushed");
    if (is_good) {
      require(wc.imm_data == own->received, "messages arrive once and in order");
      require(holds(inbox_.address(id * kLargest), wc.byte_len, piece(own->peer.salt, own->received++)),
              "a message is intact");
      ++board_.messages;
    }
    repost(id);
  }

  void on_sent(Connection& own, const ibv_wc& wc) {
    require(!own.posted.empty() && wc.wr_id == own.posted.front().turn,
            "requests complete once and in order");
    const auto [opcode, turn] = own.posted.front();
    own.posted.pop_front();
    own.last_sign = Clock::now();
    if (wc.status != IBV_WC_SUCCESS) {
      // The SRQ of a process that has died is one that is not known.
      require(wc.status == IBV_WC_WR_FLUSH_ERR || wc.status == IBV_WC_RETRY_EXC_ERR ||
                  (wc.status == IBV_WC_REM_INV_REQ_ERR && own.type == IBV_QPT_XRC_SEND),
              "a request fails only with its connection");
      ++(wc.status == IBV_WC_WR_FLUSH_ERR ? board_.flushed : board_.failed);
      return close(own);
    }
    ++board_.succeeded;
    if (opcode == IBV_WR_SEND_WITH_IMM)
      board_.acknowledged[own.salt % board_.acknowledged.size()] = uint64_t{own.salt} << 32 | (turn + 1);
    if (opcode != IBV_WR_RDMA_READ) return;
    require(holds(copy_of(own, turn).addr, wc.byte_len, piece(~own.salt, turn)),
            "what is written is read back");
    own.is_copying = false;
    ++board_.read_back;
  }

  [[nodiscard]] ibv_sge copy_of(const Connection& own, uint32_t turn) const {
    return landings_.part((size_t{2} * own.place + 1) * kLargest, piece(~own.salt, turn).length);
  }

  void send(Connection& own) {
    const auto submit = [&](ibv_wr_opcode opcode, uint32_t turn, const ibv_sge& local) {
      post(own.qp, {.id = turn,
                    .opcode = opcode,
                    .local = {local},
                    .remote = own.peer.landing,
                    .immediate = turn,
                    .srq = own.peer.srq});
      own.posted.push_back({opcode, turn});
    };
    if (own.is_copying || dice_.percent(70)) {
      const uint32_t turn = own.sent++;
      return submit(IBV_WR_SEND_WITH_IMM, turn, piece(own.salt, turn));
    }
    own.is_copying = true;
    const uint32_t turn = own.copies++;
    submit(IBV_WR_RDMA_WRITE, turn, piece(~own.salt, turn));
    submit(IBV_WR_RDMA_READ, turn, copy_of(own, turn));
  }

  // True once it has ended. The CQ is empty.
  bool tend(Connection& own) {
    const bool waits = own.is_closing || !own.posted.empty();
    if (!waits) own.last_sign = Clock::now();
    require(Clock::now() - own.last_sign < 1min, "every request completes or is flushed");
    if (!own.is_closing) {
      if (board_.ends || Clock::now() > own.ends_at) close(own);
      while (own.is_up && !own.is_closing && own.type != IBV_QPT_XRC_RECV && own.posted.size() < kWindow)
        send(own);
      return false;
    }
    if (!own.posted.empty() || own.may_hold_a_receive) return false;
    const uint64_t known = board_.acknowledged[own.peer.salt % board_.acknowledged.size()];
    require(known >> 32 != own.peer.salt || static_cast<uint32_t>(known) <= own.received,
            "a message that succeeded has arrived");
    check(rdmapmd_cm_destroy(own.cm));
    check(rdmapmd_destroy_qp(own.qp));
    free_places_.push_back(own.place);
    return true;
  }

  Node node_;
  const uint32_t index_;
  Dice dice_;
  Board& board_;
  rdmapmd_xrcd* xrcd_;
  Buffer& text_ = node_.make_buffer(size_t{2} * kLargest);
  Buffer& inbox_ = node_.make_buffer(size_t{2} * kReceives * kLargest);
  Buffer& landings_ = node_.make_buffer(size_t{2} * kMostConnections * kLargest);
  const std::array<rdmapmd_srq*, 2> srqs_{node_.make_srq(kReceives),
                                          node_.make_xrc_srq(node_.xrc_srq_init(xrcd_, node_.cq, kReceives))};
  std::list<Connection> connections_;
  std::vector<uint32_t> free_places_;
};

}  // namespace

void work(const std::string& devargs, uint32_t index, int domain_file, uint64_t seed, Board& board) {
  // Only the exit cleans up, as for one that is killed.
  (new Worker(devargs, index, domain_file, seed, board))->run();
}

}  // namespace rdmapmd::test::soak
