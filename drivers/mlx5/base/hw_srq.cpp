#include "mlx5/base/hw_srq.h"

#include "mlx5/base/wq.h"

namespace rdmapmd::mlx5 {
namespace {

constexpr uint32_t kXrcSrqc = 0x80;
namespace xrc_srqc {
constexpr Field log_xrc_srq_size{0x04, 4}, log_rq_stride{0x25, 3}, xrcd{0x28, 24}, cqn{0x48, 24},
    user_index{0x88, 24}, pd{0xc8, 24}, lwm{0xe0, 16}, db_record_addr{0x140, 64};
}
// The firmware calls the SRQ limit the low watermark (LWM).
constexpr Field kRmpLwm = kWqContext + Field{0x30, 16};

}  // namespace

HwSrq::HwSrq(Hca& hca, const Attr& attr)
    : hca_(hca),
      is_xrc_(attr.xrc.has_value()),
      memory_(hca.dma, attr.size.size()),
      db_record_(hca.dma),
      object_(create(attr)) {}

Object HwSrq::create(const Attr& attr) {
  using namespace xrc_srqc;
  link_srq_wqes(wqes(), attr.size, 0);
  const auto pages = memory_.pages(attr.size.size());
  if (!attr.xrc) {
    QueueMailbox input(Op::CREATE_RMP);
    set_wq(input, WqType::linked_list, attr.size, attr.pd, db_record_);
    return {hca_.commands, input.set(kQueueState, kQueueReady), Op::DESTROY_RMP, pages};
  }
  Mailbox<0x110> input(Op::CREATE_XRC_SRQ);
  input.set_in(kXrcSrqc, {{log_xrc_srq_size, log2_of(attr.size.entries)},
                          {log_rq_stride, log2_of(attr.size.stride / 16)},
                          {xrcd, attr.xrc->domain},
                          {cqn, attr.xrc->cq},
                          {user_index, hca_.caps.has_user_index ? kNoUserIndex : 0},
                          {pd, attr.pd},
                          {db_record_addr, db_record_.address()}});
  return {hca_.commands, input, Op::DESTROY_XRC_SRQ, pages};
}

void HwSrq::arm(uint32_t limit) {
  constexpr uint32_t kXrcSrqOpMod = 1;
  constexpr Field kXrcLwm{0x70, 16}, kModifiesLwm{0xbf, 1};
  if (is_xrc_) {
    hca_.commands.run(
        Mailbox(Op::ARM_XRC_SRQ, kXrcSrqOpMod).set(kObjectNumber, number()).set(kXrcLwm, limit));
    return;
  }
  hca_.commands.run(QueueMailbox(Op::MODIFY_RMP)
                        .set_in(0, {{kCurrentState, kQueueReady},
                                    {kObjectNumber, number()},
                                    {kModifiesLwm, 1},
                                    {kQueueState, kQueueReady},
                                    {kRmpLwm, limit}}));
}

uint32_t HwSrq::query_limit() {
  const auto output =
      hca_.commands.run<0x110>(command_on(is_xrc_ ? Op::QUERY_XRC_SRQ : Op::QUERY_RMP, number()));
  return output.get(is_xrc_ ? kXrcSrqc + xrc_srqc::lwm : kRmpLwm);
}

}  // namespace rdmapmd::mlx5
