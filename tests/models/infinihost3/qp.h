#pragma once

#include "models/infinihost3/hca.h"
#include "models/infinihost3/layout.h"

namespace rdmapmd::model::infinihost3 {

// An InfiniHost III QP. Each send WQE is described by the next segment of the WQE before it (Linux's struct
// mthca_next_seg).
class Qp final : public mellanox::Qp {
 public:
  Qp(Hca& owner, Command& command, const Block& given, Kind own_kind);

  [[nodiscard]] unsigned port() const override;
  [[nodiscard]] Path path() const override;
  void ring(uint32_t uar, const Block& doorbell);

 private:
  void apply_transition(const Block& given, uint32_t optpar, Opcode opcode) override;
  void check_path() override;
  std::optional<SendWqe> fetch_send_wqe() override;
  [[nodiscard]] uint32_t posted_receives() const override { return rq_record_()[db_record::kCounter]; }
  [[nodiscard]] std::vector<ibv_sge> scatter_list(const Block& entry) const override;
  void finish_path(const Block& wqe, Path& path) const override;
  [[nodiscard]] Block encode_cqe(const Completion& completion) const override;

  std::function<Block()> sq_record_, rq_record_;
  std::deque<Block> next_segs_;  // for WQEs that are rung but not yet read
};

}  // namespace rdmapmd::model::infinihost3
