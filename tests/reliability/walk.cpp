// The random walk's main loop, and its steps on devices, poll groups, PDs, XRCDs, MRs, MWs and AHs.
#include "reliability/walk.h"

#include <fmt/format.h>
#include <sys/mman.h>

#include "support/file.h"
#include "support/require.h"

namespace rdmapmd::test::reference {

Walk::Walk(TwoNodes& nodes, uint64_t seed, Caller caller)
    : nodes_(nodes), rng_(seed), caller_(std::move(caller)) {
  Group* first = keep(model_.groups, node_.group, {});
  Pd* pd = keep(model_.pds, node_.pd, {});
  // The node's own objects use this poll group and PD.
  first->users = pd->users = 1;
  first->is_fixture = pd->is_fixture = true;
}

void Walk::run(unsigned steps) {
  constexpr std::array kSteps{
      &Walk::query_device,    &Walk::use_group,     &Walk::make_pd_and_xrcd, &Walk::use_mr,
      &Walk::make_mw_or_ah,   &Walk::use_cq,        &Walk::make_srq,         &Walk::use_srq,
      &Walk::make_qp,         &Walk::make_qp,       &Walk::make_xrc_target,  &Walk::modify_qp,
      &Walk::modify_qp,       &Walk::use_multicast, &Walk::use_endpoint,     &Walk::connect,
      &Walk::post_receives,   &Walk::post_receives, &Walk::post_send,        &Walk::post_send,
      &Walk::post_send,       &Walk::post_send,     &Walk::destroy_one,      &Walk::destroy_one,
      &Walk::use_comp_channel};
  for (unsigned step = 0; step < steps; ++step) {
    (this->*kSteps.at(rng_.below(kSteps.size())))();
    check_events();
  }
  while (model_.groups.size() + model_.pds.size() > 2 ||
         model_.groups.front().users + model_.pds.front().users > 2 || !model_.xrcds.empty()) {
    use_multicast();
    destroy_one();
    check_events();
  }
}

void Walk::check_call(const char* name, int expected, const std::function<int()>& call) {
  const int error = caller_(name, call);
  ++calls;
  (error == 0 ? succeeded : refused).insert(name);
  if (error != expected)
    throw std::runtime_error(fmt::format("{} gives {:?} ({}), but the model expects {:?}", name,
                                         std::string(std::strerror(error)), error != 0 ? rdmapmd_error() : "",
                                         std::string(std::strerror(expected))));
  require(error == 0 || (rte_errno == error && *rdmapmd_error() != '\0'),
          "a failed call sets rte_errno and rdmapmd_error()");
}

void Walk::until(const std::function<bool()>& done) {
  nodes_.until([&] {
    rdmapmd_wait wait{};
    for (const Group& group : model_.groups) {
      RDMAPMD_DATA(prepare_wait, group.handle, &wait);
      RDMAPMD_DATA(progress, group.handle);
    }
    return done();
  });
}

void Walk::settle() {
  until([turns = 0]() mutable { return ++turns > 12; });
}

void Walk::check_events() {
  const auto take = [this] {
    for (const Group& group : model_.groups) {
      for (rdmapmd_event event{}; RDMAPMD_DATA(poll_events, group.handle, &event, 1) == 1;)
        if (!expected_events_.extract({event.type, event.element.qp}))
          throw std::runtime_error(fmt::format("the model expects no {}", rdmapmd_event_str(event.type)));
      for (void* context = nullptr; RDMAPMD_DATA(poll_notifications, group.handle, &context, 1) == 1;) {
        Cq& cq = **static_cast<Cq**>(context);
        require(std::exchange(cq.armed, false), "only an armed CQ notifies");
        cq.must_notify = false;
      }
    }
    return expected_events_.empty() && std::ranges::none_of(model_.cqs, &Cq::must_notify);
  };
  if (!take()) until(take);
}

void Walk::query_device() {
  rdmapmd_device* device = pick_invalid() ? nullptr : node_.device;
  const auto port = pick_invalid() ? rng_.among<uint8_t>({0, 2, 255}) : uint8_t{1};
  const int expected = device == nullptr ? EINVAL : 0, expected_of_port = port != 1 ? EINVAL : expected;
  const uint32_t index = pick_invalid() ? 1000 : 0;
  rdmapmd_device_info info{.size = pick_invalid() ? 8 : sizeof info};
  ibv_port_attr attributes{};
  ibv_gid_entry entry{};
  __be16 pkey = 0;
  std::array<rdmapmd_xstat, 2> xstats{};
  RDMAPMD_CONTROL(info.size == 8 ? EINVAL : expected, query_device, device, &info);
  RDMAPMD_CONTROL(expected_of_port, query_port, device, port, &attributes);
  RDMAPMD_CONTROL(index != 0 ? EINVAL : expected_of_port, query_gid, device, port, index, &entry);
  RDMAPMD_CONTROL(index != 0 ? EINVAL : expected_of_port, query_pkey, device, port, index, &pkey);
  RDMAPMD_CONTROL(expected, xstats_get, device, xstats.data(), xstats.size());
  RDMAPMD_CONTROL(expected, xstats_reset, device);
  RDMAPMD_CONTROL(device == nullptr ? EINVAL : EBUSY, close, device);
  for (const char* name : {RDMAPMD_DATA(wc_status_str, static_cast<ibv_wc_status>(rng_.below(32))),
                           RDMAPMD_DATA(event_str, static_cast<ibv_event_type>(rng_.below(32))),
                           RDMAPMD_DATA(cm_event_str, static_cast<rdma_cm_event_type>(rng_.below(16))),
                           RDMAPMD_DATA(reject_reason_str, static_cast<int>(rng_.below(64)) - 8)})
    require(*name != '\0', "every value has a name");
}

void Walk::use_group() {
  if (model_.groups.size() < 3 && rng_.percent(20)) {
    const int expected = model_.groups.size() == node_.info.max_groups ? ENOMEM : 0;
    keep(model_.groups, RDMAPMD_CONTROL(expected, create_group, node_.device), {});
  }
  Group* group = pick(model_.groups);
  const std::string_view driver = node_.info.driver;
  const auto expected_unless = [group](bool has_it) {
    return group == nullptr ? EINVAL : has_it ? 0 : EOPNOTSUPP;
  };
  RDMAPMD_CONTROL(expected_unless(driver == "roce" || driver == "shm" || driver == "udp"), set_tap,
                  handle_of(group), nullptr, nullptr);
  RDMAPMD_CONTROL(expected_unless(driver == "roce"), set_resolver, handle_of(group), nullptr, nullptr);
  if (group == nullptr) return;
  rte_mbuf* none = nullptr;
  require(RDMAPMD_DATA(input, group->handle, &none, 0) + RDMAPMD_DATA(output, group->handle, &none, 1) == 0,
          "a device that owns its port passes no frames to the application");
  // The first poll group outlives the walk, so it is not registered as a service.
  if (group->is_fixture) return;
  const std::string name = fmt::format("walk{}", ++last_id_);
  uint32_t id = 0;
  RDMAPMD_CONTROL(group->is_service ? EEXIST : 0, register_service, group->handle, name.c_str(), nullptr,
                  nullptr, &id);
  group->is_service = true;
}

void Walk::make_pd_and_xrcd() {
  rdmapmd_device* device = pick_invalid() ? nullptr : node_.device;
  if (model_.pds.size() < 3)
    keep(model_.pds, RDMAPMD_CONTROL(device == nullptr ? EINVAL : 0, alloc_pd, device), {});
  if (model_.xrcds.size() >= 2) return;
  // Each XRCD that has a file gets a new one.
  const File file(memfd_create("domain", 0), "make a file");
  const int fd = rng_.among({-1, int{file}}), flags = pick_invalid() ? 0 : O_CREAT;
  const int expected = device == nullptr        ? EINVAL
                       : !has(IBV_DEVICE_XRC)   ? EOPNOTSUPP
                       : fd != -1 && flags == 0 ? ENOENT
                                                : 0;
  keep(model_.xrcds, RDMAPMD_CONTROL(expected, open_xrcd, device, fd, flags), {});
}

// The walk's traffic uses other MRs over the same memory, and those must keep working.
void Walk::revoke_pages(const Mr& region) {
  const bool is_software = has(IBV_DEVICE_SRQ_RESIZE);
  RDMAPMD_CONTROL(is_software ? 0 : EOPNOTSUPP, expect_faults, node_.device);
  RDMAPMD_DATA(revoke_pages, region.handle, region.handle->addr, rng_.below(8192));
  RDMAPMD_DATA(quiesce, node_.device);
  // The library is not accessing registered memory now, so this call returns instead of throwing.
  RDMAPMD_DATA(fail_access, nullptr);
}

void Walk::use_pool_mr() {
  Pd* pd = pick(model_.pds);
  rdmapmd_pool_mr* pool_mr = RDMAPMD_CONTROL(pd == nullptr ? EINVAL : 0, reg_pool, handle_of(pd), pool_);
  if (pool_mr != nullptr)
    require(RDMAPMD_DATA(mbuf_sges, pool_mr, nullptr, nullptr, 0) == 0, "no mbuf has no SGEs");
  RDMAPMD_CONTROL(pool_mr == nullptr ? EINVAL : 0, dereg_pool, pool_mr);
}

void Walk::use_mr() {
  if (rng_.percent(10)) use_pool_mr();
  Pd* pd = pick(model_.pds);
  void* start = &source_.bytes[rng_.below(4096)];
  size_t length = rng_.percent(10) ? 0 : rng_.between(1, 4096);
  unsigned access = rng_.among({0U, unsigned{IBV_ACCESS_LOCAL_WRITE}, kAllAccess});
  int expected = pd == nullptr ? EINVAL : 0;
  switch (expected == 0 && pick_invalid() ? rng_.below(4) : 4) {
    case 0: expected = EINVAL, length = SIZE_MAX; break;
    case 1: expected = EINVAL, access = IBV_ACCESS_REMOTE_WRITE; break;
    case 2: expected = EOPNOTSUPP, access = IBV_ACCESS_ON_DEMAND; break;
    case 3: expected = EFAULT, start = reinterpret_cast<void*>(4096), length = 1; break;
    default:;
  }
  if (Mr* region = pick(model_.mrs); region != nullptr && rng_.percent(50)) {
    const ibv_mr before = *region->handle;
    if (rng_.percent(30)) revoke_pages(*region);
    if (RDMAPMD_CONTROL(expected, rereg_mr, region->handle, IBV_REREG_MR_FLAGS_SUPPORTED, handle_of(pd),
                        start, length, access) == 0) {
      --region->uses.front()->users;
      ++(region->uses.front() = pd)->users;
    }
    require((region->handle->lkey == before.lkey || (mlx5_ && expected == 0)) &&
                region->handle->length == (expected == 0 ? length : before.length),
            "an MR keeps its keys except on mlx5, and only a successful call changes it");
  } else if (model_.mrs.size() < 4) {
    const uint64_t iova = reinterpret_cast<uintptr_t>(start) % 4096;
    keep(model_.mrs,
         rng_.percent(50)
             ? RDMAPMD_CONTROL(expected, reg_mr, handle_of(pd), start, length, access)
             : RDMAPMD_CONTROL(expected, reg_mr_iova, handle_of(pd), start, length, iova, access),
         {pd});
  }
}

void Walk::make_mw_or_ah() {
  Pd* pd = pick_pd();
  const auto type = static_cast<ibv_mw_type>(pick_invalid() ? 3 : rng_.between(1, 2));
  const bool has_window = has(type == IBV_MW_TYPE_1 ? IBV_DEVICE_MEM_WINDOW : IBV_DEVICE_MEM_WINDOW_TYPE_2B);
  if (model_.mws.size() < 2) {
    const int expected = pd == nullptr || type > IBV_MW_TYPE_2 ? EINVAL : has_window ? 0 : EOPNOTSUPP;
    keep(model_.mws, RDMAPMD_CONTROL(expected, alloc_mw, handle_of(pd), type), {pd});
  }
  if (model_.ahs.size() >= 3) return;
  ibv_ah_attr address = QpParams{}.attributes(remote_gid_, 0).ah_attr;
  if (pick_invalid()) address.port_num = 0;
  const int expected = pd == nullptr || address.port_num == 0 ? EINVAL : iwarp_ ? EOPNOTSUPP : 0;
  if (Ah* made = keep(model_.ahs, RDMAPMD_CONTROL(expected, create_ah, handle_of(pd), &address), {pd}))
    made->pd = pd;
}

#define RDMAPMD_DESTROY(all, name) destroy(model_.all, pick(model_.all), "rdmapmd_" #name, rdmapmd_##name)

void Walk::destroy_one() {
  switch (rng_.below(12)) {
    case 0: return RDMAPMD_DESTROY(groups, destroy_group);
    case 1: return RDMAPMD_DESTROY(pds, dealloc_pd);
    case 2: return RDMAPMD_DESTROY(xrcds, close_xrcd);
    case 3: return RDMAPMD_DESTROY(mrs, dereg_mr);
    case 4: return RDMAPMD_DESTROY(mws, dealloc_mw);
    case 5: return RDMAPMD_DESTROY(ahs, destroy_ah);
    case 6: return RDMAPMD_DESTROY(cqs, destroy_cq);
    case 7: return RDMAPMD_DESTROY(srqs, destroy_srq);
    case 8: return RDMAPMD_DESTROY(endpoints, cm_destroy);
    default: return destroy_qp(pick(model_.qps));
  }
}

}  // namespace rdmapmd::test::reference
