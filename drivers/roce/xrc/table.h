#pragma once

#include <map>
#include <mutex>

#include "rdmadev/driver.h"
#include "roce/shm/directory.h"
#include "roce/shm/segment.h"
#include "transport/target.h"

namespace rdmapmd::roce {

// A device's XRC domains and target QPs, in memory that all of its processes share, so that each outlives its
// creator. An entry lives while it has a holder. Any thread may use it, and only making, opening and changing
// an entry take a lock.
class XrcTable : NonMovable {
 public:
  // A set of members, of which each open device is one.
  class Holders {
   public:
    [[nodiscard]] bool any() const { return (words_[0] | words_[1]) != 0; }
    [[nodiscard]] bool has(uint32_t member) const { return (words_[member / 64] >> member % 64 & 1) != 0; }
    void add(uint32_t member) { words_[member / 64] |= uint64_t{1} << member % 64; }
    void remove(uint32_t member) { words_[member / 64] &= ~(uint64_t{1} << member % 64); }

   private:
    std::array<std::atomic<uint64_t>, 2> words_;
  };

  struct Domain {
    uint64_t id;       // never used twice
    Holders* holders;  // null for a private one
  };

  struct Context {
    uint64_t domain;
    uint32_t epoch;  // counts the entry's connections
    ibv_qp_attr attributes;
  };

  struct alignas(kCacheLine) Target {
    // In `events`, above the bit of each ibv_event_type and below the epoch.
    static constexpr uint32_t kFailed = 1U << 31;

    std::atomic<transport::ResponderSequence> sequence;
    std::atomic<uint32_t> version;  // to all that follows
    std::atomic<uint32_t> current;  // of `terms`: a writer that dies leaves the other copy whole
    std::atomic<uint64_t> events;
    Holders holders;
    std::array<Context, 2> context;
  };

  // Joins the device's table, or makes it. Throws Failure.
  explicit XrcTable(const Directory& directory);
  ~XrcTable();

  Result<Domain> open_domain(const DomainKey& key);
  void close(const Domain& domain);

  // Each gives the caller a hold on a target, until release().
  Result<uint32_t> add_target(uint64_t domain);
  Result<> open_target(uint64_t domain, uint32_t number);
  void release(Target& target);

  [[nodiscard]] uint32_t index_of(uint32_t number) const { return (number - salt_) % config::kMaxTargets; }
  [[nodiscard]] Target& entry(uint32_t number) const;
  // Null unless a target has that number.
  [[nodiscard]] Target* find(uint32_t number) const;
  // With the state that traffic has left it in, and every value in range.
  static Context read(const Target& target);
  void modify(Target& target, const ibv_qp_attr& next);
  void report(Target& target, uint32_t epoch, uint32_t events);

  // It moves when a target's connection ends, or has an event.
  [[nodiscard]] uint32_t generation() const;
  // Lets go of all that dead members held.
  void reap_dead_members();

 private:
  struct Shared;

  [[nodiscard]] FileDescriptor lock() const;
  [[nodiscard]] std::string members_name(int segment) const;
  [[nodiscard]] bool inherited() const { return fork_generation_ != fork_generation(); }
  [[nodiscard]] uint32_t targets_used() const;
  void write(Target& target, const Context& context);
  void add_ref(Holders& holders);
  bool drop_ref(Holders& holders);
  void reap(uint32_t member);
  void advance_generation(Target& target);

  const Directory& directory_;
  const unsigned fork_generation_ = fork_generation();
  std::unique_ptr<Segment> segment_;
  Shared* shared_ = nullptr;
  uint32_t salt_ = 0;
  uint32_t member_ = 0;
  FileDescriptor membership_;
  std::mutex mutex_;
  std::map<Holders*, uint32_t> ref_counts_;
};

}  // namespace rdmapmd::roce
