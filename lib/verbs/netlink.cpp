// The attributes are those of fill_dev_info and fill_port_info in Linux's drivers/infiniband/core/nldev.c.
#include "verbs/netlink.h"

#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>
#include <sys/socket.h>

#include <optional>

#include "support/file.h"
#include "verbs/description.h"
#include "verbs/environment.h"

namespace rdmapmd::verbs {
namespace {

template <class Value>
std::string bytes_of(const Value& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// Reads the start of `bytes`. What is missing reads as zeros.
template <class Value>
Value read_as(std::string_view bytes) {
  Value value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

// Messages and attributes are both padded to four bytes.
size_t padded(size_t size) { return (size + 3) & ~size_t{3}; }

std::string nla_bytes(uint16_t type, const std::string& value) {
  std::string bytes = bytes_of(nlattr{static_cast<uint16_t>(sizeof(nlattr) + value.size()), type}) + value;
  bytes.resize(padded(bytes.size()));
  return bytes;
}

template <class Number>
std::string nla(uint16_t type, std::type_identity_t<Number> value) {
  return nla_bytes(type, bytes_of(value));
}

std::string nla_string(uint16_t type, const char* text) { return nla_bytes(type, std::string(text) + '\0'); }

std::optional<uint32_t> find_u32(std::string_view attributes, uint16_t type) {
  for (nlattr next{}; (next = read_as<nlattr>(attributes)).nla_len >= sizeof next;) {
    if (next.nla_len > attributes.size()) break;
    if (next.nla_type == type) return read_as<uint32_t>(attributes.substr(sizeof next));
    attributes.remove_prefix(std::min(padded(next.nla_len), attributes.size()));
  }
  return {};
}

const char* protocol_of(const Description& device) {
  if (device.transport == IBV_TRANSPORT_IWARP) return "iw";
  return device.port.link_layer == IBV_LINK_LAYER_ETHERNET ? "roce" : "ib";
}

std::string device_info(const Description& device) {
  return nla<uint64_t>(RDMA_NLDEV_ATTR_CAP_FLAGS, device.attr.device_cap_flags) +
         nla_string(RDMA_NLDEV_ATTR_FW_VERSION, device.attr.fw_ver) +
         nla<uint64_t>(RDMA_NLDEV_ATTR_NODE_GUID, be64toh(device.attr.node_guid)) +
         nla<uint64_t>(RDMA_NLDEV_ATTR_SYS_IMAGE_GUID, be64toh(device.attr.sys_image_guid)) +
         nla<uint8_t>(RDMA_NLDEV_ATTR_DEV_NODE_TYPE, static_cast<uint8_t>(device.node_type())) +
         nla_string(RDMA_NLDEV_ATTR_DEV_PROTOCOL, protocol_of(device));
}

std::string port_info(const Description& device) {
  const ibv_port_attr& port = device.port;
  std::string info = nla<uint8_t>(RDMA_NLDEV_ATTR_PORT_STATE, static_cast<uint8_t>(port.state)) +
                     nla<uint8_t>(RDMA_NLDEV_ATTR_PORT_PHYS_STATE, port.phys_state);
  if (port.link_layer != IBV_LINK_LAYER_ETHERNET)
    info += nla<uint64_t>(RDMA_NLDEV_ATTR_CAP_FLAGS, port.port_cap_flags) +
            nla<uint64_t>(RDMA_NLDEV_ATTR_SUBNET_PREFIX, be64toh(device.gids[0].gid.global.subnet_prefix)) +
            nla<uint32_t>(RDMA_NLDEV_ATTR_LID, port.lid) +
            nla<uint32_t>(RDMA_NLDEV_ATTR_SM_LID, port.sm_lid) + nla<uint8_t>(RDMA_NLDEV_ATTR_LMC, port.lmc);
  if (device.interface() != 0)
    info += nla<uint32_t>(RDMA_NLDEV_ATTR_NDEV_INDEX, device.interface()) +
            nla_string(RDMA_NLDEV_ATTR_NDEV_NAME, device.interface_name().c_str());
  return info;
}

// Returns the attributes of the reply.
Result<std::string> serve_request(uint16_t type, bool dump, std::string_view attributes) {
  const bool of_port = type == RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_PORT_GET);
  if (!of_port && type != RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET))
    return fail(EOPNOTSUPP, "only devices and ports can be read");
  if ((of_port || !dump) && find_u32(attributes, RDMA_NLDEV_ATTR_DEV_INDEX) != uint32_t{kDeviceIndex})
    return fail(EINVAL, "there is no such device");
  if (of_port && !dump && find_u32(attributes, RDMA_NLDEV_ATTR_PORT_INDEX) != 1U)
    return fail(EINVAL, "there is no such port");
  // For a device, the port index is the number of its ports.
  return describe_device(of_port ? Wanted::link_state : Wanted::identity)
      .map([of_port](const Description& device) {
        return nla<uint32_t>(RDMA_NLDEV_ATTR_DEV_INDEX, kDeviceIndex) +
               nla_string(RDMA_NLDEV_ATTR_DEV_NAME, kDeviceName) +
               nla<uint32_t>(RDMA_NLDEV_ATTR_PORT_INDEX, 1) +
               (of_port ? port_info(device) : device_info(device));
      });
}

// The socket sends the replies to itself.
void answer_request(int fd, const nlmsghdr& request, std::string_view attributes) {
  sockaddr_nl own{};
  socklen_t size = sizeof own;
  checked(getsockname(fd, reinterpret_cast<sockaddr*>(&own), &size), "read the socket's address");
  own.nl_groups = 0;
  const auto reply = [&](uint16_t type, uint16_t flags, const std::string& payload) {
    const auto length = static_cast<uint32_t>(sizeof request + payload.size());
    const std::string message =
        bytes_of(nlmsghdr{length, type, flags, request.nlmsg_seq, own.nl_pid}) + payload;
    checked(sendto(fd, message.data(), length, MSG_DONTWAIT, reinterpret_cast<sockaddr*>(&own), size),
            "reply");
  };
  const bool dump = (request.nlmsg_flags & NLM_F_DUMP) != 0;
  const auto info = serve_request(request.nlmsg_type, dump, attributes);
  if (info) reply(request.nlmsg_type, dump ? NLM_F_MULTI : 0, *info);
  if (info && dump)
    reply(NLMSG_DONE, NLM_F_MULTI, bytes_of(0));
  else if (!info || (request.nlmsg_flags & NLM_F_ACK) != 0)
    reply(NLMSG_ERROR, NLM_F_CAPPED, bytes_of(nlmsgerr{info ? 0 : -info.error().code, request}));
}

// Our sockets are recognised by their F_SETSIG signal, as in support/own_fd.h. The signal is a different one,
// since the program owns this descriptor. The C library reserves both signals.
constexpr int kNetlinkSignal = kOwnFdSignal - 1;

}  // namespace

int open_rdma_netlink(int type) {
  const int fd = socket(AF_NETLINK, type, NETLINK_USERSOCK);
  if (fd >= 0) fcntl(fd, F_SETSIG, kNetlinkSignal);
  return fd;
}

ssize_t answer_rdma_netlink(int fd, std::span<const iovec> parts) {
  if (fcntl(fd, F_GETSIG) != kNetlinkSignal) return -1;
  const NoCancellation no_cancel;
  std::string sent;
  errno = try_quietly([&] {
    for (const iovec& part : parts) sent.append(static_cast<const char*>(part.iov_base), part.iov_len);
    for (std::string_view left = sent;;) {
      const auto request = read_as<nlmsghdr>(left);
      if (request.nlmsg_len < sizeof request || request.nlmsg_len > left.size()) break;
      answer_request(fd, request, left.substr(sizeof request, request.nlmsg_len - sizeof request));
      left.remove_prefix(std::min(padded(request.nlmsg_len), left.size()));
    }
  });
  return errno == 0 ? std::ssize(sent) : -1;
}

}  // namespace rdmapmd::verbs
