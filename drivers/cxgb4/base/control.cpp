#include "cxgb4/base/control.h"

namespace rdmapmd::cxgb4 {

Control::Control(Hca& hca, const Port& port)
    : chip_(hca.chip),
      replies_(hca, port, IngressQueue::Role::news, 0),
      control_(hca, port, Opcode::EQ_CTRL, replies_),
      offload_(hca, port, Opcode::EQ_OFLD, replies_) {}

void Control::change(const Resource& resource) {
  struct Request {
    RequestHead head;
    Be64 cookie;
    Resource resource;
  };
  run(bytes_of(
      Request{RequestHead::of(RequestHead::resources, sizeof(Request), 1, 0, RequestHead::kWantsReply), 0,
              resource}));
}

void Control::write_memory(uint32_t address, std::span<const std::byte> bytes) {
  constexpr uint32_t kUnit = 32, kWritesInline = 0x03800000, kInlineData = 0x81000000;
  struct Request {
    RequestHead head;
    Be64 cookie;
    Be32 command, sixteenths, units, first_unit, data_command, size;
    std::array<std::byte, 3 * kUnit> data;
  };
  for (size_t done = 0; done < bytes.size(); done += sizeof(Request::data)) {
    const auto part = bytes.subspan(done, std::min(bytes.size() - done, sizeof(Request::data)));
    const auto units = static_cast<uint32_t>((part.size() + kUnit - 1) / kUnit);
    const size_t size = offsetof(Request, data) + size_t{units} * kUnit;
    Request request{RequestHead::of(RequestHead::memory, size, 0, 0, RequestHead::kWantsReply),
                    0,
                    kWritesInline,
                    sixteenths_of(size) - 1U,
                    units,
                    static_cast<uint32_t>((address + done) / kUnit),
                    kInlineData,
                    units * kUnit};
    std::ranges::copy(part, request.data.begin());
    run(bytes_of(request).first(size));
  }
}

void Control::run(std::span<const std::byte> request) {
  const std::scoped_lock lock(mutex_);
  control_.post(request);
  std::optional<int> status;
  if (!pci::wait_until(std::chrono::seconds(10), [&] {
        return (status = take_reply()) || (chip_.check_health(), chip_.has_given_up());
      }))
    chip_.give_up("a request got no answer in 10 s");
  chip_.require_life();
  if (status != 0) throw Failure(EIO, "the card refuses a request: {}", std::strerror(*status));
}

std::optional<int> Control::take_reply() {
  while (const auto message = replies_.next()) {
    if (message->kind == Message::route_written) return message->bytes[4] != 0 ? EIO : 0;
    if (message->kind != Message::firmware) continue;
    if (message->bytes[1] == Message::kReply) return message->bytes[14];
    port_changed_ = true;
  }
  return std::nullopt;
}

void Control::post(std::span<const std::byte> request) {
  const std::scoped_lock lock(mutex_);
  control_.post(request);
}

void Control::post_in_stream(std::span<const std::byte> request) {
  const std::scoped_lock lock(mutex_);
  offload_.post(request);
}

bool Control::read_port_news() {
  const std::scoped_lock lock(mutex_);
  take_reply();
  return port_changed_.exchange(false);
}

void Control::arm() {
  const std::scoped_lock lock(mutex_);
  replies_.arm();
}

}  // namespace rdmapmd::cxgb4
