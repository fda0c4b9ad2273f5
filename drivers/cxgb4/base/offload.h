#pragma once

#include "cm/address.h"
#include "cxgb4/base/control.h"

namespace rdmapmd::cxgb4 {

// What RI_INIT says of a QP and of the terms of its connection.
struct RdmaMode {
  static constexpr uint8_t kInitiator = 0x80, kReadyByWrite = 0, kReadyByRead = 1, kNoneReady = 0xf;
  static constexpr uint8_t kSendsMarkers = 0x02, kCrc = 0x04, kIetf = 0x08;
  static constexpr uint32_t kSrq = 1U << 31;

  uint8_t type;
  uint8_t role_and_readiness;
  Be16 unused;
  uint8_t framing, rights;
  Be16 receives_posted;
  Be32 pd, qp, send_queue, receive_queue, send_cq, receive_cq, reads_out, reads_in, send_sequence,
      receive_sequence;
  Be32 receives, first_receive_byte;
  Be64 more_unused;
  std::array<uint8_t, 48> first_request;
};
static_assert(sizeof(RdmaMode) == 112);

// Requests to the TCP offload engine, whose answers go to one ingress queue. A tid names a connection.
class Offload {
 public:
  struct Path {
    cm::SocketAddress local, peer;
    uint32_t route = 0;
    uint8_t traffic_class = 0;
    uint16_t peer_mss = 0;  // 0 until it is known
  };

  // What the handshake has settled.
  struct Flow {
    uint32_t send_sequence, receive_sequence;
    uint16_t options;
  };

  Offload(const Facts& facts, const Port& port, Control& control, uint16_t queue)
      : facts_(facts), port_(port), control_(control), queue_(queue) {}

  void listen(uint32_t server, const cm::SocketAddress& address);
  void unlisten(uint32_t server, bool v6);
  void open(uint32_t attempt, const Path& path);
  void accept(uint32_t tid, const Path& path);
  void describe(uint32_t tid, const Path& path, const Flow& flow);
  void send(uint32_t tid, std::span<const uint8_t> bytes);
  void give_credits(uint32_t tid, uint32_t bytes);
  // The replies to the first two carry the tid.
  void start_rdma(uint32_t tid, const RdmaMode& mode);
  void stop_rdma(uint32_t tid);
  void terminate(uint32_t tid, std::array<uint8_t, 2> reason);
  void read_state(uint32_t tid);
  // Its messages go to another queue from then on. The reply comes to this one, after the last of them.
  void move(uint32_t tid, uint16_t queue);
  void close(uint32_t tid);
  void abort(uint32_t tid);
  void answer_abort(uint32_t tid);
  void release(uint32_t tid);

 private:
  [[nodiscard]] uint64_t first_options(const Path& path) const;
  [[nodiscard]] uint32_t second_options() const;
  [[nodiscard]] uint64_t filter_tuple(const Path& path) const;
  void change_mode(uint32_t tid, const RdmaMode& mode, uint8_t flags);

  const Facts& facts_;
  const Port& port_;
  Control& control_;
  uint32_t queue_;
};

// The port that the L2 table names for a next hop. Four more is the way back into the port.
uint16_t exit_towards(const Port& port, const wire::Address& address);
void write_route(Control& control, const Port& port, uint32_t route, const wire::Address& address,
                 const wire::Mac& mac);

}  // namespace rdmapmd::cxgb4
