#pragma once

#include "models/connectx3/hca.h"

namespace rdmapmd::model::connectx3 {

class Qp final : public mellanox::Qp {
 public:
  Qp(Hca& owner, Command& command, const Block& given, Kind own_kind);

  [[nodiscard]] unsigned port() const override;
  [[nodiscard]] Path path() const override;
  // `copy` is what came through BlueFlame.
  void ring(uint32_t uar, const Block* copy);
  void on_frame(const Arrival& arrival);

 private:
  void adopt(const Block& given, uint32_t options, Opcode opcode) override;
  void check_path() override;
  std::optional<Request> take_send() override;
  [[nodiscard]] uint32_t posted_receives() const override;
  [[nodiscard]] std::vector<ibv_sge> scatter_list(const Block& entry) const override {
    return Receive::list_in(entry, 0);
  }
  void finish_path(const Block& request, Path& path) const override;
  void send_frame(const Request& request, Bytes frame) override;
  [[nodiscard]] Block completion_of(const Outcome& outcome) const override;

  [[nodiscard]] bool is_posted(uint32_t index) const;
  void check_headroom() const;
  [[nodiscard]] bool is_on_infiniband() const { return own_hca_.port(port()).is_infiniband(); }

  Hca& own_hca_;
};

}  // namespace rdmapmd::model::connectx3
