#pragma once

#include <string>
#include <vector>

#include "roce/shm/file_descriptor.h"
#include "support/result.h"

namespace rdmapmd::roce {

// The name service by which a device's poll groups find each other. A name is that of an abstract Unix
// socket, which the kernel frees when its process dies. Such sockets have no permissions, so both ends check
// the other's user id.
class Directory {
 public:
  static constexpr size_t kMaxNameLength = 24;

  explicit Directory(const std::string& device);

  // Fails if the value of devarg `key` is not a valid device name.
  static Result<> check_name(std::string_view key, const std::string& name);
  // Fails if the device is in use by another user, or with another version of the shared-memory protocol.
  static Result<> check_peers(const std::string& device);

  // Tests whether slots hold names, with one socket for all tests.
  class Probe {
   public:
    // Throws Failure.
    explicit Probe(const Directory& directory);
    [[nodiscard]] bool is_held(const std::string& name, uint32_t slot) const;

   private:
    const Directory& directory_;
    FileDescriptor socket_;
  };

  // A claimed slot, with the socket on which its owner accepts channels.
  struct Slot {
    uint16_t number;
    FileDescriptor listener;
  };

  // The search starts at a random slot, so that a dead process's slot is seldom reused soon.
  [[nodiscard]] Result<Slot> claim_slot() const;
  [[nodiscard]] Result<Slot> claim_slot(uint16_t number) const;
  // These do not block. The result is empty if there is no peer, or if it belongs to another user.
  [[nodiscard]] FileDescriptor connect(uint32_t slot) const;
  static FileDescriptor accept(const FileDescriptor& listener);
  // True only if nobody owns the slot. connect() can also fail for other reasons.
  [[nodiscard]] bool is_vacant(uint32_t slot) const;

  // Claims a name exclusively, for as long as the returned descriptor lives.
  [[nodiscard]] Result<FileDescriptor> claim(const std::string& name) const;
  [[nodiscard]] bool is_claimed(const std::string& name) const;
  // Adds `slot` to the holders of `name`, of which there may be many.
  [[nodiscard]] Result<FileDescriptor> hold(const std::string& name, uint32_t slot) const;
  [[nodiscard]] std::vector<uint8_t> holders(const std::string& name) const;

 private:
  std::string prefix_;
};

}  // namespace rdmapmd::roce
