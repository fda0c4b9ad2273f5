#pragma once

#include <string>
#include <vector>

#include "roce/shm/file_descriptor.h"
#include "support/result.h"

namespace rdmapmd::roce {

// How the poll groups behind one device find each other: by the names of abstract Unix sockets, which the
// kernel frees when their process dies. Such sockets have no permissions, so both ends check the other's
// user.
class Directory {
 public:
  static constexpr size_t kMaxNameLength = 24;

  explicit Directory(const std::string& device);

  // Refuses a devarg that cannot name a device.
  static Result<> check_name(std::string_view key, const std::string& name);
  // Refuses a device that processes of another version of the protocol are using.
  static Result<> check_version(const std::string& device);

  // Asks who holds names, with one socket for all its questions.
  class Probe {
   public:
    // Throws Failure.
    explicit Probe(const Directory& directory);
    [[nodiscard]] bool is_held(const std::string& name, uint32_t slot) const;

   private:
    const Directory& directory_;
    FileDescriptor socket_;
  };

  struct Slot {
    uint16_t number;
    FileDescriptor listener;
  };

  // Starts at a random one, so that a dead process's is seldom taken again soon.
  [[nodiscard]] Result<Slot> claim_slot() const;
  [[nodiscard]] Result<Slot> claim_slot(uint16_t number) const;
  // These do not block. Empty if there is nobody, or only a stranger.
  [[nodiscard]] FileDescriptor connect(uint32_t slot) const;
  static FileDescriptor accept(const FileDescriptor& listener);
  // Tells an empty slot from the other reasons why connect() fails.
  [[nodiscard]] bool is_vacant(uint32_t slot) const;

  // The name is the caller's alone while the descriptor lives.
  [[nodiscard]] Result<FileDescriptor> claim(const std::string& name) const;
  [[nodiscard]] bool is_claimed(const std::string& name) const;
  // Puts `slot` among the holders of `name`.
  [[nodiscard]] Result<FileDescriptor> hold(const std::string& name, uint32_t slot) const;
  [[nodiscard]] std::vector<uint8_t> holders(const std::string& name) const;

 private:
  std::string prefix_;
};

}  // namespace rdmapmd::roce
