#include "cxgb4/base/hma.h"

namespace rdmapmd::cxgb4 {

namespace {

// The firmware takes at most 16,384 pieces.
size_t hma_size(uint32_t mebibytes) {
  if (mebibytes > 256)
    throw Failure(ENODEV, "the card's configuration asks for {} MiB of host memory", mebibytes);
  return size_t{mebibytes} << 20;
}

}  // namespace

Hma::Hma(Chip& chip, pci::DmaSpace& dma, uint32_t mebibytes)
    : chip_(chip),
      mebibytes_(mebibytes),
      memory_(hma_size(mebibytes) + kPieceSize),
      mapping_(dma, memory_.data(), memory_.size()) {}

Hma::~Hma() { chip_.stop_dma(); }

// FW_HMA_CMD (Linux: adap_config_hma).
void Hma::configure() {
  constexpr uint32_t kPageTableMode = 1U << 31, kFirst = 1 << 30, kLast = 1 << 29;
  const uint64_t start = (mapping_.address() + kPieceSize - 1) & -uint64_t{kPieceSize};
  const uint64_t end = start + hma_size(mebibytes_);
  for (uint64_t next = start; next != end;) {
    const bool is_first = next == start;
    HmaCmd command{.piece_pages = kPieceSize >> 12 << 11};
    uint32_t count = 0;
    for (; count < command.pieces.size() && next != end; next += kPieceSize) command.pieces[count++] = next;
    command.mode = kPageTableMode | (is_first ? kFirst : 0) | (next == end ? kLast : 0);
    command.count_and_mebibytes = count << 12 | mebibytes_;
    chip_.run({CmdOpcode::HMA, CmdHeader::kWrite}, command);
  }
}

}  // namespace rdmapmd::cxgb4
