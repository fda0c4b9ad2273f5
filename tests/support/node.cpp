#include "support/node.h"

#include <gtest/gtest.h>

#include <ranges>

namespace rdmapmd::test {

Node::Node(const std::string& devargs) {
  device = check(own(rdmapmd_open(devargs.c_str()), rdmapmd_close));
  check(rdmapmd_query_device(device, &info));
  group = make_group();
  pd = make_pd();
  cq = make_cq(4096);
}

Node::~Node() { destroy_since(0); }

void Node::destroy_since(size_t objects) {
  for (; owned_.size() > objects; owned_.pop_back()) {
    EXPECT_EQ(owned_.back().destroy(), 0) << rdmapmd_error();
    groups_of_qps.erase(owned_.back().handle);
    endpoints_of_qps.erase(owned_.back().handle);
  }
}

rdmapmd_group* Node::make_group() {
  return groups_.emplace_back(check(own(rdmapmd_create_group(device), rdmapmd_destroy_group)));
}

rdmapmd_pd* Node::make_pd() { return check(own(rdmapmd_alloc_pd(device), rdmapmd_dealloc_pd)); }

rdmapmd_cq* Node::make_cq(uint32_t entries, rdmapmd_group* owner) {
  rdmapmd_cq_init init{.size = sizeof init, .entries = entries};
  return check(own(rdmapmd_create_cq(owner != nullptr ? owner : group, &init), rdmapmd_destroy_cq));
}

Buffer& Node::make_buffer(size_t size, unsigned access, rdmapmd_pd* owner) {
  Buffer& buffer = buffers_.emplace_back(size);
  buffer.mr = check(own(rdmapmd_reg_mr(owner != nullptr ? owner : pd, buffer.bytes.data(), size, access),
                        rdmapmd_dereg_mr));
  buffer.lkey = buffer.mr->lkey;
  buffer.rkey = buffer.mr->rkey;
  return buffer;
}

rdmapmd_srq_init Node::srq_init(uint32_t max_wr, uint32_t max_sge) const {
  return {.size = sizeof(rdmapmd_srq_init), .pd = pd, .attr = {.max_wr = max_wr, .max_sge = max_sge}};
}

rdmapmd_srq* Node::try_make(rdmapmd_srq_init& init, rdmapmd_group* owner) {
  return own(rdmapmd_create_srq(owner != nullptr ? owner : group, &init), rdmapmd_destroy_srq);
}

rdmapmd_srq* Node::make_srq(uint32_t max_wr, uint32_t max_sge) {
  rdmapmd_srq_init init = srq_init(max_wr, max_sge);
  return check(try_make(init));
}

rdmapmd_qp_init Node::qp_init(rdmapmd_srq* srq, ibv_qp_type type) const {
  return {.size = sizeof(rdmapmd_qp_init),
          .pd = pd,
          .type = type,
          .send_cq = cq,
          .recv_cq = cq,
          .srq = srq,
          .cap = {.max_send_wr = 128,
                  .max_recv_wr = 128,
                  .max_send_sge = 4,
                  .max_recv_sge = 4,
                  .max_inline_data = 64}};
}

rdmapmd_qp* Node::try_make(rdmapmd_qp_init& init, rdmapmd_group* owner) {
  if (owner == nullptr) owner = group;
  rdmapmd_qp* qp = own(rdmapmd_create_qp(owner, &init), rdmapmd_destroy_qp);
  groups_of_qps[qp] = owner;
  return qp;
}

rdmapmd_qp* Node::try_open_qp(rdmapmd_xrcd* xrcd, uint32_t number, rdmapmd_group* owner) {
  return own(rdmapmd_open_qp(owner != nullptr ? owner : group, xrcd, number, nullptr), rdmapmd_destroy_qp);
}

rdmapmd_qp* Node::make_xrc_target(rdmapmd_xrcd* xrcd, rdmapmd_group* owner) {
  rdmapmd_qp_init init{.size = sizeof init, .type = IBV_QPT_XRC_RECV, .xrcd = xrcd};
  return check(try_make(init, owner));
}

rdmapmd_srq_init Node::xrc_srq_init(rdmapmd_xrcd* xrcd, rdmapmd_cq* own_cq, uint32_t max_wr) const {
  return {.size = sizeof(rdmapmd_srq_init),
          .pd = pd,
          .type = IBV_SRQT_XRC,
          .attr = {max_wr, 1},
          .xrcd = xrcd,
          .cq = own_cq};
}

rdmapmd_qp* Node::make_ud_qp(rdmapmd_qp_init init, rdmapmd_group* owner) {
  init.type = IBV_QPT_UD;
  rdmapmd_qp* qp = check(try_make(init, owner));
  bring_up(qp, {.qkey = kQkey, .port_num = 1}, IBV_QPS_RTS, IBV_QPT_UD);
  return qp;
}

ibv_ah* Node::make_ah(const ibv_gid& to, uint8_t gid_index) {
  return make_ah(QpParams{.gid_index = gid_index}.attributes(to, 0).ah_attr);
}

rdmapmd_cm* Node::make_cm(rdma_port_space space, rdmapmd_group* owner) {
  const rdmapmd_cm_init init{.size = sizeof init, .port_space = space};
  return check(own(rdmapmd_cm_create(owner != nullptr ? owner : group, &init), rdmapmd_cm_destroy));
}

std::vector<rdmapmd_cm_event> Node::cm_events(rdmapmd_group* owner) {
  std::vector<rdmapmd_cm_event> found;
  for (rdmapmd_cm_event event{}; rdmapmd_poll_cm_events(owner != nullptr ? owner : group, &event, 1) == 1;) {
    if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) own(event.cm, rdmapmd_cm_destroy);
    found.push_back(event);
  }
  return found;
}

