// Memory keys: MRs, windows, their changes by UMR WQEs, and the translation of an lkey or rkey to memory.
#pragma once

#include "models/connectx4/buffer.h"
#include "models/connectx4/table.h"
#include "models/mellanox/bounce_buffers.h"
#include "transport/keys.h"

namespace rdmapmd::model::connectx4 {

struct Hca;
struct SendWqe;

struct Mkey {
  // The values of access_mode. An indirect key leads to a range of another key, by one KLM entry.
  enum class Mode : uint8_t { physical, mtt, indirect };
  static constexpr uint32_t kAnyQp = 0xffffff;

  Mkey(uint32_t index, Hca& hca, Command& command);
  // Answers QUERY_MKEY, with only the free bit and the key in the first KLM entry.
  void query(Command& command) const;

  uint32_t key, qp;
  Ref<Handle> pd;
  Mode mode;
  unsigned access;
  uint64_t start, length;
  bool is_free, allows_umr, allows_remote_invalidation;
  uint32_t translation_octwords;
  std::optional<Buffer> pages;
  ibv_sge klm{};

 private:
  void map_pages(Hca& hca, const Input& in);
};

// The transport's key table. The base class's array stays empty, so every lookup reaches translate_miss().
class Mkeys final : public transport::KeyTable {
 public:
  explicit Mkeys(Hca& hca);

  // Throws Violation for a malformed UMR WQE.
  static void check_umr(const SendWqe& wqe);
  // Executes a UMR WQE, or returns false if the key does not allow it. A QP without a PD may change any key.
  bool execute_umr(std::optional<uint32_t> pd, uint32_t qp, const SendWqe& wqe);

  uint8_t* translate_miss(transport::PdId pd, std::optional<uint32_t> responder_qp, uint32_t key,
                          uint64_t iova, uint64_t length, unsigned access) const override;
  // The transport keeps a UMR or a NOP in order by running it as a window bind, whose address field points to
  // the SendWqe.
  bool bind(transport::PdId pd, uint32_t qp, const transport::WindowBind& binding) override;
  // For a send with invalidate.
  bool invalidate(transport::PdId pd, uint32_t qp, uint32_t key) override;

  Table<Mkey> table;
  mutable mellanox::BounceBuffers bounce_buffers;

 private:
  [[nodiscard]] Mkey* find(transport::PdId pd, uint32_t key) const;

  Hca& hca_;
};

}  // namespace rdmapmd::model::connectx4
