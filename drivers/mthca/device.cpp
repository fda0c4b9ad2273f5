#include "mthca/probe.h"

#include "mthca/cq.h"
#include "mthca/send_queue.h"

namespace rdmapmd::mthca {
namespace {

class Adapter final : public mellanox::Adapter {
 public:
  Adapter(std::unique_ptr<pci::Device> device, const Settings& settings)
      : mellanox::Adapter(std::make_unique<Hca>(std::move(device), settings.queues), settings) {
    start_infiniband(settings);
    await_port(settings);
  }

  [[nodiscard]] InfinibandPort& own_port() const { return static_cast<InfinibandPort&>(*port); }

  std::unique_ptr<mellanox::QueuePair> make_queue_pair(const QueuePair::Ties& ties) override {
    return std::make_unique<QueuePair>(card_, own_port(), ties);
  }

  [[nodiscard]] DatagramSegment segment_for(const ibv_ah_attr& address, uint32_t pd) const override {
    constexpr uint8_t kUpTo2KiB = 3 << 4;
    DatagramSegment segment = datagram_segment(address, port->number, pd);
    segment.rate = kUpTo2KiB | card_.rate_code(address.static_rate, own_port().attributes());
    if (address.is_global != 0)
      segment.gid_index = static_cast<uint8_t>((port->number - 1U) * card_.gids_of_a_port());
    else
      segment.gid.bytes.back() = 2;  // the card needs this where there is no GID
    return segment;
  }

 private:
  Hca& card_ = static_cast<Hca&>(hca);
};

class Group final : public mellanox::Group {
 public:
  Group(mellanox::Device& owner, uint32_t slot) : mellanox::Group(owner, slot) {}

  Made<rdmapmd::Cq> create_cq(rdmapmd_cq_init& init) override { return std::make_unique<Cq>(*this, init); }
  std::unique_ptr<mellanox::SendQueue> make_send_queue(mellanox::QueuePair& qp,
                                                       const rdmapmd_qp_init& init) override {
    return std::make_unique<SendQueue>(*this, static_cast<QueuePair&>(qp), init);
  }
};

class Device final : public mellanox::Device {
 public:
  explicit Device(std::unique_ptr<Adapter> opened) : mellanox::Device(std::move(opened), "mthca") {}

  Made<rdmapmd::Group> create_group() override { return std::make_unique<Group>(*this, vacant_slot()); }

  std::vector<rdmapmd_xstat> xstats() override {
    if (!adapter->hca.commands.has_given_up())
      traffic_ = static_cast<Adapter&>(*adapter).own_port().counters();
    return {{"rx_frames", traffic_.received_packets},
            {"rx_bytes", uint64_t{4} * traffic_.received_words},
            {"tx_frames", traffic_.sent_packets},
            {"tx_bytes", uint64_t{4} * traffic_.sent_words},
            {"srq_pool_empty", adapter->empty_pools},
            {"tx_drop_no_neighbour", adapter->services->mads_without_neighbour},
            {"rx_drop_hand_over", adapter->services->mads_not_handed_over}};
  }

 private:
  PortCounters traffic_{};  // as it was when the card last answered
};

}  // namespace

Made<rdmapmd::Device> probe(std::unique_ptr<pci::Device> card, Devargs& devargs) {
  Settings settings;
  RDMAPMD_TRY(settings.read_common(devargs));
  RDMAPMD_TRY(devargs.refuse_unknown());
  return std::make_unique<Device>(std::make_unique<Adapter>(std::move(card), settings));
}

}  // namespace rdmapmd::mthca
