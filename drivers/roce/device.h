#pragma once

#include "roce/memory.h"
#include "roce/stats.h"
#include "roce/xrc/table.h"

namespace rdmapmd::roce {

// A RoCEv2 adapter in software: the transport, joined to a medium.
class Device final : public rdmapmd::Device {
 public:
  explicit Device(std::unique_ptr<Medium> opened);

  Result<ibv_port_attr> query_port(uint8_t number) override;
  Result<ibv_gid_entry> query_gid(uint8_t number, uint32_t index) override;
  std::vector<rdmapmd_xstat> xstats() override;
  Made<rdmapmd::Group> create_group() override;
  Made<rdmapmd::Pd> alloc_pd() override;
  Made<rdmapmd::Xrcd> open_xrcd(const DomainKey& key) override;
  Result<> expect_faults() override;
  void quiesce() override;

  // Any thread. The first joins the table if need be, and throws Failure.
  XrcTable& xrc_table();
  [[nodiscard]] XrcTable* joined_xrc_table() const { return joined_; }

  const std::unique_ptr<Medium> medium;
  std::pmr::memory_resource& memory;
  Keys keys;
  // A group's slot is the high bits of its QP numbers. On a port it is also its queue.
  std::vector<GroupStats> slot_stats;
  std::vector<UseCount> slots;

 private:
  std::mutex joining_;
  std::optional<XrcTable> xrc_table_;
  std::atomic<XrcTable*> joined_ = nullptr;
};

Made<rdmapmd::Device> open_on_port(Devargs& devargs);
Made<rdmapmd::Device> open_on_shared_memory(Devargs& devargs);

}  // namespace rdmapmd::roce
