#pragma once

#include <algorithm>
#include <map>
#include <mutex>

#include "rdmadev/driver.h"
#include "roce/shm/directory.h"
#include "roce/shm/segment.h"
#include "transport/xrc_target.h"

namespace rdmapmd::roce {

// A device's XRC domains and target QPs. They are in memory that all of its processes share, so an entry can
// outlive its creator: it lives while any process holds a reference. Any thread may use the table. Only
// creating, opening and modifying an entry take a lock.
class XrcTable : NonMovable {
 public:
  // A bitmap of members. A member is one open device that has attached the table.
  class Holders {
   public:
    [[nodiscard]] bool any() const {
      return std::ranges::any_of(words_, [](uint64_t word) { return word != 0; });
    }
    [[nodiscard]] uint32_t count() const;
    [[nodiscard]] bool has(uint32_t member) const { return (words_[member / 64] >> member % 64 & 1) != 0; }
    void add(uint32_t member) { words_[member / 64] |= uint64_t{1} << member % 64; }
    void remove(uint32_t member) { words_[member / 64] &= ~(uint64_t{1} << member % 64); }

   private:
    std::array<std::atomic<uint64_t>, (config::kMaxProcesses + 63) / 64> words_;
  };

  struct Domain {
    uint64_t id;       // never reused
    Holders* holders;  // null for a domain without a file
  };

  // The state of a target QP that only ibv_modify_qp() changes.
  struct QpContext {
    uint64_t domain;
    uint32_t epoch;  // advances at each reset or reuse of the entry
    ibv_qp_attr attributes;
  };

  struct alignas(kCacheLine) Target {
    // `events` has a bit for each ibv_event_type, then this bit for the error state, and the epoch in its
    // high half.
    static constexpr uint32_t kFailed = 1U << 31;

    std::atomic<transport::ResponderSequence> sequence;
    std::atomic<uint32_t> version;  // advances when any field below changes
    std::atomic<uint32_t> current;  // indexes `contexts`, so a writer that dies leaves a valid copy
    std::atomic<uint64_t> events;
    transport::QpFailure failure;  // a shard writes it before it sets kFailed
    Holders holders;
    std::array<QpContext, 2> contexts;
  };

  // Attaches the device's table, or creates it. Throws Failure.
  explicit XrcTable(const Directory& directory);
  ~XrcTable();

  Result<Domain> open_domain(const XrcdKey& key);
  void close(const Domain& domain);

  // Both give the caller a reference to the target, which release() drops. add_target() returns the QP
  // number.
  Result<uint32_t> add_target(uint64_t domain);
  Result<> open_target(uint64_t domain, uint32_t number);
  void release(Target& target);

  [[nodiscard]] uint32_t index_of(uint32_t number) const { return (number - salt_) % config::kMaxXrcTargets; }
  [[nodiscard]] Target& entry(uint32_t number) const;
  // Returns null unless a live target has that QP number.
  [[nodiscard]] Target* find(uint32_t number) const;
  // Returns a consistent copy, in the error state if traffic has failed the QP. Every value is forced into
  // range, because another process may have corrupted it.
  static QpContext read(const Target& target);
  void modify(Target& target, const ibv_qp_attr& next);
  // Sets bits in the target's `events`, unless its connection is no longer that of `epoch`.
  void report(Target& target, uint32_t epoch, uint32_t events);

  // The generation advances whenever a target's connection ends or has an event.
  [[nodiscard]] uint32_t generation() const;
  [[nodiscard]] uint32_t member_count() const;
  // Drops all references of members whose processes have died.
  void reap_dead_members();

 private:
  struct Shared;

  [[nodiscard]] FileDescriptor lock() const;
  [[nodiscard]] Result<FileDescriptor> claim_member(uint32_t member) const;
  [[nodiscard]] bool inherited() const { return fork_generation_ != fork_generation(); }
  [[nodiscard]] uint32_t targets_used() const;
  void write(Target& target, const QpContext& context);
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
