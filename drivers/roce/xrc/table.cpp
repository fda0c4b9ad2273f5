#include "roce/xrc/table.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <thread>

namespace rdmapmd::roce {

using namespace std::chrono_literals;

// The layout of the shared segment.
struct XrcTable::Shared {
  // A domain that is shared by the inode of a file.
  struct File {
    XrcdKey::Inode inode;
    uint64_t domain;
    Holders holders;
  };

  alignas(kCacheLine) std::atomic<uint32_t> generation;
  alignas(kCacheLine) Holders members;
  uint64_t last_domain;
  std::atomic<uint32_t> salt;  // makes a new table's QP numbers differ from the last one's
  uint32_t next_target;        // entries are allocated round-robin
  std::atomic<uint32_t> targets_used;
  std::atomic<uint32_t> files_used;
  std::array<File, config::kMaxXrcDomains> files;
  std::array<Target, config::kMaxXrcTargets> targets;

  std::span<File> used_files() { return {files.data(), std::min(files_used.load(), config::kMaxXrcDomains)}; }
};

uint32_t XrcTable::Holders::count() const {
  int count = 0;
  for (const uint64_t word : words_) count += std::popcount(word);
  return static_cast<uint32_t>(count);
}

// Unused member numbers are tried first, since the processes that have the others are probably alive.
XrcTable::XrcTable(const Directory& directory)
    : directory_(directory),
      segment_(directory.open_segment("xrc", sizeof(Shared))),
      shared_(&segment_->as<Shared>()) {
  const FileDescriptor locked = lock();
  uint32_t unset = 0;
  shared_->salt.compare_exchange_strong(unset, arc4random() | 1U << 31);
  salt_ = shared_->salt;
  for (const bool is_listed : {false, true}) {
    for (member_ = 0; member_ < config::kMaxProcesses; ++member_) {
      if (shared_->members.has(member_) != is_listed) continue;
      auto claimed = claim_member(member_);
      if (!claimed && claimed.error().code == EADDRINUSE) continue;
      membership_ = value_of(std::move(claimed));
      reap(member_);
      shared_->members.add(member_);
      return;
    }
  }
  throw Failure(ENOMEM, "the device has its limit of {} processes that use XRC", config::kMaxProcesses);
}

XrcTable::~XrcTable() {
  if (!inherited()) shared_->members.remove(member_);
}

// The lock is a name in the Directory, so the kernel releases it if its holder dies.
FileDescriptor XrcTable::lock() const {
  for (const auto limit = std::chrono::steady_clock::now() + 10s; !inherited();
       std::this_thread::sleep_for(20us)) {
    auto claimed = Directory::claim(directory_.name("xrc/lock", 0));
    if (claimed || claimed.error().code != EADDRINUSE) return value_of(std::move(claimed));
    if (std::chrono::steady_clock::now() > limit)
      throw Failure(EBUSY, "another process is stopped in an XRC call: continue it or end it");
  }
  throw Failure(EIO, "the parent of this process has the device");
}

Result<FileDescriptor> XrcTable::claim_member(uint32_t member) const {
  return Directory::claim(directory_.name("xrc", member));
}

uint32_t XrcTable::member_count() const { return shared_->members.count(); }

uint32_t XrcTable::targets_used() const {
  return std::min(shared_->targets_used.load(), config::kMaxXrcTargets);
}

uint32_t XrcTable::generation() const { return shared_->generation.load(std::memory_order_acquire); }

Result<XrcTable::Domain> XrcTable::open_domain(const XrcdKey& key) {
  const FileDescriptor locked = lock();
  if (!key.inode) return Domain{++shared_->last_domain, nullptr};
  reap_dead_members();
  const std::span files = shared_->used_files();
  auto file =
      std::ranges::find_if(files, [&](auto& each) { return each.inode == key.inode && each.holders.any(); });
  RDMAPMD_TRY(key.check_open_flags(file != files.end()));
  if (file == files.end()) {
    file = std::ranges::find_if(files, [](auto& each) { return !each.holders.any(); });
    const auto index = static_cast<uint32_t>(file - files.begin());
    if (index == config::kMaxXrcDomains)
      return fail(ENOMEM, "the device has its limit of {} shared XRC domains", config::kMaxXrcDomains);
    if (index == files.size()) shared_->files_used = index + 1;
    file->inode = *key.inode;
    file->domain = ++shared_->last_domain;
  }
  add_ref(file->holders);
  return Domain{file->domain, &file->holders};
}

void XrcTable::close(const Domain& domain) {
  if (domain.holders != nullptr) drop_ref(*domain.holders);
}

Result<uint32_t> XrcTable::add_target(uint64_t domain) {
  const FileDescriptor locked = lock();
  for (uint32_t tried = 0; tried < config::kMaxXrcTargets; ++tried) {
    const uint32_t index = shared_->next_target++ % config::kMaxXrcTargets;
    Target& target = shared_->targets[index];
    if (target.holders.any()) continue;
    shared_->targets_used = std::max(targets_used(), index + 1);
    write(target, {.domain = domain, .epoch = read(target).epoch + 1});
    add_ref(target.holders);
    return config::kXrcTargetSlot << config::kQpIndexBits | (index + salt_) % config::kMaxXrcTargets;
  }
  reap_dead_members();
  return fail(ENOMEM, "the device has its limit of {} XRC target QPs", config::kMaxXrcTargets);
}

Result<> XrcTable::open_target(uint64_t domain, uint32_t number) {
  const FileDescriptor locked = lock();
  reap_dead_members();
  Target* target = find(number);
  if (target == nullptr || read(*target).domain != domain)
    return fail(EINVAL, "the XRC domain has no target QP {:#x}", number);
  add_ref(target->holders);
  return {};
}

void XrcTable::release(Target& target) {
  if (drop_ref(target.holders)) advance_generation(target);
}

XrcTable::Target& XrcTable::entry(uint32_t number) const { return shared_->targets[index_of(number)]; }

XrcTable::Target* XrcTable::find(uint32_t number) const {
  const uint32_t index = index_of(number);
  const bool known = number - (config::kXrcTargetSlot << config::kQpIndexBits) < config::kMaxXrcTargets &&
                     index < targets_used();
  return known && entry(number).holders.any() ? &entry(number) : nullptr;
}

XrcTable::QpContext XrcTable::read(const Target& target) {
  QpContext context{};
  uint32_t before = 0;
  do {
    before = target.version;
    context = target.contexts[target.current % 2];
    std::atomic_thread_fence(std::memory_order_acquire);
  } while (before != target.version);
  ibv_qp_attr& attributes = context.attributes;
  const auto in_range = [](const auto& value, uint32_t least, uint32_t most) {
    uint32_t bits = 0;  // even loading an enum that is out of range is undefined
    std::memcpy(&bits, &value, sizeof bits);
    return bits - least <= most - least;
  };
  const uint64_t events = target.events;
  const bool valid = in_range(attributes.qp_state, IBV_QPS_RESET, IBV_QPS_INIT) ||
                     (in_range(attributes.qp_state, IBV_QPS_RTR, IBV_QPS_ERR) &&
                      in_range(attributes.path_mtu, IBV_MTU_256, IBV_MTU_4096));
  if (!valid || !in_range(attributes.path_mtu, 0, IBV_MTU_4096)) attributes.path_mtu = IBV_MTU_256;
  if (!valid || (events >> 32 == context.epoch && (events & Target::kFailed) != 0))
    attributes.qp_state = IBV_QPS_ERR;
  for (uint8_t* rd_atomic : {&attributes.max_rd_atomic, &attributes.max_dest_rd_atomic})
    *rd_atomic = std::min<uint8_t>(*rd_atomic, config::kMaxRdAtomic);
  for (uint8_t* time : {&attributes.timeout, &attributes.min_rnr_timer}) *time %= 32;
  for (uint8_t* retries : {&attributes.retry_cnt, &attributes.rnr_retry}) *retries %= 8;
  attributes.dest_qp_num &= wire::kQpNumberMask;
  return context;
}

void XrcTable::modify(Target& target, const ibv_qp_attr& next) {
  const FileDescriptor locked = lock();
  QpContext context = read(target);
  if (next.qp_state == IBV_QPS_RESET) ++context.epoch;
  if (next.qp_state == IBV_QPS_RTR)
    target.sequence = transport::TargetShard::first_sequence(context.epoch, next.rq_psn);
  context.attributes = next;
  write(target, context);
  if (next.qp_state == IBV_QPS_RESET || next.qp_state == IBV_QPS_ERR) advance_generation(target);
}

void XrcTable::write(Target& target, const QpContext& context) {
  const uint32_t other = (target.current + 1) % 2;
  target.contexts[other] = context;
  if (target.events >> 32 != context.epoch) target.events = uint64_t{context.epoch} << 32;
  target.current = other;
  ++target.version;
}

void XrcTable::report(Target& target, uint32_t epoch, uint32_t events) {
  for (uint64_t before = target.events; before >> 32 == epoch && (before | events) != before;)
    if (target.events.compare_exchange_weak(before, before | events)) return advance_generation(target);
}

void XrcTable::advance_generation(Target& target) {
  ++target.version;
  ++shared_->generation;
}

void XrcTable::add_ref(Holders& holders) {
  const std::scoped_lock lock(mutex_);
  ++ref_counts_[&holders];
  holders.add(member_);
}

// Returns true if that was the last reference of any member.
bool XrcTable::drop_ref(Holders& holders) {
  const std::scoped_lock lock(mutex_);
  if (inherited() || --ref_counts_.at(&holders) != 0) return false;
  ref_counts_.erase(&holders);
  holders.remove(member_);
  return !holders.any();
}

// A member's socket name can be claimed only after its process has died. Holding the name keeps other
// processes from reaping the member or reusing its number meanwhile.
void XrcTable::reap_dead_members() {
  for (uint32_t member = 0; member < config::kMaxProcesses && !inherited(); ++member) {
    if (member == member_ || !shared_->members.has(member)) continue;
    if (const auto name = claim_member(member)) reap(member);
  }
}

void XrcTable::reap(uint32_t member) {
  for (Shared::File& file : shared_->used_files()) file.holders.remove(member);
  for (Target& target : std::span(shared_->targets).first(targets_used())) {
    if (!target.holders.has(member)) continue;
    target.holders.remove(member);
    advance_generation(target);
  }
  shared_->members.remove(member);
}

}  // namespace rdmapmd::roce
