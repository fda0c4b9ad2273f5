#include "rdmadev/qp_rules.h"

#include <array>
#include <optional>

#include "rdmadev/boundary.h"

namespace rdmapmd {
namespace {

// A legal change of QP state, with the masks of the attributes that it needs and that it allows.
struct Transition {
  ibv_qp_state from;
  ibv_qp_state to;
  int required;
  int optional;
};

constexpr int kInitAttributes = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY;
constexpr int kRtsOptional = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER | IBV_QP_QKEY;
constexpr int kRequesterAttributes =
    IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

// The transitions other than to RESET and ERR, as in Linux's qp_state_table
// (drivers/infiniband/core/verbs.c), without alternate paths. One table serves all QP types: attributes_of()
// masks out what a type lacks.
constexpr std::array<Transition, 9> kTransitions{{
    {IBV_QPS_RESET, IBV_QPS_INIT, kInitAttributes, 0},
    {IBV_QPS_INIT, IBV_QPS_INIT, 0, kInitAttributes},
    {IBV_QPS_INIT, IBV_QPS_RTR,
     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
         IBV_QP_MIN_RNR_TIMER,
     kInitAttributes & ~IBV_QP_PORT},
    {IBV_QPS_RTR, IBV_QPS_RTS, kRequesterAttributes | IBV_QP_SQ_PSN, kRtsOptional},
    {IBV_QPS_RTS, IBV_QPS_RTS, 0, kRtsOptional},
    {IBV_QPS_RTS, IBV_QPS_SQD, 0, IBV_QP_EN_SQD_ASYNC_NOTIFY},
    {IBV_QPS_SQD, IBV_QPS_SQD, 0, kInitAttributes | kRequesterAttributes | IBV_QP_MIN_RNR_TIMER},
    {IBV_QPS_SQD, IBV_QPS_RTS, 0, kRtsOptional},
    {IBV_QPS_SQE, IBV_QPS_RTS, 0, kRtsOptional},
}};

constexpr int attributes_of(ibv_qp_type type) {
  constexpr int kCommon =
      IBV_QP_CUR_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_SQ_PSN;
  constexpr int kConnected =
      kCommon | IBV_QP_ACCESS_FLAGS | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  if (type == IBV_QPT_UD) return kCommon | IBV_QP_QKEY;
  return type == IBV_QPT_UC
             ? kConnected
             : kConnected | kRequesterAttributes | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
}

// clang-format off
constexpr std::array kAttributeNames{  // by bit of ibv_qp_attr_mask
    "IBV_QP_STATE", "IBV_QP_CUR_STATE", "IBV_QP_EN_SQD_ASYNC_NOTIFY", "IBV_QP_ACCESS_FLAGS",
    "IBV_QP_PKEY_INDEX", "IBV_QP_PORT", "IBV_QP_QKEY", "IBV_QP_AV", "IBV_QP_PATH_MTU", "IBV_QP_TIMEOUT",
    "IBV_QP_RETRY_CNT", "IBV_QP_RNR_RETRY", "IBV_QP_RQ_PSN", "IBV_QP_MAX_QP_RD_ATOMIC", "IBV_QP_ALT_PATH",
    "IBV_QP_MIN_RNR_TIMER", "IBV_QP_SQ_PSN", "IBV_QP_MAX_DEST_RD_ATOMIC", "IBV_QP_PATH_MIG_STATE",
    "IBV_QP_CAP", "IBV_QP_DEST_QPN"};
// clang-format on
constexpr std::array kStateNames{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};

std::string_view first_name_in(int mask) {
  const auto bit = static_cast<size_t>(std::countr_zero(static_cast<unsigned>(mask)));
  return bit < kAttributeNames.size() ? kAttributeNames[bit] : "unknown bits in the mask";
}

std::optional<Transition> find_transition(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to) {
  if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) return Transition{from, to, 0, 0};
  const int own = attributes_of(type) & ~ignored_attributes(type);
  for (const Transition& transition : kTransitions)
    if (transition.from == from && transition.to == to)
      return Transition{from, to, transition.required & own, transition.optional & own};
  return std::nullopt;
}

Result<> check_transition(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to, int mask) {
  RDMAPMD_TRY(require_range("qp_state", to, IBV_QPS_RESET, IBV_QPS_ERR));
  const auto transition = find_transition(type, from, to);
  if (!transition) return fail(EINVAL, "a QP cannot go from {} to {}", kStateNames[from], kStateNames[to]);
  if (const int missing = transition->required & ~mask; missing != 0)
    return fail(EINVAL, "going from {} to {} needs {}", kStateNames[from], kStateNames[to],
                first_name_in(missing));
  if (const int extra = mask & ~(IBV_QP_STATE | transition->required | transition->optional); extra != 0)
    return fail(EINVAL, "going from {} to {} does not take {}", kStateNames[from], kStateNames[to],
                first_name_in(extra));
  return {};
}

// Copies the attributes in a mask, and remembers the first that is out of range.
class AttributeMerger {
 public:
  AttributeMerger(const ibv_qp_attr& current, const ibv_qp_attr& given, int mask)
      : next_(current), given_(given), mask_(mask) {}

