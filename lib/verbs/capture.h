// Writes this process's frames to the file of rdmapmd-run --pcap.
#pragma once

#include <rdmapmd.h>

#include <array>
#include <atomic>

#include "support/result.h"

namespace rdmapmd::verbs {

// A hash table of the frames that the command's processes recorded last. It keeps the receiver from recording
// a frame that the sender has recorded. It has no lock, and a race costs at most a repeated frame.
struct RecentFrames {
  struct Entry {
    std::atomic<uint64_t> hash;
    std::atomic<uint64_t> time;
    std::atomic<uint64_t> recorder;  // the time at which the poll group that recorded it began to capture
  };

  // A logical clock. It advances for each frame that is recorded, and for each capture that begins.
  std::atomic<uint64_t> clock;
  std::array<std::array<Entry, 8>, 16384> buckets;
};

// Notices whether the program has closed the file. Call it before a new descriptor of ours can take its
// number.
void check_capture_file();

// Records the group's frames, if the environment asks for that.
Result<> start_capture(rdmapmd_group* group);

}  // namespace rdmapmd::verbs
