// The 4 KiB pages that the driver gives the firmware, and the firmware's requests for them.
#pragma once

#include <set>

#include "models/connectx4/command.h"
#include "models/connectx4/options.h"

namespace rdmapmd::model::connectx4 {

class FirmwarePages {
 public:
  FirmwarePages(Function& card, const Capabilities& caps)
      : card_(card), caps_(caps), interval_(caps.first_page_request), until_request_(interval_) {}

  // For QUERY_PAGES: the firmware needs this many pages in all. Returns how many it lacks.
  uint32_t need(uint32_t total);
  // MANAGE_PAGES. A running firmware returns only the pages that it has offered.
  void manage(Command& command, bool is_running);
  // The firmware gives up on the pages that it waits for.
  void refuse() { was_refused_ = std::exchange(wanted_, 0) != 0; }

  // These count an object that is about to be made, or has been destroyed. They return the count for a page
  // request event, which is negative for pages to take back, or 0 for no event.
  int32_t on_create();
  int32_t on_destroy();

  [[nodiscard]] bool is_waiting() const { return wanted_ != 0; }
  // Returns true once after refuse(), for the command that was waiting for the pages.
  bool take_refusal() { return std::exchange(was_refused_, false); }
  [[nodiscard]] size_t size() const { return pages_.size(); }
  [[nodiscard]] bool overlaps(Extent extent) const;

 private:
  void give(const Input& list, uint32_t count);
  void take_back(Command& command, uint32_t count);

  Function& card_;
  const Capabilities& caps_;
  std::set<uint64_t> pages_;
  uint32_t needed_ = 0, wanted_ = 0, offered_ = 0;
  uint32_t interval_, until_request_, destroyed_ = 0;
  bool was_refused_ = false;
};

}  // namespace rdmapmd::model::connectx4
