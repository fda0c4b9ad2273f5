#pragma once

#include "models/infinihost3/hca.h"

namespace rdmapmd::model::infinihost3 {

class Qp final : public mellanox::Qp {
 public:
  Qp(Hca& owner, Command& command, const Block& given, Kind own_kind);

  [[nodiscard]] unsigned port() const override;
  [[nodiscard]] Path path() const override;
  void ring(uint32_t uar, const Block& doorbell);

 private:
  void adopt(const Block& given, uint32_t options, Opcode opcode) override;
  void check_path() override;
  std::optional<Request> take_send() override;
  [[nodiscard]] uint32_t posted_receives() const override { return receives_record_()[{0, 4}]; }
  [[nodiscard]] std::vector<ibv_sge> scatter_list(const Block& entry) const override;
  void finish_path(const Block& request, Path& path) const override;
  [[nodiscard]] Block completion_of(const Outcome& outcome) const override;

  std::function<Block()> sends_record_, receives_record_;
  std::deque<Block> links_;  // to the requests that have been rung, and not yet read
};

}  // namespace rdmapmd::model::infinihost3
