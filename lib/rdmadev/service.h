#pragma once

#include "rdmapmd.h"
#include "support/non_movable.h"

namespace rdmapmd {

// A poll group as a DPDK service.
class Service : NonMovable {
 public:
  // Throws Failure.
  Service(rdmapmd_group& group, int socket, const char* name, void (*work)(void*), void* context);
  ~Service();

  [[nodiscard]] uint32_t id() const { return id_; }
  [[nodiscard]] bool running() const;

 private:
  static int32_t run(void* self);

  rdmapmd_group& group_;
  void (*work_)(void*);
  void* context_;
  uint32_t id_ = 0;
};

}  // namespace rdmapmd
