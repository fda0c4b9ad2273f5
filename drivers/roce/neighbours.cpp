#include "roce/neighbours.h"

#include "roce/log.h"

namespace rdmapmd::roce {
namespace {

using namespace std::chrono_literals;

// QPs wait through the quick requests. After them their frames are dropped, so that they can time out.
constexpr uint32_t kQuickRequests = 20;
constexpr Time kQuickInterval = 100ms;
constexpr Time kSlowInterval = 1s;
constexpr Time kRefreshInterval = 30s;

}  // namespace

bool Neighbours::Neighbour::given_up() const { return !mac && unanswered > kQuickRequests; }

void Neighbours::Neighbour::open(Path& path) const {
  if (mac)
    path.open(Path::Exit::port, *mac);
  else if (given_up())
    path.open(Path::Exit::nowhere, {});
}

void Neighbours::Neighbour::open_all() {
  paths.for_each([this](Path& path) { open(path); });
}

void Neighbours::look_for(wire::Ipv4Address next_hop, Time now) {
  if (next_hop == self_.ip) return;
  const auto [entry, added] = table_.try_emplace(next_hop);
  Neighbour& neighbour = entry->second;
  // A new connection is a reason to think that a silent host has come up.
  if (added || neighbour.given_up()) {
    neighbour.unanswered = 0;
    ask(next_hop, neighbour, now);
  }
}

void Neighbours::attach(Path& path, wire::Ipv4Address next_hop) {
  if (next_hop == self_.ip) return path.open(Path::Exit::loopback, self_.mac);
  Neighbour& neighbour = table_.at(next_hop);
  neighbour.paths.push_back(path);
  neighbour.open(path);
}

void Neighbours::learn(const wire::Station& station, Time now) {
  const auto entry = table_.find(station.ip);
  if (entry == table_.end()) return;
  Neighbour& neighbour = entry->second;
  neighbour.unanswered = 0;
  neighbour.next_request = now + kRefreshInterval;
  if (std::exchange(neighbour.mac, station.mac) != station.mac) neighbour.open_all();
}

void Neighbours::run_timers(Time now) {
  std::erase_if(table_, [now](const auto& entry) {
    return entry.second.next_request <= now && entry.second.paths.empty();
  });
  deadline_ = transport::kNever;
  for (auto& [address, neighbour] : table_) {
    if (neighbour.next_request <= now) ask(address, neighbour, now);
    deadline_ = std::min(deadline_, neighbour.next_request);
  }
}

void Neighbours::ask(wire::Ipv4Address address, Neighbour& neighbour, Time now) {
  if (link_.send(wire::ArpFrame::request(self_, address), now) &&
      ++neighbour.unanswered == kQuickRequests + 1) {
    kLog(RTE_LOG_WARNING, "{} does not answer ARP", to_text(address));
    neighbour.open_all();
  }
  neighbour.next_request = now + (neighbour.unanswered > kQuickRequests ? kSlowInterval : kQuickInterval);
  deadline_ = std::min(deadline_, neighbour.next_request);
}

}  // namespace rdmapmd::roce