int Node::destroy(const void* handle) {
  const auto owned = std::ranges::find(owned_, handle, &Owned::handle);
  const int status = owned->destroy();
  if (status != 0) return status;
  owned_.erase(owned);
  std::erase(groups_, handle);
  const auto endpoint = endpoints_of_qps.extract(handle);
  return endpoint ? destroy(endpoint.mapped()) : 0;
}

void Node::progress() { std::ranges::for_each(groups_, rdmapmd_progress); }

void Node::wake() {
  rdmapmd_wait wait{};
  for (rdmapmd_group* each : groups_) rdmapmd_prepare_wait(each, &wait);
}

Events Node::events(rdmapmd_group* owner) const {
  Events found;
  for (rdmapmd_event event{}; rdmapmd_poll_events(owner != nullptr ? owner : group, &event, 1) == 1;) {
    const bool of_port = (event.type >= IBV_EVENT_PORT_ACTIVE && event.type <= IBV_EVENT_SM_CHANGE) ||
                         event.type >= IBV_EVENT_CLIENT_REREGISTER;
    found.push_back({event.type, of_port ? nullptr : event.element.qp});
  }
  return found;
}

uint64_t Node::xstat(std::string_view name) const {
  std::vector<rdmapmd_xstat> all(static_cast<size_t>(rdmapmd_xstats_get(device, nullptr, 0)));
  check(rdmapmd_xstats_get(device, all.data(), static_cast<unsigned>(all.size())));
  for (const rdmapmd_xstat& xstat : all)
    if (xstat.name == name) return xstat.value;
  throw std::invalid_argument("there is no xstat " + std::string(name));
}

ibv_port_attr Node::port() const {
  ibv_port_attr attributes{};
  check(rdmapmd_query_port(device, 1, &attributes));
  return attributes;
}

ibv_gid Node::gid(uint32_t index) const {
  ibv_gid_entry entry{};
  check(rdmapmd_query_gid(device, 1, index, &entry));
  return entry.gid;
}

}  // namespace rdmapmd::test
