#pragma once

#include "common/mellanox/base/translation.h"
#include "mthca/base/contexts.h"

namespace rdmapmd::mthca {

class Hca final : public mellanox::Hca {
 public:
  Hca(std::unique_ptr<pci::Device> device, uint32_t queues);

  std::unique_ptr<Record> make_record(Record::Kind kind, uint32_t uar, uint32_t queue) override;
  Lease hand_over(const EqTerms& eq) override;
  Lease hand_over(const CqTerms& cq) override;
  Lease hand_over(const SrqTerms& srq) override;
  void resize_cq(uint32_t number, uint32_t entries, const Ring& ring) override;
  void ring_eq(uint32_t number, uint32_t consumed, bool arms) override;
  [[nodiscard]] Completion read_completion(const uint8_t* entry, bool infiniband) const override;
  std::unique_ptr<Lease> start_infiniband(uint8_t port, uint32_t capabilities) override;

  // The card counts the GIDs of both ports in one row.
  [[nodiscard]] uint32_t gids_of_a_port() const { return firmware.page.power(0x3b, 0xf); }
  // The card's code for a static rate, which is a share of the port's own.
  [[nodiscard]] uint8_t rate_code(uint8_t wanted, const ibv_port_attr& port) const;

 private:
  // The free places in a UAR's context. Records that come with a doorbell count from its start, and the
  // others from its end.
  struct Places {
    Places();
    RangePool rung, silent;
  };

  Lease initialize();
  Lease configure_special_qps(uint8_t which);

  std::mutex mutex_;
  std::map<uint32_t, Places> places_;  // by UAR
  Lease running_, qp0s_, qp1s_;
};

}  // namespace rdmapmd::mthca
