#include "cxgb4/base/control.h"

namespace rdmapmd::cxgb4 {

Control::Control(Hca& hca, const Port& port)
    : chip_(hca.chip),
      event_queue_(hca, port, IngressQueue::Role::firmware_events, 0),
      control_(hca, port, CmdOpcode::EQ_CTRL, event_queue_),
      offload_(hca, port, CmdOpcode::EQ_OFLD, event_queue_) {}

// FW_RI_RES_WR (Linux: create_cq, create_qp).
void Control::write_resource(const RiResource& resource) {
  struct Wr {
    WrHeader header;
    Be64 cookie;
    RiResource resource;
  };
  run(bytes_of(Wr{WrHeader::of(FW_RI_RES_WR, sizeof(Wr), 1, 0, WrHeader::kCompl), 0, resource}));
}

// Writes to the card's memory with FW_ULPTX_WR and ULP_TX_MEM_WRITE, 96 bytes at a time (Linux:
// _c4iw_write_mem_inline).
void Control::write_memory(uint32_t address, std::span<const std::byte> bytes) {
  constexpr uint32_t kUnit = 32, kMemWriteImmediate = 0x03800000, kSubCommandImmediate = 0x81000000;
  struct Wr {
    WrHeader header;
    Be64 cookie;
    Be32 command, len16, units, first_unit, data_command, size;
    std::array<std::byte, 3 * kUnit> data;
  };
  for (size_t done = 0; done < bytes.size(); done += sizeof(Wr::data)) {
    const auto chunk = bytes.subspan(done, std::min(bytes.size() - done, sizeof(Wr::data)));
    const auto units = static_cast<uint32_t>((chunk.size() + kUnit - 1) / kUnit);
    const size_t size = offsetof(Wr, data) + size_t{units} * kUnit;
    Wr wr{WrHeader::of(FW_ULPTX_WR, size, 0, 0, WrHeader::kCompl),
          0,
          kMemWriteImmediate,
          len16_of(size) - 1U,
          units,
          static_cast<uint32_t>((address + done) / kUnit),
          kSubCommandImmediate,
          units * kUnit};
    std::ranges::copy(chunk, wr.data.begin());
    run(bytes_of(wr).first(size));
  }
}

void Control::run(std::span<const std::byte> wr) {
  const std::scoped_lock lock(mutex_);
  control_.post(wr);
  std::optional<int> status;
  if (!pci::wait_until(std::chrono::seconds(10),
                       [&] { return (status = take_reply()) || (chip_.check_health(), chip_.has_failed()); }))
    chip_.mark_failed("a control WR got no answer in 10 s");
  chip_.throw_if_failed();
  if (status != 0) throw Failure(EIO, "the card refuses a control WR: {}", std::strerror(*status));
}

// Returns the status of the next reply, if one has come. It notes any port event on the way.
std::optional<int> Control::take_reply() {
  while (const auto message = event_queue_.next()) {
    if (message->opcode == CPL_L2T_WRITE_RPL) return message->bytes[4] != 0 ? EIO : 0;
    if (message->opcode != CPL_FW6_MSG) continue;
    if (message->bytes[1] == FW6_TYPE_WR_RPL) return message->bytes[14];
    port_changed_ = true;
  }
  return std::nullopt;
}

void Control::post(std::span<const std::byte> wr) {
  const std::scoped_lock lock(mutex_);
  control_.post(wr);
}

void Control::post_offload(std::span<const std::byte> wr) {
  const std::scoped_lock lock(mutex_);
  offload_.post(wr);
}

bool Control::read_port_event() {
  const std::scoped_lock lock(mutex_);
  take_reply();
  return port_changed_.exchange(false);
}

void Control::arm() {
  const std::scoped_lock lock(mutex_);
  event_queue_.arm();
}

}  // namespace rdmapmd::cxgb4
