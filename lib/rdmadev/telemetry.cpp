#include "rdmadev/telemetry.h"

#include <arpa/inet.h>
#include <rte_telemetry.h>
#include <rte_version.h>

#include <future>
#include <map>
#include <variant>

#include "rdmadev/devargs.h"
#include "rdmadev/diagnostics.h"
#include "rdmadev/endpoint.h"

namespace rdmapmd::telemetry {
namespace {

// DPDK 23.03 renamed these, and 25.11 has removed the old functions.
#if RTE_VERSION >= RTE_VERSION_NUM(23, 3, 0, 0)
constexpr auto add_dict_uint = rte_tel_data_add_dict_uint;
constexpr auto add_array_uint = rte_tel_data_add_array_uint;
constexpr auto kUintArray = RTE_TEL_UINT_VAL;
#else
constexpr auto add_dict_uint = rte_tel_data_add_dict_u64;
constexpr auto add_array_uint = rte_tel_data_add_array_u64;
constexpr auto kUintArray = RTE_TEL_U64_VAL;
#endif

using Value = std::variant<uint64_t, std::string>;
using Fields = std::vector<std::pair<const char*, Value>>;

struct DeviceEntry {
  Device* device;
  std::string devargs;
};

// The open devices, by the number that telemetry gives each.
struct Registry {
  std::mutex mutex;
  std::map<uint32_t, DeviceEntry> devices;
};

// The registry is never destroyed, because telemetry's thread may outlive main().
Registry& registry() {
  static auto* const only = new Registry;
  return *only;
}

void write(const Fields& fields, rte_tel_data* data) {
  rte_tel_data_start_dict(data);
  for (const auto& [name, value] : fields) {
    if (const auto* text = std::get_if<std::string>(&value))
      rte_tel_data_add_dict_string(data, name, text->c_str());
    else
      add_dict_uint(data, name, std::get<uint64_t>(value));
  }
}

std::string text_of(const ibv_gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return inet_ntop(AF_INET6, &gid, text.data(), text.size());
}

// A command's parameters: a device's number, and optionally a comma and a QP number or an SRQ id.
struct Query {
  uint32_t device;
  std::optional<uint32_t> item;

  static Query parse(const char* parameters) {
    const std::string_view text(parameters != nullptr ? parameters : "");
    const size_t comma = text.find(',');
    const auto device = parse_number(text.substr(0, comma));
    const auto item = comma != text.npos ? parse_number(text.substr(comma + 1)) : std::nullopt;
    if (!device || (comma != text.npos && !item)) throw Failure(EINVAL, "the parameters are not numbers");
    return {*device, item};
  }

