#pragma once

#include "roce/memory.h"
#include "roce/stats.h"
#include "roce/xrc/table.h"

namespace rdmapmd::roce {

// The software adapter: a RoCEv2 device that runs lib/transport over a Medium.
class Device final : public rdmapmd::Device {
 public:
  explicit Device(std::unique_ptr<Medium> opened);

  Result<ibv_port_attr> query_port(uint8_t number) override;
  Result<ibv_gid_entry> query_gid(uint8_t number, uint32_t index) override;
  std::vector<rdmapmd_xstat> xstats() override;
  Made<rdmapmd::Group> create_group() override;
  Made<CompChannel> create_comp_channel() override { return medium->create_comp_channel(*this); }
  Made<rdmapmd::Pd> alloc_pd() override;
  Made<rdmapmd::Xrcd> open_xrcd(const XrcdKey& key) override;
  Result<> expect_faults() override;
  void quiesce() override;

  // Returns the first slot that no poll group of this process has.
  [[nodiscard]] uint16_t free_slot() const;

  // Any thread may call these two. xrc_table() attaches the table on first use, and throws Failure.
  // attached_xrc_table() returns null until then.
  XrcTable& xrc_table();
  [[nodiscard]] XrcTable* attached_xrc_table() const { return attached_xrc_table_; }

  const std::unique_ptr<Medium> medium;
  std::pmr::memory_resource& memory;
  Keys keys;
  // Both are indexed by slot. On a port, a slot forms the high bits of its group's QP numbers, and is the
  // index of its RX and TX queues. In shared memory these are the process's own slots, which peers never see.
  std::vector<GroupStats> slot_stats;
  std::vector<UseCount> slots;

 private:
  std::mutex xrc_mutex_;
  std::optional<XrcTable> xrc_table_;
  std::atomic<XrcTable*> attached_xrc_table_ = nullptr;
};

// These open the drivers "roce", "shm" and "udp".
Made<rdmapmd::Device> open_on_port(Devargs& devargs);
Made<rdmapmd::Device> open_on_shared_memory(Devargs& devargs);
Made<rdmapmd::Device> open_on_udp(Devargs& devargs);

}  // namespace rdmapmd::roce
