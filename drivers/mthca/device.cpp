#include "mthca/probe.h"

#include "common/mellanox/hcr/limits.h"
#include "mthca/cq.h"
#include "mthca/send_queue.h"

namespace rdmapmd::mthca {
namespace {

// The shared state of an InfiniHost device. Its port always runs InfiniBand.
class Adapter final : public HcrAdapter {
 public:
  Adapter(std::unique_ptr<pci::Device> device, const HcrSettings& settings)
      : HcrAdapter(std::make_unique<Hca>(std::move(device), settings.queues), settings) {
    init_ib_port(settings);
    wait_for_port(settings.wait);
  }

  [[nodiscard]] InfinibandPort& ib_port() const { return static_cast<InfinibandPort&>(*port); }

  std::unique_ptr<HcrQp> make_hw_qp(const HwQp::Attr& attr) override {
    return std::make_unique<HwQp>(mthca_hca_, ib_port(), attr);
  }

  [[nodiscard]] AddressVector address_vector(const ibv_ah_attr& address, uint32_t pd) const override {
    constexpr uint8_t kMaxMessage2KiB = 3 << 4;
    DatagramSegment segment = datagram_segment(address, port->number, pd);
    segment.rate = kMaxMessage2KiB | mthca_hca_.rate_code(address.static_rate, ib_port().attributes());
    if (address.is_global != 0)
      segment.gid_index = static_cast<uint8_t>((port->number - 1U) * mthca_hca_.gid_table_size());
    else
      segment.gid.bytes.back() = 2;  // the HCA needs this without a GRH (mthca_create_ah)
    return std::bit_cast<AddressVector>(segment);
  }

 private:
  Hca& mthca_hca_ = static_cast<Hca&>(hca);
};

class Group final : public HcrGroup {
 public:
  Group(mellanox::Device& owner, uint32_t slot) : HcrGroup(owner, slot) {}

  Made<rdmapmd::Cq> create_cq(rdmapmd_cq_init& init) override { return std::make_unique<Cq>(*this, init); }
  std::unique_ptr<mellanox::SendQueue> make_send_queue(mellanox::HwQp& qp,
                                                       const rdmapmd_qp_init& init) override {
    return std::make_unique<SendQueue>(*this, static_cast<HwQp&>(qp), init);
  }
};

class Device final : public mellanox::Device {
 public:
  explicit Device(std::unique_ptr<Adapter> opened) : mellanox::Device(std::move(opened), describe) {}

  Made<rdmapmd::Group> create_group() override { return std::make_unique<Group>(*this, free_slot()); }

  std::vector<rdmapmd_xstat> xstats() override {
    if (!adapter->error_state.has_failed()) counters_ = static_cast<Adapter&>(*adapter).ib_port().counters();
    return {{"rx_frames", counters_.rcv_packets},
            {"rx_bytes", uint64_t{4} * counters_.rcv_data},
            {"tx_frames", counters_.xmit_packets},
            {"tx_bytes", uint64_t{4} * counters_.xmit_data},
            {"srq_pool_empty", adapter->srq_pool_empty},
            {"tx_drop_no_neighbour", adapter->services->mads_without_neighbour},
            {"rx_drop_hand_over", adapter->services->mads_not_handed_over}};
  }

 private:
  PortCounters counters_{};  // the last values read, which a failed device still reports
};

}  // namespace

Made<rdmapmd::Device> probe(std::unique_ptr<pci::Device> card, Devargs& devargs) {
  HcrSettings settings;
  RDMAPMD_TRY(settings.read_common(devargs));
  RDMAPMD_TRY(devargs.refuse_unknown());
  return std::make_unique<Device>(std::make_unique<Adapter>(std::move(card), settings));
}

}  // namespace rdmapmd::mthca
