#pragma once

#include "mlx4/base/contexts.h"

namespace rdmapmd::mlx4 {

class Hca final : public mellanox::Hca {
 public:
  // What only this family may have.
  struct Features {
    uint32_t system_eqs;       // 0 with firmware that counts EQs for each function
    uint32_t blue_flame_size;  // of one buffer, or 0
    bool counters, roce_v2;
  };

  // `wide_cqes` is a wish for completions of 64 bytes.
  Hca(std::unique_ptr<pci::Device> device, uint32_t queues, bool wide_cqes);

  std::unique_ptr<Record> make_record(Record::Kind kind, uint32_t uar, uint32_t queue) override;
  Lease hand_over(const EqTerms& eq) override;
  Lease hand_over(const CqTerms& cq) override;
  Lease hand_over(const SrqTerms& srq) override;
  void resize_cq(uint32_t number, uint32_t entries, const Ring& ring) override;
  void ring_eq(uint32_t number, uint32_t consumed, bool arms) override;
  [[nodiscard]] Completion read_completion(const uint8_t* entry, bool infiniband) const override;
  std::unique_ptr<Lease> start_infiniband(uint8_t port, uint32_t capabilities) override;

  const Features has;

 private:
  Lease initialize();
  [[nodiscard]] std::pair<uint32_t, uint32_t> own_eqs();

  Lease running_;
};

}  // namespace rdmapmd::mlx4
