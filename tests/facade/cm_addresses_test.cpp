// Which ids of librdmacm can share a port, and which of them gets a request.
#include <ifaddrs.h>

#include "facade/cm.h"

namespace rdmapmd::test {
namespace {

class CmAddresses : public CmIds {
 protected:
  rdma_cm_id* make_id_with(int option) {
    rdma_cm_id* id = make_id(servers);
    EXPECT_EQ(set_option(id, option, 1), 0);
    return id;
  }

  // All take the port that the first is given.
  int bind(rdma_cm_id* id, const std::string& ip) {
    const int error = failure(rdma_bind_addr(id, SocketAddress(ip, port).get()));
    if (error == 0) port = rdma_get_src_port(id);
    return error;
  }

  rdma_cm_id* listener_that_hears(const SocketAddress& address) {
    rdma_cm_id* client = make_id(clients);
    resolve(client, address);
    done(rdma_connect(with_qp(client), nullptr));
    const rdma_cm_event request = await(servers, RDMA_CM_EVENT_CONNECT_REQUEST);
    keep(request.id);
    return request.listen_id;
  }

  // One of the host's, with its scope, or nothing.
  static std::string host_ipv6(bool link_local) {
    ifaddrs* all = nullptr;
    done(getifaddrs(&all));
    std::array<char, NI_MAXHOST> text{};
    for (const ifaddrs* each = all; each != nullptr && text[0] == '\0'; each = each->ifa_next) {
      if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != AF_INET6) continue;
      const in6_addr& ip = reinterpret_cast<const sockaddr_in6*>(each->ifa_addr)->sin6_addr;
      if (!IN6_IS_ADDR_LOOPBACK(&ip) && IN6_IS_ADDR_LINKLOCAL(&ip) == link_local && is_ready(*each->ifa_addr))
        getnameinfo(each->ifa_addr, sizeof(sockaddr_in6), text.data(), text.size(), nullptr, 0,
                    NI_NUMERICHOST);
    }
    freeifaddrs(all);
    return text.data();
  }

  // An address is not, while the host looks for duplicates of it.
  static bool is_ready(const sockaddr& address) {
    const int probe = socket(AF_INET6, SOCK_DGRAM, 0);
    const bool bound = ::bind(probe, &address, sizeof(sockaddr_in6)) == 0;
    close(probe);
    return bound;
  }

  __be16 port = 0;
};

// Valkey and tgt start so.
TEST_F(CmAddresses, EachVersionOfIpHasItsListenerWithAfonly) {
  const std::string ipv6 = host_ipv6(false);
  if (ipv6.empty()) GTEST_SKIP() << "the host has no IPv6 address";
  rdma_cm_id* four = make_id_with(RDMA_OPTION_ID_AFONLY);
  ASSERT_EQ(bind(four, "0.0.0.0"), 0);
  done(rdma_listen(four, 511));
  EXPECT_EQ(bind(make_id(servers), "::"), EADDRNOTAVAIL);
  rdma_cm_id* six = make_id_with(RDMA_OPTION_ID_AFONLY);
  ASSERT_EQ(bind(six, "::"), 0);
  done(rdma_listen(six, 511));
  EXPECT_EQ(set_option(six, RDMA_OPTION_ID_AFONLY, 0), EINVAL);
  EXPECT_EQ(listener_that_hears(SocketAddress(own_ip(), port)), four);
  EXPECT_EQ(listener_that_hears(SocketAddress(ipv6, port)), six);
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
  EXPECT_EQ(bind(make_id(servers), "0.0.0.0"), EADDRNOTAVAIL);
  EXPECT_EQ(failure(rdma_listen(first, 0)), EADDRNOTAVAIL);
  destroy(second);
  done(rdma_listen(first, 0));
  EXPECT_EQ(bind(make_id_with(RDMA_OPTION_ID_REUSEADDR), "0.0.0.0"), EADDRNOTAVAIL);
}

// On shared memory, 127.0.0.1 is the device's own address.
TEST_F(CmAddresses, OnlyAnAddressOfTheDeviceGivesAnIdItsContext) {
  for (const std::string& ip : {own_ip(), std::string("127.0.0.1"), std::string("0.0.0.0")}) {
    rdma_cm_id* id = make_id(servers);
    done(rdma_bind_addr(id, SocketAddress(ip).get()));
    EXPECT_EQ(id->verbs != nullptr, ip == own_ip()) << ip;
  }
}

TEST_F(CmAddresses, ALinkLocalAddressIsTakenWithItsScope) {
  const std::string scoped = host_ipv6(true);
  if (scoped.empty()) GTEST_SKIP() << "the host has no link-local address";
  rdma_cm_id* listener = make_id(servers);
  EXPECT_EQ(bind(listener, scoped.substr(0, scoped.find('%'))), EINVAL);
  ASSERT_EQ(bind(listener, scoped), 0);
  EXPECT_NE(listener->route.addr.src_sin6.sin6_scope_id, 0U);
  done(rdma_listen(listener, 0));
  EXPECT_EQ(listener_that_hears(SocketAddress(scoped, port)), listener);
}

}  // namespace
}  // namespace rdmapmd::test
