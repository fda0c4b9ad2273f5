#pragma once

#include <deque>

#include "testrdma/end.h"

namespace testrdma::selftest {

inline constexpr uint32_t kBufferSize = 128U << 10;
inline constexpr uint32_t kQueueDepth = 8;
inline constexpr uint32_t kGrhSize = sizeof(ibv_grh);
inline constexpr uint32_t kImmediate = 0x5e1f7e57;

// One message. It has the same offset in the buffers of both ends.
struct Transfer {
  uint32_t offset;
  uint32_t size;
};

// What one end tells the other about its QP.
struct QpAddress {
  std::array<uint8_t, sizeof(ibv_gid)> gid;
  uint16_t lid;  // 0 except on InfiniBand
  uint32_t mtu;
  uint32_t psn;
  uint32_t qp;
  uint32_t srq;  // for XRC
  uint64_t buffer;
  uint32_t rkey;
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Transfer, offset, size)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(QpAddress, gid, lid, mtu, psn, qp, srq, buffer, rkey)

// One end of a check: a QP with its CQ, its buffer and perhaps an SRQ. No call waits, and each throws
// Failure.
class TestQp {
 public:
  struct Settings {
    ibv_qp_type type = IBV_QPT_RC;
    bool has_srq = false;
    bool ordinary_memory = false;  // from the C heap, and not from EAL
    uint8_t gid_index = 0;
    uint8_t timeout = 0;
  };

  TestQp(const Adapter& adapter, const Settings& settings);

  [[nodiscard]] const QpAddress& address() const { return own_; }
  // connect() takes the QP to RTS by hand. The CM's calls need only set_peer() before them.
  void set_peer(const QpAddress& peer) { peer_ = peer; }
  void connect();
  uint16_t cm_listen();
  void cm_connect(uint16_t port);
  void cm_accept();
  void cm_disconnect();
  void attach(const ibv_gid& group);

  // Fills the buffer's first `extent` bytes with the pattern of `seed`.
  void fill(uint32_t seed, uint32_t extent);
  // Requires the pattern of `peer_seed` in each transfer, and that nothing else has changed since fill().
  void verify(uint32_t peer_seed, std::span<const Transfer> transfers) const;
  [[nodiscard]] uint64_t word_at(uint32_t offset) const;

  // The wr_id of a WR is its transfer's offset. `compare_add` and `swap` are for an atomic.
  void post_receive(const Transfer& transfer);
  void post_send(ibv_wr_opcode opcode, const Transfer& transfer, uint64_t compare_add, uint64_t swap);
  void arm_srq(uint32_t limit);
  void move_to_error();
  // Destroys everything, and reports a failure, which the destructor cannot.
  void destroy();

  [[nodiscard]] rdmapmd_cq* cq() const { return cq_.get(); }
  // Takes the endpoint of a connection request.
  void adopt(rdmapmd_cm* request) { endpoint_.reset(request); }

  // The events that have come and that no step has asked for yet.
  std::deque<ibv_event_type> events;
  std::deque<rdmapmd_cm_event> cm_events;

 private:
  void create_queues();
  [[nodiscard]] ibv_ah_attr address_vector() const;
  [[nodiscard]] ibv_sge sge_of(const Transfer& transfer) const;
  [[nodiscard]] rdmapmd_cm_param cm_param() const;
  rdmapmd_cm* create_endpoint();

  const Adapter& adapter_;
  const Settings settings_;
  QpAddress own_{}, peer_{};
  uint32_t seed_ = 0, extent_ = 0;
  std::unique_ptr<uint8_t[], void (*)(void*)> memory_;
  Owned<ibv_mr, rdmapmd_dereg_mr> mr_;
  Owned<rdmapmd_xrcd, rdmapmd_close_xrcd> xrcd_;
  Owned<ibv_ah, rdmapmd_destroy_ah> ah_;
  Owned<rdmapmd_cq, rdmapmd_destroy_cq> cq_;
  Owned<rdmapmd_srq, rdmapmd_destroy_srq> srq_;
  Owned<rdmapmd_qp, rdmapmd_destroy_qp> qp_;
  std::shared_ptr<const ibv_gid> membership_;  // its deleter detaches the QP
  Owned<rdmapmd_cm, rdmapmd_cm_destroy> listener_, endpoint_;
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TestQp::Settings, type, has_srq, ordinary_memory, gid_index, timeout)

}  // namespace testrdma::selftest
