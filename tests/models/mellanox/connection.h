// The transport engine of an RC, UC or XRC QP.
#pragma once

#include "models/mellanox/port.h"
#include "models/mellanox/transport_qp.h"

namespace rdmapmd::model::mellanox {

class Qp;
struct SendWqe;

// Runs lib/transport for one QP. It turns WQEs into WRs, and the transport's completions and events into CQEs
// and EQEs.
class Connection final : public ListNode<Connection>, transport::XrcDomain {
 public:
  Connection(Qp& qp, uint32_t entries, size_t stride);

  // Copies the QP's state and QPC to the transport. `notify_drained` asks for the SQ drained event.
  void modify(bool notify_drained);
  // Fills in the live state and PSNs for QUERY_QP.
  void report(Block& context) const;
  void fail();
  void forget(const mellanox::Srq& srq);
  void post(const SendWqe& wqe);
  void on_packet(const RxFrame& rx, const wire::Packet& packet);
  // Writes the CQEs and EQEs for what the transport has completed or raised.
  void write_completions(bool solicited = false);

 private:
  std::optional<transport::XrcDomain::Srq> find(uint32_t number) override;
  [[nodiscard]] mellanox::Srq* find_xrc_srq(uint32_t number) const;

  Qp& qp_;
  Path path_{};
  TransportQp transport_;
};

}  // namespace rdmapmd::model::mellanox