  template <class Field>
  void take(int bit, Field ibv_qp_attr::* field) {
    if (next_ && (mask_ & bit) != 0) (*next_).*field = given_.*field;
  }

  template <class Field>
  void take(int bit, Field ibv_qp_attr::* field, uint64_t least, int64_t most) {
    if (!next_ || (mask_ & bit) == 0) return;
    take(bit, field);
    if (auto checked = require_range(first_name_in(bit), given_.*field, least, most); !checked)
      next_ = tl::unexpected(checked.error());
  }

  [[nodiscard]] Result<ibv_qp_attr> result() const { return next_; }

 private:
  Result<ibv_qp_attr> next_;
  const ibv_qp_attr& given_;
  int mask_;
};

}  // namespace

int ignored_attributes(ibv_qp_type type) {
  if (type == IBV_QPT_XRC_SEND) return IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  return type == IBV_QPT_XRC_RECV ? kRequesterAttributes & ~IBV_QP_TIMEOUT : 0;
}

int required_attributes(ibv_qp_type type, ibv_qp_state state) {
  const auto step = find_transition(type, static_cast<ibv_qp_state>(state - 1), state);
  return IBV_QP_STATE | (step ? step->required : 0);
}

Result<ibv_qp_attr> next_attributes(ibv_qp_type type, const ibv_qp_attr& current, const ibv_qp_attr& given,
                                    int mask, const ibv_device_attr& limits) {
  const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? given.qp_state : current.qp_state;
  RDMAPMD_TRY(check_transition(type, current.qp_state, to, mask));
  if (current.qp_state == IBV_QPS_SQD && current.sq_draining != 0 && to == IBV_QPS_SQD)
    return fail(EINVAL, "the send queue is still draining");
  if ((mask & IBV_QP_CUR_STATE) != 0 && given.cur_qp_state != current.qp_state)
    return fail(EINVAL, "cur_qp_state is wrong: the QP is in {}", kStateNames[current.qp_state]);
  if (to == IBV_QPS_RESET) return ibv_qp_attr{.cap = current.cap};

  constexpr int kFiveBits = 31;
  constexpr int kThreeBits = 7;
  AttributeMerger merger(current, given, mask);
  merger.take(IBV_QP_STATE, &ibv_qp_attr::qp_state);
  merger.take(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
  merger.take(IBV_QP_QKEY, &ibv_qp_attr::qkey);
  merger.take(IBV_QP_EN_SQD_ASYNC_NOTIFY, &ibv_qp_attr::en_sqd_async_notify);
  merger.take(IBV_QP_AV, &ibv_qp_attr::ah_attr);
  merger.take(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn);
  merger.take(IBV_QP_SQ_PSN, &ibv_qp_attr::sq_psn);
  merger.take(IBV_QP_PKEY_INDEX, &ibv_qp_attr::pkey_index, 0, limits.max_pkeys - 1);
  merger.take(IBV_QP_PORT, &ibv_qp_attr::port_num, 1, limits.phys_port_cnt);
  merger.take(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu, IBV_MTU_256, IBV_MTU_4096);
  merger.take(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num, 0, 0xffffff);
  merger.take(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout, 0, kFiveBits);
  merger.take(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer, 0, kFiveBits);
  merger.take(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt, 0, kThreeBits);
  merger.take(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry, 0, kThreeBits);
  merger.take(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic, 0, limits.max_qp_init_rd_atom);
  merger.take(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic, 0, limits.max_qp_rd_atom);
  return merger.result().map([mask](ibv_qp_attr next) {
    if ((mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) == 0) next.en_sqd_async_notify = 0;
    return next;
  });
}

}  // namespace rdmapmd