  // Calls `from` with the device locked.
  template <class Read>
  auto read(Read from) const {
    const std::scoped_lock listed(registry().mutex);
    const DeviceEntry& entry = registry().devices.at(device);
    const std::scoped_lock lock(entry.device->mutex);
    return from(*entry.device, entry.devargs);
  }
};

void list(const char* /*parameters*/, rte_tel_data* data) {
  const std::scoped_lock lock(registry().mutex);
  rte_tel_data_start_array(data, RTE_TEL_INT_VAL);
  for (const auto& [id, entry] : registry().devices) rte_tel_data_add_array_int(data, static_cast<int>(id));
}

Fields describe(Device& device, const std::string& devargs) {
  const ibv_port_attr port = value_of(device.query_port(1));
  const auto gid = device.query_gid(1, 0);
  return {{"devargs", devargs},
          {"driver", device.info.driver},
          {"transport", device.info.transport == IBV_TRANSPORT_IWARP ? "iwarp" : "ib"},
          {"port_state", port.state == IBV_PORT_ACTIVE ? "active" : "down"},
          {"path_mtu", 128U << port.active_mtu},
          {"gid", gid ? text_of(gid->gid) : ""},
          {"max_groups", device.info.max_groups},
          {"groups", device.groups.count()},
          {"pds", device.pds.count()},
          {"regions", device.regions.count()},
          {"cqs", device.cqs.count()},
          {"srqs", device.srqs.count()},
          {"qps", device.qps.count()}};
}

void info(const char* parameters, rte_tel_data* data) {
  write(Query::parse(parameters).read(describe), data);
}

void xstats(const char* parameters, rte_tel_data* data) {
  Query::parse(parameters).read([data](Device& device, const std::string& /*devargs*/) {
    Fields fields;
    for (const auto [name, value] : device.xstats_since_reset()) fields.emplace_back(name, value);
    write(fields, data);
  });
}

uint32_t id_of(const Qp& qp) { return qp.number; }
uint32_t id_of(const Srq& srq) { return srq.serial; }
uint32_t id_of(const Cm& cm) { return cm.serial; }

Fields describe_item(Qp& qp) {
  constexpr std::array kStates{"reset", "init", "rtr", "rts", "sqd", "sqe", "error", "unknown"};
  ibv_qp_attr now = qp.attributes;
  if (!qp.refresh(now)) now.qp_state = IBV_QPS_UNKNOWN;
  const char* type = qp.type == IBV_QPT_RC         ? "rc"
                     : qp.type == IBV_QPT_UC       ? "uc"
                     : qp.type == IBV_QPT_UD       ? "ud"
                     : qp.type == IBV_QPT_XRC_SEND ? "xrc_send"
                                                   : "xrc_recv";
  Fields fields{{"number", qp.number},
                {"type", type},
                {"state", kStates.at(now.qp_state)},
                {"has_srq", uint64_t{qp.has_srq}},
                {"peer_gid", text_of(now.ah_attr.grh.dgid)},
                {"peer_qp", now.dest_qp_num},
                {"send_psn", now.sq_psn},
                {"receive_psn", now.rq_psn},
                {"max_send_wr", now.cap.max_send_wr},
                {"max_recv_wr", now.cap.max_recv_wr}};
  if (const auto rate = qp.paced_rate()) fields.emplace_back("paced_mbps", *rate);
  // A telemetry string has 127 bytes at most, so the error text is split into two fields.
  if (const size_t colon = qp.error_text ? qp.error_text->find(": ") : std::string::npos;
      colon != std::string::npos) {
    fields.emplace_back("failed_at", qp.error_text->substr(0, colon));
    fields.emplace_back("error", qp.error_text->substr(colon + 2));
  }
  return fields;
}

Fields describe_item(Cm& cm) {
  const rdma_addr addresses = cm.addresses();
  Fields fields{{"id", cm.serial},
                {"state", std::string(cm.state_text())},
                {"local", address_text(addresses.src_addr)},
                {"peer", address_text(addresses.dst_addr)}};
  if (cm.qp != nullptr) fields.emplace_back("qp", cm.qp->number);
  return fields;
}

Fields describe_item(Srq& srq) {
  const ibv_srq_attr now = srq.query().value_or(ibv_srq_attr{});
  Fields fields{{"id", srq.serial},         {"type", srq.type == IBV_SRQT_XRC ? "xrc" : "basic"},
                {"qps", srq.users.count()}, {"max_wr", now.max_wr},
                {"max_sge", now.max_sge},   {"limit", now.srq_limit}};
  if (srq.type == IBV_SRQT_XRC) fields.emplace_back("number", srq.number());
  if (const auto posted = srq.posted()) fields.emplace_back("posted", *posted);
  return fields;
}

// One poll group's reply: a list of its items, or the fields of the one that was asked for.
struct Reply {
  uint64_t total = 0;
  std::vector<Value> list;
  Fields details;
};
using Describe = Reply (*)(Group& group, std::optional<uint32_t> wanted);

template <auto kItems>
Reply describe_items(Group& group, std::optional<uint32_t> wanted) {
  Reply reply;
  (group.*kItems).for_each([&](auto& entry) {
    if (!wanted && ++reply.total <= RTE_TEL_MAX_ARRAY_ENTRIES) reply.list.emplace_back(id_of(entry.member));
    if (wanted == id_of(entry.member))
      std::ignore = attempt([&] { reply.details = describe_item(entry.member); });
  });
  return reply;
}

Reply describe_neighbours(Group& group, std::optional<uint32_t> /*wanted*/) {
  const std::vector<std::string> all = group.neighbours();
  return {all.size(), {all.begin(), all.end()}};
}

// Only a group's own thread may read its objects, so the query goes through its mailbox and is answered at
// its next poll.
std::future<Reply> post_query(Mailbox& mailbox, Describe describe_group, std::optional<uint32_t> wanted) {
  constexpr size_t kMaxUnanswered = 1024;
  const auto promise = std::make_shared<std::promise<Reply>>();
  if (mailbox.waiting() >= kMaxUnanswered) return promise->get_future();
  auto future = promise->get_future();
  mailbox.post([=](Group& group) { promise->set_value(describe_group(group, wanted)); });
  return future;
}

// Returns nothing if the group is not polled in time, or has been destroyed.
std::optional<Reply> await(std::future<Reply>& future, std::chrono::steady_clock::time_point deadline) try {
  if (future.wait_until(deadline) != std::future_status::ready) return std::nullopt;
  return future.get();
} catch (const std::future_error&) {
  return std::nullopt;
}

// The list is cut to what fits in telemetry's reply, which has 16 KiB.
void add_list(std::span<const Value> list, rte_tel_data* data) {
  constexpr size_t kMaxStrings = 128;
  const bool has_text = !list.empty() && std::holds_alternative<std::string>(list.front());
  rte_tel_data* array = rte_tel_data_alloc();
  if (array == nullptr) throw std::bad_alloc();
  rte_tel_data_start_array(array, has_text ? RTE_TEL_STRING_VAL : kUintArray);
  for (const Value& value : has_text ? list.first(std::min(list.size(), kMaxStrings)) : list)
    has_text ? rte_tel_data_add_array_string(array, std::get<std::string>(value).c_str())
             : add_array_uint(array, std::get<uint64_t>(value));
  rte_tel_data_add_dict_container(data, "list", array, 0);
}

// If the device counts the items (`kCount`), the total includes those of poll groups that did not answer in
// time.
template <Describe kDescribe, UseCount Device::* kCount = nullptr>
void items(const char* parameters, rte_tel_data* data) {
  const Query query = Query::parse(parameters);
  std::vector<std::future<Reply>> futures;
  uint64_t total = 0;
  query.read([&](Device& device, const std::string& /*devargs*/) {
    for (const auto& mailbox : device.mailboxes)
      futures.push_back(post_query(*mailbox, kDescribe, query.item));
    if constexpr (kCount != nullptr) total = (device.*kCount).count();
  });

  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  std::vector<Value> list;
  uint64_t silent = 0;
  for (uint32_t group = 0; group < futures.size(); ++group) {
    auto reply = await(futures[group], deadline);
    if (!reply) {
      ++silent;
      continue;
    }
    if (!reply->details.empty()) {
      reply->details.emplace_back("group", group);
      return write(reply->details, data);
    }
    list.insert(list.end(), reply->list.begin(), reply->list.end());
    if constexpr (kCount == nullptr) total += reply->total;
  }
  if (query.item) throw Failure(ENOENT, "no group has it");
  write({{"total", total}, {"silent_groups", silent}}, data);
  add_list(list, data);
}

template <void (*kCommand)(const char*, rte_tel_data*)>
int run(const char* /*command*/, const char* parameters, rte_tel_data* data) try {
  kCommand(parameters, data);
  return 0;
} catch (const std::exception&) {
  return -EINVAL;  // telemetry answers every failure with null
}

void register_commands() {
  rte_telemetry_register_cmd("/rdma/list", run<list>, "Lists the open RDMA devices. Takes no parameters");
  rte_telemetry_register_cmd("/rdma/info", run<info>, "Describes an RDMA device. Parameters: device");
  rte_telemetry_register_cmd("/rdma/xstats", run<xstats>,
                             "Gives an RDMA device's counters. Parameters: device");
  rte_telemetry_register_cmd("/rdma/qp", run<items<describe_items<&Group::all_qps>, &Device::qps>>,
                             "Lists QPs, or describes one. Parameters: device[,number]");
  rte_telemetry_register_cmd("/rdma/srq", run<items<describe_items<&Group::all_srqs>, &Device::srqs>>,
                             "Lists SRQs, or describes one. Parameters: device[,id]");
  rte_telemetry_register_cmd("/rdma/cm", run<items<describe_items<&Group::all_endpoints>>>,
                             "Lists CM endpoints, or describes one. Parameters: device[,id]");
  rte_telemetry_register_cmd("/rdma/neighbours", run<items<describe_neighbours>>,
                             "Lists next hops and their MAC addresses. Parameters: device");
}

}  // namespace

// Like an ethdev port, a device gets the lowest free number.
void add(Device& device, std::string_view devargs) {
  static std::once_flag registered;
  std::call_once(registered, register_commands);
  const std::scoped_lock lock(registry().mutex);
  for (uint32_t id = 0;
       !registry().devices.try_emplace(id, DeviceEntry{&device, std::string(devargs)}).second;)
    ++id;
}

void remove(const Device& device) {
  const std::scoped_lock lock(registry().mutex);
  std::erase_if(registry().devices, [&device](const auto& entry) { return entry.second.device == &device; });
}

}  // namespace rdmapmd::telemetry
