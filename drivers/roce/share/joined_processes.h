#pragma once

#include "roce/share/channels.h"
#include "roce/share/shared_config.h"

namespace rdmapmd::roce {

// The owner's side of a shared port: a frame ring to and from each poll group of the joined processes. Only
// the lead group uses it, except for set_up() and set_removed().
class JoinedProcesses : NonMovable {
 public:
  // The first `own_slots` slots are reserved for the owner's groups. Throws Failure.
  JoinedProcesses(const std::string& name, const Addressing& addressing,
                  const wire::LocalAddresses& local_addresses, ibv_mtu path_mtu, const Marking& marking,
                  uint32_t own_slots);

  [[nodiscard]] const std::string& device_name() const { return device_name_; }
  void set_up(bool up) { config_.up = up ? 1 : 0; }
  void set_removed() { config_.removed = 1; }

  // Returns whether a joined process has the slot, and connects to it if it is new.
  [[nodiscard]] bool has(uint32_t slot);
  // Copies a frame into the ring of a slot for which has() is true. Returns false if the ring is full.
  bool enqueue(uint32_t slot, std::span<const uint8_t> frame);
  // Copies a frame into every ring, and returns how many were full.
  uint32_t broadcast(std::span<const uint8_t> frame);
  // Makes the enqueued frames visible to their readers.
  void publish();

  // Passes the frames of the joined processes to `consume`, until it returns false. Returns how many rings
  // were corrupt.
  template <class Consume>
  uint32_t poll(Time now, Consume consume) {
    uint32_t broken = 0;
    const auto read = [&](RxChannel& channel, uint32_t limit) {
      const bool valid = channel.read_frames(limit, consume);
      broken += valid ? 0 : 1;
      return valid;
    };
    channels_.poll(now, read);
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
  std::vector<Channels::Slot> other_slots_;
  FileDescriptor owner_;
  std::array<uint32_t, config::kMaxGroups + 1> connected_at_claim_{};  // slot_claims at the last attempt
  std::vector<uint32_t> unpublished_;
};

}  // namespace rdmapmd::roce
