#include "roce/qp.h"

#include "roce/cq.h"
#include "roce/srq.h"

namespace rdmapmd::roce {
namespace {

transport::SendQueue::Options send_options(const rdmapmd_qp_init& init) {
  return {.capacity = init.cap.max_send_wr,
          .max_sge = init.cap.max_send_sge,
          .max_inline = init.cap.max_inline_data,
          .signal_all = init.sq_sig_all != 0};
}

std::unique_ptr<transport::ReceiveQueue> receives_for(Group& group, const rdmapmd_qp_init& init) {
  if (init.srq != nullptr) return nullptr;
  return std::make_unique<transport::ReceiveQueue>(
      group.adapter.memory, transport::ReceiveQueue::Options{.pd = static_cast<Pd*>(init.pd)->id,
                                                             .capacity = init.cap.max_recv_wr,
                                                             .max_sge = init.cap.max_recv_sge});
}

Result<wire::Ipv4Address> destination_of(const ibv_ah_attr& address) {
  if (address.is_global == 0)
    return fail(EINVAL, "RoCE needs a GRH: set ah_attr.is_global and ah_attr.grh.dgid");
  if (address.grh.sgid_index != 0)
    return fail(EINVAL, "sgid_index is {}: this device has only GID 0", address.grh.sgid_index);
  const wire::Ipv4Address ip = view<Be32>(&address.grh.dgid.raw[12]);
  if (!std::ranges::equal(gid_of(ip).raw, address.grh.dgid.raw) || !is_unicast(ip))
    return fail(EINVAL, "the destination GID is not a unicast IPv4 address (::ffff:a.b.c.d)");
  return ip;
}

// Switches spread connections over their paths by the UDP source port.
wire::Route::Options route_options(const ibv_qp_attr& attributes, uint32_t qp_number) {
  const ibv_global_route& grh = attributes.ah_attr.grh;
  const uint32_t flow = grh.flow_label != 0 ? grh.flow_label : qp_number * 31 + attributes.dest_qp_num;
  wire::Route::Options options{.source_port = ibv_flow_label_to_udp_sport(flow),
                               .type_of_service = grh.traffic_class};
  if (grh.hop_limit != 0) options.time_to_live = grh.hop_limit;
  return options;
}

}  // namespace

void Qp::grant(rdmapmd_qp_init& init) {
  init.cap.max_send_sge = std::max(init.cap.max_send_sge, 1U);
  if (init.srq == nullptr) init.cap.max_recv_sge = std::max(init.cap.max_recv_sge, 1U);
  init.cap.max_inline_data = transport::SendQueue::inline_room(send_options(init));
}

Qp::Qp(Group& owner, const rdmapmd_qp_init& init, uint32_t qp_number)
    : rdmapmd::Qp(owner, init, qp_number),
      own_receives_(receives_for(owner, init)),
      group_(owner),

      transport_(owner.scheduler,
                 {.number = qp_number,
                  .pd = static_cast<Pd*>(init.pd)->id,
                  .send = send_options(init),
                  .send_cq = static_cast<Cq*>(init.send_cq)->queue,
                  .receive_cq = static_cast<Cq*>(init.recv_cq)->queue,
                  .receives = own_receives_ ? *own_receives_ : static_cast<Srq*>(init.srq)->queue,
                  .listener = *this}) {
  owner.qps[number] = this;
}

Qp::~Qp() {
  disconnect();
  group_.qps[number] = nullptr;
}

[[gnu::flatten]] Posted Qp::post_send(std::span<const ibv_send_wr> requests, bool more) {
  int error = 0;

  const size_t count = transport_.post_send(requests, error);
  if (!more) group_.flush();
  return {count, error};
}

Posted Qp::post_receive(std::span<const ibv_recv_wr> requests) {
  int error = 0;
  const size_t count = transport_.post_receive(requests, error);
  return {count, error};
}

Result<> Qp::modify(const ibv_qp_attr& next, int /*mask*/) {
  if (next.qp_state == IBV_QPS_RTR) return connect(next);
  if (next.qp_state == IBV_QPS_RESET) disconnect();
  transport_.modify(next);
  return {};
}

Result<> Qp::connect(const ibv_qp_attr& next) {
  const Settings& settings = group_.adapter.settings;
  const Port& port = *group_.adapter.port;
  if (next.path_mtu > port.path_mtu())
    return fail(EINVAL,
                "path_mtu is {} bytes, and the port carries {}: lower it, or open the device with mtu=9000",
                128U << next.path_mtu, 128U << port.path_mtu());
  auto ip = destination_of(next.ah_attr);
  RDMAPMD_TRY(ip);
  if (!settings.on_link(*ip) && !settings.gateway)
    return fail(ENETUNREACH, "{} is outside the device's subnet: open it with gateway=", to_text(*ip));

  // Both steps can run out of memory, so the one that leaves no trace goes first.
  const wire::Ipv4Address next_hop = settings.on_link(*ip) ? *ip : settings.gateway.value_or(0);
  group_.neighbours.look_for(next_hop, group_.clock.now());
  transport_.modify(next);
  path_.set_route({port.station(), {.mac = {}, .ip = *ip}, route_options(next, number)});
  group_.neighbours.attach(path_, next_hop);
  return {};
}

void Qp::disconnect() {
  transport_.settle();
  group_.flush();
  path_.unlink();
  path_.set_route({});
}

Result<> Qp::refresh(ibv_qp_attr& current) {
  current.qp_state = transport_.state();
  if (current.qp_state == IBV_QPS_RTS) current.sq_psn = transport_.send_psn().value();
  if (current.qp_state == IBV_QPS_RTS || current.qp_state == IBV_QPS_RTR)
    current.rq_psn = transport_.receive_psn().value();
  return {};
}

}  // namespace rdmapmd::roce
