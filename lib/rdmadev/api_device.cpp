// The C API for devices, PDs and XRC domains.
#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/stat.h>

#include <cstring>
#include <ranges>

#include "rdmadev/boundary.h"
#include "rdmadev/devargs.h"
#include "rdmadev/telemetry.h"

using namespace rdmapmd;

namespace {

Made<Device> open_device(const char* text) {
  RDMAPMD_TRY(require("devargs", text));
  auto devargs = Devargs::parse(text);
  RDMAPMD_TRY(devargs);
  const bool on_pci = devargs->name().find(':') != std::string::npos;
  const auto driver = std::ranges::find(drivers(), on_pci ? kAnyPciAddress : devargs->name(), &Driver::name);
  if (driver == drivers().end())
    return fail(ENODEV, "there is no driver {:?}: devargs begin with one of: {}", devargs->name(),
                fmt::join(drivers() | std::views::transform(&Driver::name), ", "));
  auto device = driver->open(*devargs);
  if (device) telemetry::add(**device, text);
  return device;
}

// Runs `call` on the device, with its mutex held.
template <class Call>
int with_device(rdmapmd_device* handle, const void* output, Call call,
                const char* name = __builtin_FUNCTION()) {
  return status_of(
      [&]() -> Result<> {
        RDMAPMD_TRY(require("the device or the output argument", handle, output));
        auto& device = *static_cast<Device*>(handle);
        const std::scoped_lock lock(device.mutex);
        return call(device);
      },
      name);
}

}  // namespace

rdmapmd_device* rdmapmd_open(const char* devargs) {
  return handle_of<Device>([&] { return open_device(devargs); });
}

int rdmapmd_close(rdmapmd_device* handle) {
  return status_of([device = static_cast<Device*>(handle)]() -> Result<> {
    RDMAPMD_TRY(require("the device", device));
    RDMAPMD_TRY(require_unused(device->groups, "device", "poll groups"));
    RDMAPMD_TRY(require_unused(device->pds, "device", "PDs"));
    RDMAPMD_TRY(require_unused(device->xrcds, "device", "XRC domains"));
    RDMAPMD_TRY(require_unused(device->comp_channels, "device", "completion channels"));
    telemetry::remove(*device);
    delete device;
    return {};
  });
}

// The description is constant, so this takes no lock.
int rdmapmd_query_device(rdmapmd_device* handle, rdmapmd_device_info* info) {
  return status_of([=]() -> Result<> {
    RDMAPMD_TRY(require("the device or info", handle, info));
    return copy_out(static_cast<Device*>(handle)->info, info);
  });
}

// The caller may have been built with an older verbs.h, whose struct ends at port_cap_flags2.
int(rdmapmd_query_port)(rdmapmd_device* handle, uint8_t port, ibv_port_attr* attr) {
  constexpr size_t kSize = offsetof(ibv_port_attr, port_cap_flags2) + sizeof attr->port_cap_flags2;
  return with_device(handle, attr, [=](Device& device) -> Result<> {
    RDMAPMD_TRY(require_range("the port", port, 1, device.info.attr.phys_port_cnt));
    return device.query_port(port).map([=](const ibv_port_attr& found) { std::memcpy(attr, &found, kSize); });
  });
}

int rdmapmd_query_gid(rdmapmd_device* handle, uint8_t port, uint32_t index, ibv_gid_entry* entry) {
  return with_device(handle, entry, [=](Device& device) -> Result<> {
    RDMAPMD_TRY(require_range("the port", port, 1, device.info.attr.phys_port_cnt));
    return device.query_gid(port, index).map([=](const ibv_gid_entry& found) { *entry = found; });
  });
}

int rdmapmd_query_pkey(rdmapmd_device* handle, uint8_t port, uint32_t index, __be16* pkey) {
  return with_device(handle, pkey, [=](Device& device) -> Result<> {
    RDMAPMD_TRY(require_range("the port", port, 1, device.info.attr.phys_port_cnt));
    const std::vector<uint16_t> all = device.pkeys();
    RDMAPMD_TRY(require_range("the P_Key index", index, 0, std::ssize(all) - 1));
    *pkey = htobe16(all[index]);
    return {};
  });
}

int rdmapmd_xstats_get(rdmapmd_device* handle, rdmapmd_xstat* xstats, unsigned count) {
  int total = 0;
  const void* output = count == 0 ? static_cast<void*>(&total) : xstats;
  const int status = with_device(handle, output, [&](Device& device) -> Result<> {
    const std::vector<rdmapmd_xstat> all = device.xstats_since_reset();
    std::copy_n(all.begin(), std::min<size_t>(count, all.size()), xstats);
    total = static_cast<int>(all.size());
    return {};
  });
  return status < 0 ? status : total;
}

// Only a poll group's own thread writes its counters. So a reset records their values, which later reads
// subtract.
int rdmapmd_xstats_reset(rdmapmd_device* handle) {
  return with_device(handle, handle, [](Device& device) -> Result<> {
    device.xstats_at_reset = device.all_xstats();
    return {};
  });
}

rdmapmd_pd* rdmapmd_alloc_pd(rdmapmd_device* handle) {
  return handle_of<Pd>([device = static_cast<Device*>(handle)]() -> Made<Pd> {
    RDMAPMD_TRY(require("the device", device));
    const std::scoped_lock lock(device->mutex);
    RDMAPMD_TRY(require_room(device->pds, device->info.attr.max_pd, "PDs"));
    return device->alloc_pd();
  });
}

int rdmapmd_dealloc_pd(rdmapmd_pd* handle) {
  return status_of([pd = static_cast<Pd*>(handle)]() -> Result<> {
    RDMAPMD_TRY(require("the PD", pd));
    const std::scoped_lock lock(pd->device.mutex);
    RDMAPMD_TRY(require_unused(pd->users, "PD", "MRs, MWs, address handles, SRQs and QPs"));
    delete pd;
    return {};
  });
}

rdmapmd_xrcd* rdmapmd_open_xrcd(rdmapmd_device* handle, int fd, int oflags) {
  return handle_of<Xrcd>([=, device = static_cast<Device*>(handle)]() -> Made<Xrcd> {
    RDMAPMD_TRY(require("the device", device));
    RDMAPMD_TRY(require_xrc(*device));
    XrcdKey key{.flags = oflags};
    if (fd != -1) {
      struct stat status{};
      checked(fstat(fd, &status), "use fd for an XRC domain");
      key.inode = {status.st_dev, status.st_ino};
    }
    const std::scoped_lock lock(device->mutex);
    auto xrcd = device->open_xrcd(key);
    if (xrcd && fd != -1) (*xrcd)->file.emplace(fcntl(fd, F_DUPFD_CLOEXEC, 0), "keep the XRC domain's file");
    return xrcd;
  });
}

int rdmapmd_close_xrcd(rdmapmd_xrcd* handle) {
  return status_of([xrcd = static_cast<Xrcd*>(handle)]() -> Result<> {
    RDMAPMD_TRY(require("the XRC domain", xrcd));
    const std::scoped_lock lock(xrcd->device.mutex);
    RDMAPMD_TRY(require_unused(xrcd->users, "XRC domain", "SRQs and QPs"));
    delete xrcd;
    return {};
  });
}
