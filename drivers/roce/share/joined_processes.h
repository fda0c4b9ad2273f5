#pragma once

#include "roce/share/shared_config.h"
#include "roce/shm/channels.h"

namespace rdmapmd::roce {

// The owner's side of a shared port: a ring of frames to and from each poll group of the other processes.
// But for set_up() and set_removed(), only the first group uses it.
class JoinedProcesses : NonMovable {
 public:
  // The owner's groups have the first `own_slots`. Throws Failure.
  JoinedProcesses(const std::string& name, const Addressing& addressing, const wire::LocalAddresses& local_addresses,
         ibv_mtu path_mtu, const Marking& marking, uint32_t own_slots);

  [[nodiscard]] const std::string& device_name() const { return device_name_; }
  void set_up(bool up) { config_.up = up ? 1 : 0; }
  void set_removed() { config_.removed = true; }

  [[nodiscard]] bool has(uint32_t slot);
  // For a slot that it has. False if the guest has no room.
  bool give(uint32_t slot, std::span<const uint8_t> frame);
  // Returns how many had no room.
  uint32_t give_all(std::span<const uint8_t> frame);
  void publish();

  // Shows `take` the frames that guests have sent, until it returns false. Returns how many rings were
  // broken.
  template <class Take>
  uint32_t poll(Time now, Take take) {
    uint32_t broken = 0;
    const auto read = [&](RxChannel& channel, uint32_t limit) {
      const bool valid = channel.read_frames(limit, take);
      broken += valid ? 0 : 1;
      return valid;
    };
    channels_.poll(now, read, [](SlotOwner) {});
    return broken;
  }

  Link::Wait prepare_wait() { return channels_.prepare_wait(); }

 private:
  const FileDescriptor name_;
  const std::unique_ptr<Segment> segment_;
  SharedConfig& config_;
  const std::string device_name_;
  const Directory directory_;
  Channels channels_;
  std::vector<Directory::Slot> other_slots_;
  FileDescriptor owner_;
  std::array<uint32_t, config::kMaxGroups + 1> connected_at_claim_{};  // a count of arrivals
  std::vector<uint32_t> unpublished_;
};

}  // namespace rdmapmd::roce
