#include "roce/shm/member.h"

namespace rdmapmd::roce {

// The sockets are bound before the slot is claimed, because an owner without them counts as dead.
Member::Member(const Directory& own_directory, GroupTable& own_table, const Inbox::Description& device,
               bool is_lead)
    : directory(own_directory),
      table(own_table),
      wake_secret_(device.wake_secret()),
      segment_(Segment::create(sizeof(Inbox))) {
  Inbox::Description& description = inbox().description = device;
  description.ipc_namespace = Directory::ipc_namespace();
  arc4random_buf(&description.cookie, sizeof description.cookie);
  description.cookie |= 1;  // so that zeroed memory is never a valid Record::stamp
  const auto claimed = table.claim_slot(is_lead, [&](uint32_t slot) {
    for (;;) {
      description.id = (1 + arc4random_uniform(UINT32_MAX / kSlots)) * kSlots + slot;
      auto bound = WakeSocket::bind(directory, {description.id, wake_secret_});
      if (!bound && bound.error().code == EADDRINUSE) continue;
      wake_socket_ = value_of(std::move(bound));
      listener_ =
          value_of(Directory::listen(directory.group_name(description.ipc_namespace, description.id)));
      return GroupTable::Owner{description.id, segment_->id};
    }
  });
  if (!claimed && is_lead)
    throw Failure(ENOMEM, "the device has its limit of {} processes", config::kMaxProcesses);
  if (!claimed) throw Failure(ENOMEM, "the device has its limit of poll groups, over all of its processes");
  owner_ = *claimed;
}

Member::~Member() {
  if (!inherited()) table.release(id());
}

NumberSpace Member::number_space() {
  return {slot_of(id()), [this](uint32_t remainder) {
            return inherited() ? std::nullopt : table.claim_block(owner_, remainder);
          }};
}

// The loop is bounded, since live peers reconnect while it runs.
void Member::close_watchers() const {
  for (int left = SOMAXCONN;
       left != 0 && FileDescriptor(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));)
    --left;
}

}  // namespace rdmapmd::roce
