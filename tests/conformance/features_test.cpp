// The feature table in doc/features.md must match what each driver reports.
#include <map>

#include "conformance/conformance.h"
#include "support/manual.h"

namespace rdmapmd::test {
namespace {

using Column = std::map<std::string, bool>;

Column documented_for(const std::string& subject) {
  Column features;
  for (const auto& [name, cell] : column_of("features.md", subject)) features[name] = cell == "Y";
  return features;
}

class Features : public Conformance {};
RDMAPMD_FOR_EVERY_DRIVER(Features);

TEST_P(Features, AreThoseOfTheManual) {
  const auto makes = [this](ibv_qp_type type) {
    rdmapmd_qp_init init = a.qp_init(nullptr, type);
    return a.try_make(init) != nullptr;
  };
  uint32_t entries = 4096;
  ibv_port_attr port{};
  ibv_gid_entry gid{};
  rdmapmd_wait wait{};
  check(rdmapmd_query_port(a.device, 1, &port));
  check(rdmapmd_query_gid(a.device, 1, 0, &gid));
  rdmapmd_prepare_wait(a.group, &wait);
  const Column advertised{{"RC", makes(IBV_QPT_RC)},
                          {"UC", makes(IBV_QPT_UC)},
                          {"UD", makes(IBV_QPT_UD)},
                          {"XRC", has(IBV_DEVICE_XRC) && makes(IBV_QPT_XRC_SEND)},
                          {"Multicast", a.limits().max_mcast_grp > 0},
                          {"SRQ", a.limits().max_srq > 0},
                          {"SRQ resize", has(IBV_DEVICE_SRQ_RESIZE)},
                          {"CQ resize", rdmapmd_resize_cq(a.cq, &entries) == 0},
                          {"SQD state", has_sqd()},
                          {"RNR retry", has(IBV_DEVICE_RC_RNR_NAK_GEN)},
                          {"Sends with immediate data", a.supports_send_op(IBV_QP_EX_WITH_SEND_WITH_IMM)},
                          {"Inline data", a.info.max_inline_data > 0},
                          {"Atomics", a.limits().atomic_cap != IBV_ATOMIC_NONE},
                          {"Atomic write", (a.info.send_ops & IBV_QP_EX_WITH_ATOMIC_WRITE) != 0},
                          {"FLUSH", a.supports_send_op(RDMAPMD_QP_EX_WITH_FLUSH)},
                          {"Windows of type 1", has(IBV_DEVICE_MEM_WINDOW)},
                          {"Windows of type 2", has(IBV_DEVICE_MEM_WINDOW_TYPE_2B)},
                          {"Connection manager", (port.port_cap_flags & IBV_PORT_CM_SUP) != 0},
                          {"RoCE v2", gid.gid_type == IBV_GID_TYPE_ROCE_V2},
                          {"InfiniBand", a.is_infiniband()},
                          {"iWARP", a.is_iwarp()},
                          {"Frame capture", rdmapmd_set_tap(a.group, nullptr, nullptr) == 0},
                          {"Sleep on a descriptor", wait.fd >= 0}};
  const std::string name = GetParam().name;
  const bool is_on_nic = name.starts_with("roce_");
  Column documented = documented_for(name == "shm_rings" ? "shm"
                                     : name == "udp6"    ? "udp"
                                     : name == "mlx5_vf" ? "mlx5"
                                     : is_on_nic         ? "roce"
                                                         : name);
  if (is_on_nic)
    documented["Sleep on a descriptor"] = wait.fd >= 0;  // which depends on the port's interrupts
  EXPECT_EQ(documented, advertised);
}

// SPDK sends with invalidate only if the device has this flag.
TEST_P(Features, MemoryManagementExtensionsAreAdvertisedWithSendWithInvalidate) {
  EXPECT_EQ(has(IBV_DEVICE_MEM_MGT_EXTENSIONS), a.supports_send_op(IBV_QP_EX_WITH_SEND_WITH_INV));
}

}  // namespace

}  // namespace rdmapmd::test
