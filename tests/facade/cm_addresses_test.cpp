// Which ids of librdmacm can share a port, and which listener gets a connection request.
#include <ifaddrs.h>

#include "facade/cm.h"

namespace rdmapmd::test {
namespace {

class CmAddresses : public CmIds {
 protected:
  rdma_cm_id* make_id_with(int option) {
    rdma_cm_id* id = make_id(server_channel);
    EXPECT_EQ(set_option(id, option, 1), 0);
    return id;
  }

  // Binds every id to the port that the first one was given. Returns 0 or an errno.
  int bind(rdma_cm_id* id, const std::string& ip) {
    const int error = errno_if_failed(rdma_bind_addr(id, SocketAddress(ip, port).get()));
    if (error == 0) port = rdma_get_src_port(id);
    return error;
  }

  rdma_cm_id* listener_reached_at(const SocketAddress& address) {
    rdma_cm_id* client = make_id(client_channel);
    resolve(client, address);
    check_ok(rdma_connect(with_qp(client), nullptr));
    const rdma_cm_event request = expect_event(server_channel, RDMA_CM_EVENT_CONNECT_REQUEST);
    keep(request.id);
    return request.listen_id;
  }

  // Returns one of the host's IPv6 addresses with its scope, or an empty string.
  static std::string host_ipv6(bool link_local) {
    ifaddrs* all = nullptr;
    check_ok(getifaddrs(&all));
    std::array<char, NI_MAXHOST> text{};
    for (const ifaddrs* each = all; each != nullptr && text[0] == '\0'; each = each->ifa_next) {
      if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != AF_INET6) continue;
      const in6_addr& ip = reinterpret_cast<const sockaddr_in6*>(each->ifa_addr)->sin6_addr;
      if (!IN6_IS_ADDR_LOOPBACK(&ip) && IN6_IS_ADDR_LINKLOCAL(&ip) == link_local &&
          is_bindable(*each->ifa_addr))
        getnameinfo(each->ifa_addr, sizeof(sockaddr_in6), text.data(), text.size(), nullptr, 0,
                    NI_NUMERICHOST);
    }
    freeifaddrs(all);
    return text.data();
  }

  // An address cannot be bound while duplicate address detection is running.
  static bool is_bindable(const sockaddr& address) {
    const int probe = socket(AF_INET6, SOCK_DGRAM, 0);
    const bool bound = ::bind(probe, &address, sizeof(sockaddr_in6)) == 0;
    close(probe);
    return bound;
  }

  __be16 port = 0;
};

// Valkey and tgt set up their listeners this way.
TEST_F(CmAddresses, AfonlyGivesIpv4AndIpv6SeparateListeners) {
  const std::string ipv6 = host_ipv6(false);
  if (ipv6.empty()) GTEST_SKIP() << "the host has no IPv6 address";
  rdma_cm_id* ipv4_listener = make_id_with(RDMA_OPTION_ID_AFONLY);
  ASSERT_EQ(bind(ipv4_listener, "0.0.0.0"), 0);
  check_ok(rdma_listen(ipv4_listener, 511));
  EXPECT_EQ(bind(make_id(server_channel), "::"), EADDRNOTAVAIL);
  rdma_cm_id* ipv6_listener = make_id_with(RDMA_OPTION_ID_AFONLY);
  ASSERT_EQ(bind(ipv6_listener, "::"), 0);
  check_ok(rdma_listen(ipv6_listener, 511));
  EXPECT_EQ(set_option(ipv6_listener, RDMA_OPTION_ID_AFONLY, 0), EINVAL);
  EXPECT_EQ(listener_reached_at(SocketAddress(own_ip(), port)), ipv4_listener);
  EXPECT_EQ(listener_reached_at(SocketAddress(ipv6, port)), ipv6_listener);
}

TEST_F(CmAddresses, BothLoopbackAddressesShareAPortWithAfonly) {
  EXPECT_EQ(bind(make_id_with(RDMA_OPTION_ID_AFONLY), "127.0.0.1"), 0);
  EXPECT_EQ(bind(make_id_with(RDMA_OPTION_ID_AFONLY), "::1"), 0);
}

TEST_F(CmAddresses, ReuseaddrSharesAnAddressUntilOneListens) {
  rdma_cm_id* first = make_id_with(RDMA_OPTION_ID_REUSEADDR);
  rdma_cm_id* second = make_id_with(RDMA_OPTION_ID_REUSEADDR);
  ASSERT_EQ(bind(first, "0.0.0.0"), 0);
  ASSERT_EQ(bind(second, "0.0.0.0"), 0);
  EXPECT_EQ(bind(make_id(server_channel), "0.0.0.0"), EADDRNOTAVAIL);
  EXPECT_EQ(errno_if_failed(rdma_listen(first, 0)), EADDRNOTAVAIL);
  destroy(second);
  check_ok(rdma_listen(first, 0));
  EXPECT_EQ(bind(make_id_with(RDMA_OPTION_ID_REUSEADDR), "0.0.0.0"), EADDRNOTAVAIL);
}

// On shared memory, 127.0.0.1 is the device's own address.
TEST_F(CmAddresses, OnlyAnAddressOfTheDeviceGivesAnIdItsContext) {
  for (const std::string& ip : {own_ip(), std::string("127.0.0.1"), std::string("0.0.0.0")}) {
    rdma_cm_id* id = make_id(server_channel);
    check_ok(rdma_bind_addr(id, SocketAddress(ip).get()));
    EXPECT_EQ(id->verbs != nullptr, ip == own_ip()) << ip;
  }
}

TEST_F(CmAddresses, ALinkLocalAddressNeedsAndKeepsItsScopeId) {
  const std::string scoped = host_ipv6(true);
  if (scoped.empty()) GTEST_SKIP() << "the host has no link-local address";
  rdma_cm_id* listener = make_id(server_channel);
  EXPECT_EQ(bind(listener, scoped.substr(0, scoped.find('%'))), EINVAL);
  ASSERT_EQ(bind(listener, scoped), 0);
  EXPECT_NE(listener->route.addr.src_sin6.sin6_scope_id, 0U);
  check_ok(rdma_listen(listener, 0));
  EXPECT_EQ(listener_reached_at(SocketAddress(scoped, port)), listener);
}

}  // namespace
}  // namespace rdmapmd::test
