#pragma once

#include "cm/agent.h"
#include "sim/host.h"
#include "support/require.h"

namespace rdmapmd::test {

// A simulated host with a CM agent on its QP1, and stubs for as much of a device and a poll group as the CM
// needs.
class CmHost final : Device, public Group, cm::Routing, cm::PortSpace, cm::MadTransport {
 public:
  static constexpr uint32_t kReceives = 32, kGrh = 40;

  CmHost(uint8_t index, const Time& clock)
      : Device({.attr = {.max_qp_rd_atom = 16, .max_qp_init_rd_atom = 16}}),
        Group(static_cast<Device&>(*this)),
        host(index, kReceives),
        own_(address_of(index)),
        peer_(address_of(1 - index)),
        now_(clock),
        qp1_(host.connect(wire::kGsiQp, {.path_mtu = IBV_MTU_256}, wire::Service::ud)) {
    for (uint64_t id = 0; id < kReceives; ++id) {
      buffers_.push_back(host.allocate(kGrh + sizeof(cm::Mad)));
      repost(id);
    }
  }

  static wire::Address address_of(int index) {
    return wire::Address::of(0xc0000201U + static_cast<uint32_t>(index));
  }

  // Runs the timers, gives QP1's MADs to the CM, and passes every other CQE to `take`, with the bytes of a
  // receive.
  void step(const std::function<void(const ibv_wc&, std::span<const uint8_t>)>& take) {
    host.scheduler.run_timers(now_);
    for (const ibv_wc& wc : host.poll()) {
      const bool is_receive = wc.wr_id < kReceives;
      const std::span bytes =
          is_receive ? host.bytes(buffers_[wc.wr_id]).first(wc.byte_len) : std::span<uint8_t>();
      if (wc.qp_num != wire::kGsiQp)
        take(wc, bytes);
      else if (is_receive)
        agent_.on_message(view<cm::Mad>(&bytes[kGrh]), peer_);
      if (is_receive) repost(wc.wr_id);
    }
    if (agent_.deadline() <= now_) agent_.run_timers(now_);
  }
  [[nodiscard]] Time next_timer() const { return std::min(agent_.deadline(), host.scheduler.deadline()); }

  Host host;

 private:
  void repost(uint64_t id) {
    require(host.srq.post({.wr_id = id, .sg_list = &buffers_[id], .num_sge = 1}) == 0, "a slot is free");
  }

  [[nodiscard]] Time now() const override { return now_; }
  [[nodiscard]] ibv_mtu path_mtu() const override { return IBV_MTU_256; }
  [[nodiscard]] bool owns(const wire::Address& ip) const override { return ip == own_; }
  [[nodiscard]] Result<cm::Path> path_to(const wire::Address& ip) const override {
    return cm::Path{own_, ip, 0, own_};
  }
  // A host binds one port at most.
  Result<cm::Claim> claim(const cm::Binding& binding, const cm::Binding* /*old*/) override {
    return std::make_shared<cm::Binding>(binding);
  }
  void send(const cm::Mad& mad, const wire::Address& /*gid*/, cm::Recipient /*recipient*/) override {
    ibv_ah handle{};
    ibv_sge sge{reinterpret_cast<uintptr_t>(&mad), sizeof mad};
    const ibv_send_wr wr{.wr_id = kReceives,
                         .sg_list = &sge,
                         .num_sge = 1,
                         .opcode = IBV_WR_SEND,
                         .send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE,
                         .wr = {.ud = {&handle, wire::kGsiQp}}};
    int error = 0;
    qp1_.post_send({&wr, 1}, error);
  }

  Made<Cm> create_cm(const rdmapmd_cm_init& init) override { return agent_.create(init); }
  Result<ibv_port_attr> query_port(uint8_t /*port*/) override { return unsupported("port"); }
  Result<ibv_gid_entry> query_gid(uint8_t /*port*/, uint32_t /*index*/) override {
    return unsupported("port");
  }
  std::vector<rdmapmd_xstat> xstats() override { return {}; }
  Made<Group> create_group() override { return unsupported("more groups"); }
  Made<Pd> alloc_pd() override { return unsupported("PDs"); }
  Made<Cq> create_cq(rdmapmd_cq_init& /*init*/) override { return unsupported("CQs"); }
  Made<Srq> create_srq(rdmapmd_srq_init& /*init*/) override { return unsupported("SRQs"); }
  Made<Qp> create_qp(rdmapmd_qp_init& /*init*/) override { return unsupported("QPs"); }
  [[nodiscard]] Qp* find_qp(uint32_t /*number*/) const override { return nullptr; }
  void progress() override {}
  void flush() override {}
  rdmapmd_wait prepare_wait() override { return {}; }
  void wake() override {}
  void collect_events() override {}

  const wire::Address own_, peer_;
  const Time& now_;
  transport::QueuePair& qp1_;
  std::vector<ibv_sge> buffers_;
  cm::Agent agent_{*this, {0}, *this, *this, *this};
};

}  // namespace rdmapmd::test
