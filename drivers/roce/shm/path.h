#pragma once

#include "roce/group_context.h"
#include "roce/shm/direct_target.h"
#include "roce/shm/peer.h"

namespace rdmapmd::roce {

// A connected QP's state in shared memory: its peer, and on RC both ends of its direct transfers.
class ShmPath final : public Path::LinkState, public transport::DirectPath {
 public:
  // What all paths of a poll group share.
  struct Context {
    GroupContext& group;
    const Member& self;
    DirectTarget* target;  // null if direct transfers are off
    uint32_t last_connection = arc4random();
  };

  static ShmPath& of(const Path& path) { return static_cast<ShmPath&>(*path.link_state); }
  static ShmPath& of(const wire::Route& route) {
    return of(static_cast<const Path&>(static_cast<const Route&>(route)));
  }

  ShmPath(Context& context, Path& owner, Peer* own_peer, uint32_t own_peer_qp)
      : peer(own_peer),
        peer_id(peer != nullptr ? peer->id : 0),
        path(owner),
        peer_qp(own_peer_qp),
        context_(context) {}
  ~ShmPath() override { on_error_state(); }

  // Lets the peer of an RC QP reach this process. on_modified() then says what it may do.
  void share(uint32_t number, transport::PdId pd);
  void on_modified(const ibv_qp_attr& attributes) override;
  void on_error_state() override;
  void catch_up() override;
  void on_peer_gone();

  // Gives the QP a packet. One that is sent by reference may cover several PSNs.
  void deliver(const wire::Packet& packet, Time now) {
    const wire::Psn expected = path.qp.receive_psn();
    if (shared_ == nullptr || wire::is_response(packet.traits.operation))
      return path.qp.on_packet(packet, now);
    if (packet.bth().psn() != expected || packet.bth().version() != 0) [[unlikely]]
      return deliver_unusual(packet, now);
    path.qp.on_packet(packet, now);
    after_request(packet, expected);
  }
  void on_transferred_record();

  bool prefers_direct(bool is_bulk, uint32_t posted, Time now) override;
  [[nodiscard]] std::optional<wire::Psn> expected_psn() const override;
  size_t transfer(bool writes, std::span<const Request> requests, wire::Psn psn) override;
  void on_waiting(Time now) override;
  [[nodiscard]] bool peer_takes_references() const override;
  bool read(const transport::Reference& reference, std::span<const wire::Segment> local) override;

  Peer* peer;  // null once it has gone, and for an XRC initiator, whose requests go to many groups
  const GroupId peer_id;
  // The next ACK completes a signaled WR, as far as the responder can tell.
  bool acknowledges_signaled = false;
  Path& path;
  const uint32_t peer_qp;
  // For Peer::is_paused().
  uint64_t pause_mark = 0;
  GroupId marked_peer = 0;

 private:
  void deliver_unusual(const wire::Packet& packet, Time now);
  void after_request(const wire::Packet& packet, wire::Psn expected_before) {
    const wire::Psn expected = path.qp.receive_psn();
    if (expected == expected_before || shared_ == nullptr) return;
    shared_->position.store({connection_, expected.value()}, std::memory_order_release);
    acknowledges_signaled |= packet.bth().ack_requested() && packet.traits.last &&
                             !transport::SendWindow::ends_ack_interval(expected - 1);
  }
  [[nodiscard]] bool may_bypass_rings() const;
  [[nodiscard]] SharedQp& remote() const { return peer->inbox().qps[peer->index_of(peer_qp)]; }
  // Returns the peer QP's state, if that QP is connected to this one.
  [[nodiscard]] std::optional<SharedQp::State> remote_state() const;
  size_t try_transfer(RemoteMemory::Transfer& transfer, bool writes, std::span<const Request> requests,
                      wire::Psn psn);
  void announce_transfers(Time now);

  SharedQp* shared_ = nullptr;  // set for an RC QP that has not failed
  uint32_t connection_ = 0;
  uint32_t number_ = 0;
  uint8_t path_mtu_ = 0;
  bool announced_ = false;
  Context& context_;
};

}  // namespace rdmapmd::roce
