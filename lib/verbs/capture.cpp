#include "verbs/capture.h"

#include <net/ethernet.h>
#include <netinet/in.h>
#include <sys/uio.h>

#include <algorithm>

#include "support/file.h"
#include "verbs/command_state.h"
#include "verbs/environment.h"
#include "verbs/native_api.h"

namespace rdmapmd::verbs {
namespace {

int capture_fd = -1;
// A nested rdmapmd-run may capture to another file, so the file's name is part of each frame's hash.
std::atomic<uint64_t> capture_seed = 0;

// Hashes what the sender and the receiver of a frame see alike: for RoCEv2, the source address and the bytes
// from the BTH to the ICRC. A VLAN tag, padding, the TTL and the ECN bits may all change on the way.
uint64_t hash_frame(std::string_view frame) {
  constexpr size_t kVlanSize = 4, kArpSize = 28, kUdpSize = 8, kIcrcSize = 4;
  const auto part = [&](size_t at, size_t size) { return frame.substr(std::min(at, frame.size()), size); };
  const auto number = [&](size_t at, size_t size) {
    size_t value = 0;
    for (const char byte : part(at, size)) value = value << 8 | static_cast<uint8_t>(byte);
    return value;
  };
  const std::hash<std::string_view> hash;
  const size_t ip = ETHER_HDR_LEN + (number(ETHER_HDR_LEN - 2, 2) == ETHERTYPE_VLAN ? kVlanSize : 0);
  const size_t type = number(ip - 2, 2);
  const bool v4 = type == ETHERTYPE_IP;
  if ((!v4 && type != ETHERTYPE_IPV6) || number(ip + (v4 ? 9 : 6), 1) != IPPROTO_UDP)
    return hash(part(ip, type == ETHERTYPE_ARP ? kArpSize : frame.size()));
  const size_t udp = ip + (v4 ? 20 : 40);
  const std::string_view source = v4 ? part(ip + 12, 4) : part(ip + 8, 16);
  return hash(source) * 31 + hash(part(udp + kUdpSize, number(udp + 4, 2) - kUdpSize - kIcrcSize));
}

// Returns false if another poll group has recorded this frame. A match that this group recorded is a
// retransmission, and a match from before its capture began is a different frame with the same bytes. Both
// are recorded again.
bool claim_frame(std::string_view frame, uint64_t capture_start) {
  RecentFrames& recent = command_state().recent_frames;
  const uint64_t hash = hash_frame(frame) ^ capture_seed;
  auto& bucket = recent.buckets[hash % recent.buckets.size()];
  auto entry = std::ranges::find_if(bucket, [hash](const auto& each) { return each.hash == hash; });
  if (entry == bucket.end())
    entry = std::ranges::min_element(bucket, {}, [](const auto& each) { return each.time.load(); });
  else if (entry->recorder != capture_start && entry->time > capture_start)
    return false;
  entry->time = ++recent.clock;
  entry->recorder = capture_start;
  entry->hash = hash;
  return true;
}

// Appends a pcap record with a single write, so that the processes of a command can share the file.
// The context is the time at which the group's capture began.
void capture_frame(void* context, const void* frame, size_t size) {
  if (!claim_frame({static_cast<const char*>(frame), size}, reinterpret_cast<uintptr_t>(context))) return;
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  const auto length = static_cast<uint32_t>(size);
  std::array header{static_cast<uint32_t>(now.tv_sec), static_cast<uint32_t>(now.tv_nsec), length, length};
  const std::array<iovec, 2> iov{{{header.data(), sizeof header}, {const_cast<void*>(frame), size}}};
  static std::atomic<bool> warned = false;
  if (writev(checked_own_fd(capture_fd), iov.data(), iov.size()) !=
          static_cast<ssize_t>(sizeof header + size) &&
      !warned.exchange(true))
    std::fputs("rdmapmd: the capture is incomplete: a write to its file failed\n", stderr);
}

}  // namespace

void check_capture_file() { capture_fd = checked_own_fd(capture_fd); }

Result<> start_capture(rdmapmd_group* group) {
  const char* path = std::getenv(kCaptureVariable);
  if (path == nullptr) return {};
  if (capture_fd < 0) capture_fd = mark_own_fd(open(path, O_WRONLY | O_APPEND | O_CLOEXEC));
  if (capture_fd < 0) return fail(EIO, "cannot write the capture {:?}", std::string_view(path));
  capture_seed = std::hash<std::string_view>()(path);
  uint64_t start = 0;
  RDMAPMD_TRY(attempt([&start] { start = ++command_state().recent_frames.clock; }));
  if (api.set_tap(group, capture_frame, reinterpret_cast<void*>(start)) != 0)
    return fail(api.error_code(), "{}", api.error());
  return {};
}

}  // namespace rdmapmd::verbs
