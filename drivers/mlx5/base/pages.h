#pragma once

#include <map>

#include "mlx5/base/command_queue.h"

namespace rdmapmd::mlx5 {

// The host memory in which the firmware keeps its contexts. It asks for pages of 4 KiB at bring-up and
// whenever it runs short, and returns those that it has to spare (Linux's pagealloc.c). A VF's pages usually
// come from its PF, and it then asks for none. One thread at a time uses it.
class FirmwarePages : NonMovable {
 public:
  enum class Stage : uint8_t { boot = 1, init = 2 };

  FirmwarePages(pci::DmaSpace& space, CommandQueue& commands, ErrorState& error_state)
      : space_(space), commands_(commands), error_state_(error_state) {}
  // Takes all the pages back.
  ~FirmwarePages();

  // Gives as many pages as QUERY_PAGES asks for.
  void give_for(Stage stage);
  // Answers a page request event. A negative count means that the firmware has pages to return.
  void on_request(uint32_t function, int32_t count) noexcept;

  // Any thread may read these.
  std::atomic<uint64_t> given = 0, refused_requests = 0;

 private:
  // Memory is allocated and freed 64 pages at a time.
  struct Chunk {
    std::unique_ptr<pci::DmaBuffer> memory;
    uint64_t given_mask = 0;
  };

  void give(uint32_t function, uint32_t count);
  // Reclaims up to `count` pages, and returns how many the firmware gave back.
  uint32_t reclaim(uint32_t function, uint32_t count);
  bool reclaim_all() noexcept;
  uint64_t allocate(uint64_t& search_from);
  void free(uint64_t address);

  pci::DmaSpace& space_;
  CommandQueue& commands_;
  ErrorState& error_state_;
  uint32_t own_function_ = 0;
  std::map<uint64_t, Chunk> chunks_;  // by address
};

}  // namespace rdmapmd::mlx5
