#include "models/qemu/machine.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "models/function.h"

namespace rdmapmd::model {
namespace {

// Up to this size of RAM, a guest-physical address equals the offset in the memfd.
constexpr size_t kMemorySize = size_t{2} << 30;
constexpr uint64_t kIommuBase = 0xfed90000, kRootTable = 0x20, kInterruptTable = 0xb8, kApicBase = 0xfee00000;
constexpr uint64_t kFrameBits = 0x000ffffffffff000;

uint8_t* map_memory(int file) {
  checked(ftruncate(file, kMemorySize), "size the guest's memory");
  void* memory = mmap(nullptr, kMemorySize, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  checked(memory == MAP_FAILED ? -1 : 0, "map the guest's memory");
  return static_cast<uint8_t*>(memory);
}

}  // namespace

SocketPair::SocketPair(int type) {
  checked(socketpair(AF_UNIX, type, 0, ends.data()), "make a socket pair");
  fcntl(ours(), F_SETFD, FD_CLOEXEC);
}

Machine::Machine()
    : memory_file_(memfd_create("guest", 0), "make the guest's memory"),
      memory_(map_memory(memory_file_)),
      qtest_(SOCK_STREAM) {}

// TCG runs on one thread, because with a thread per vCPU QEMU drops writes to a proxy device's BARs.
std::vector<std::string> Machine::qemu_arguments() const {
  return {"-accel",
          "tcg,thread=single",
          "-machine",
          "memory-backend=mem",
          "-object",
          fmt::format("memory-backend-file,id=mem,size={},share=on,mem-path=/proc/self/fd/{}", kMemorySize,
                      int{memory_file_}),
          "-chardev",
          fmt::format("socket,id=qtest,fd={}", qtest_.theirs()),
          "-qtest",
          "chardev:qtest",
          "-qtest-log",
          "none"};
}

uint8_t* Machine::physical(uint64_t address) const {
  return address < kMemorySize ? memory_ + address : nullptr;
}

uint64_t Machine::word_at(uint64_t address) const {
  return address < kMemorySize ? *reinterpret_cast<volatile uint64_t*>(memory_ + address) : 0;
}

uint8_t* Machine::translate(unsigned slot, uint64_t address, bool writes) {
  constexpr uint64_t kPresent = 1, kPassThrough = 8, kLargePage = 0x80;
  const uint64_t context =
      (word_at(iommu_register(kRootTable, root_table_) & kFrameBits) & kFrameBits) + 16 * 8 * slot;
  uint64_t entry = word_at(context);
  if ((entry & kPresent) == 0) return nullptr;
  if ((entry & kPassThrough) != 0) return physical(address);
  uint64_t shift = 30 + 9 * (word_at(context + 8) & 7);
  if (address >> shift != 0) return nullptr;
  do {
    shift -= 9;
    entry = word_at((entry & kFrameBits) + (address >> shift) % 512 * 8);
    if ((entry & (writes ? 2 : 1)) == 0) return nullptr;
  } while (shift > 12 && (entry & kLargePage) == 0);
  return physical((entry & kFrameBits) + address % (uint64_t{1} << shift));
}

void Machine::interrupt(uint64_t address, uint32_t data) {
  constexpr uint64_t kRemappable = 0x10, kHasSubhandle = 8;
  if ((address & kRemappable) == 0) throw Violation("the interrupt at {:#x} is not remapped", address);
  const uint64_t index = (address >> 5 & 0x7fff) + ((address & kHasSubhandle) != 0 ? data & 0xffff : 0);
  const uint64_t entry =
      word_at((iommu_register(kInterruptTable, interrupt_table_) & kFrameBits) + 16 * index);
  if ((entry & 1) == 0) return;
  send_qtest(fmt::format("writel {:#x} {:#x}\n", kApicBase | (entry >> 40 & 0xff) << 12 | (entry & 4),
                         entry >> 16 & 0xff));
  std::array<char, 256> acknowledgements{};
  recv(qtest_.ours(), acknowledgements.data(), acknowledgements.size(), MSG_DONTWAIT);
}

uint64_t Machine::iommu_register(uint64_t offset, std::optional<uint64_t>& cached) {
  if (cached) return *cached;
  send_qtest(fmt::format("readq {:#x}\n", kIommuBase + offset));
  std::string line;
  for (char character = 0; !cached && read(qtest_.ours(), &character, 1) == 1;) {
    if (character != '\n')
      line += character;
    else if (const std::string reply = std::exchange(line, {}); reply.starts_with("OK 0x"))
      cached = std::stoull(reply.substr(3), nullptr, 16);
  }
  return cached.value_or(0);
}

void Machine::send_qtest(const std::string& command) {
  send(qtest_.ours(), command.data(), command.size(), MSG_NOSIGNAL);
}

}  // namespace rdmapmd::model
