#pragma once

#include <infiniband/verbs.h>

#include <functional>
#include <optional>
#include <set>

#include "common/mellanox/descriptors.h"
#include "common/mellanox/error_state.h"
#include "support/cq_index.h"

namespace rdmapmd::mellanox {

ibv_wc_status status_of_syndrome(uint8_t syndrome);

// The ibv_wc_opcode of each SendOpcode. A table costs less than a switch.
inline constexpr auto kWcOpcodes = [] {
  using enum SendOpcode;
  static_assert(IBV_WC_SEND == 0);
  std::array<uint8_t, 256> all{};
  for (const auto& [own, wc] : {std::pair{write, IBV_WC_RDMA_WRITE},
                                {write_immediate, IBV_WC_RDMA_WRITE},
                                {read, IBV_WC_RDMA_READ},
                                {compare_swap, IBV_WC_COMP_SWAP},
                                {fetch_add, IBV_WC_FETCH_ADD},
                                {bind, IBV_WC_BIND_MW},
                                {invalidate, IBV_WC_LOCAL_INV}})
    all[static_cast<uint8_t>(own)] = static_cast<uint8_t>(wc);
  return all;
}();

// Sets the opcode and length in the zeroed work completion of a send WQE that succeeded. `length` is the
// CQE's byte count, which only an RDMA read uses.
inline void decode_send_opcode(SendOpcode opcode, const Be32& length, ibv_wc& wc) {
  using enum SendOpcode;
  wc.opcode = static_cast<ibv_wc_opcode>(kWcOpcodes[static_cast<uint8_t>(opcode)]);
  if (opcode < read) return;
  if (opcode == read) wc.byte_len = length;
  if (opcode == compare_swap || opcode == fetch_add) wc.byte_len = sizeof(uint64_t);
}

// A CQE in a form that is the same for all families. The data path reads raw CQEs instead.
struct DecodedCqe {
  ibv_wc wc;
  bool is_send;
  uint32_t wqe_id;               // the WQE's index, or on InfiniHost its offset
  std::optional<uint32_t> srqn;  // always set for an XRC receive, and maybe for others
};

// The hardware side of a CQ: a buffer of CQEs, doorbell records and a context. One thread at a time uses it.
// A family's class adds the format of the CQEs, and the loop that polls them.
//
// When a QP is reset, its CQEs must leave the CQ. Linux moves all the others at once (__mlx4_ib_cq_clean).
// Here a removed CQE stays as a "hole", which polling skips. A large CQ has spare entries for holes and is
// compacted only when they are used up, so a removal takes constant time on average.
class HwCq : NonMovable {
 public:
  virtual ~HwCq() = default;

  [[nodiscard]] virtual uint32_t number() const = 0;
  [[nodiscard]] virtual bool has_cqe(uint64_t index) const = 0;
  // Requests a completion event for the next CQE after the `skipped` entries that are already occupied.
  virtual void arm(bool solicited_only, uint32_t skipped) = 0;

  // The HCA needs one entry to stay free.
  [[nodiscard]] uint32_t capacity() const { return entries_ - 1 - max_holes_; }
  [[nodiscard]] uint32_t consumer_index() const { return static_cast<uint32_t>(consumer_index_); }
  // Decodes and handles all pending CQEs. It is for the driver's own CQs.
  void drain(const std::function<void(const DecodedCqe&)>& handle);

  // Removes a QP's CQEs, and passes each to `on_removal`.
  void clean_qp(uint32_t qpn, const std::function<void(const DecodedCqe&)>& on_removal) {
    remove(qpn, on_removal);
  }
  // The CQEs of an XRC SRQ belong to it, and not to their QPs. They are removed with it.
  void add_xrc_srq(uint32_t srqn) { xrc_srqs_.insert(srqn); }
  void remove_xrc_srq(uint32_t srqn);
  void resize(uint32_t min_entries);
  // Fails the device. An HCA whose CQE matches no posted WQE cannot be trusted with DMA.
  [[gnu::cold]] void fail_on_bad_cqe();
  // Each completion event advances the sequence number that the next arm() must carry.
  void on_completion_event() { ++arm_sn_; }
  // The number of entries that hold a CQE or a hole.
  [[nodiscard]] uint32_t occupied();
  [[nodiscard]] uint32_t pending() { return occupied() - holes_; }

 protected:
  // `qpn_offset` is the offset in a CQE of the word that holds the QPN.
  HwCq(ErrorState& error_state, uint32_t min_entries, uint32_t max_entries, size_t qpn_offset);

  [[nodiscard]] virtual uint8_t* cqe_at(uint64_t index) const = 0;
  [[nodiscard]] virtual DecodedCqe decode(uint64_t index) const = 0;
  // Copies a CQE within the buffer, and gives it the owner bit of its new place.
  virtual void move_cqe(uint64_t from, uint64_t to) = 0;
  // Gives the oldest `count` entries back to the HCA.
  virtual void discard(uint32_t count) = 0;
  // Has the HCA continue in a new buffer, copies the pending CQEs there, and sets `entries_`.
  virtual void switch_buffer(uint32_t entries) = 0;

  // The polling loop for a CQ that has holes.
  template <class Handle>
  size_t drain_with_holes(size_t max, Handle handle) {
    size_t count = 0;
    uint64_t index = consumer_index_;
    for (; count < max && index - consumer_index_ < entries_ && has_cqe(index); ++index) {
      if (holes_ != 0 && is_hole(index)) {
        --holes_;
      } else if (handle(cqe_at(index), count)) {
        ++count;
      } else {
        fail_on_bad_cqe();
        break;
      }
    }
    discard(static_cast<uint32_t>(index - consumer_index_));
    return count;
  }

  uint32_t entries_, holes_ = 0, arm_sn_ = 0;
  uint64_t consumer_index_ = 0;
  bool saw_bad_cqe_ = false;

 private:
  static constexpr uint64_t kXrcSrqOwner = uint64_t{1} << 32;

  // No poll group has QP0, so a QPN of zero marks a hole.
  [[nodiscard]] Be32& qpn_word(uint64_t index) const { return view<Be32>(cqe_at(index) + qpn_offset_); }
  [[nodiscard]] bool is_hole(uint64_t index) const { return qpn_word(index) == 0; }
  void remove(uint64_t owner, const std::function<void(const DecodedCqe&)>& on_removal);
  void compact();

  ErrorState& error_state_;
  const size_t qpn_offset_;
  const uint32_t max_entries_;
  uint32_t max_holes_;
  uint64_t scanned_to_ = 0;  // the entries before this index are known to be software's
  CqIndex index_;
  std::set<uint32_t> xrc_srqs_;
};

}  // namespace rdmapmd::mellanox
