// The driver interface of connection management.
#pragma once

#include "rdmadev/driver.h"

namespace rdmapmd {

inline auto path_records_unsupported() {
  return fail(EOPNOTSUPP, "only an InfiniBand port takes path records");
}

inline auto already_established() { return fail(EISCONN, "the connection is established already"); }

// The value of a field of rdmapmd_cm_param in which 0 chooses `usual`.
constexpr uint8_t chosen(uint8_t given, uint8_t usual) {
  return given == RDMAPMD_CM_NONE ? 0 : given != 0 ? given : usual;
}

// An endpoint of connection management. The driver moves the QP from state to state, as iWARP needs.
class Cm : public rdmapmd_cm {
 public:
  virtual ~Cm();

  virtual Result<> set_reuse_address(bool on) = 0;
  virtual Result<> set_af_only(bool on) = 0;
  virtual Result<> bind(const sockaddr& address) = 0;
  virtual Result<> listen(uint32_t backlog) = 0;
  virtual Result<> resolve(const sockaddr& peer) = 0;
  virtual Result<> follow(const ibv_path_record& /*path*/) { return path_records_unsupported(); }
  // In these `param` has its type, its QP's number and its two retry counts filled in.
  virtual Result<> connect(const rdmapmd_cm_param& param) = 0;
  virtual Result<> accept(const rdmapmd_cm_param& param) = 0;
  virtual Result<> reject(uint16_t reason, std::span<const uint8_t> private_data) = 0;
  // Of a request. Once this has succeeded the endpoint is an empty shell.
  virtual Result<> hand_over(Group& target) = 0;
  virtual Result<> establish() = 0;
  virtual Result<> notify_established() = 0;
  virtual Result<> disconnect() = 0;
  // Returns the mask.
  virtual Result<int> qp_attributes(ibv_qp_attr& attributes) const = 0;
  [[nodiscard]] virtual rdma_addr addresses() const = 0;

  // Either may be destroyed first.
  void set_qp(Qp* next);
  // Of a request. Until its event is handed out it is in the listener's backlog, and ends with the listener.
  void wait_at(Cm& listener) { waiting_.emplace(*this, listener); }
  // Raises RDMA_CM_EVENT_DEVICE_REMOVAL, which is the endpoint's last event.
  void on_device_removal();
  [[nodiscard]] Result<> require_device() const;
  void on_handed_out() { waiting_.reset(); }

  Group& group;
  void* context;
  Qp* qp = nullptr;
  ibv_ece ece{}, peer_ece{};

 protected:
  Cm(Group& owner, void* own_context)
      : group(owner), context(own_context), counted_(&owner.endpoints), of_group_(&owner.users) {}

  void raise(const rdmapmd_cm_event& event);
  // Of a listener.
  [[nodiscard]] uint32_t unseen_requests() const { return unseen_count_.count(); }

 private:
  struct Waiting {
    Waiting(Cm& request, Cm& listener)
        : listed(request, listener.unseen_), counted(&listener.unseen_count_) {}

    ListItem<Cm> listed;
    Use counted;
  };

  ListItem<Cm> listed_{*this, group.all_endpoints};
  Use counted_, of_group_;
  bool removed_ = false;
  // The longest life has a request or a response, establishment, disconnection, the end of time-wait and the
  // removal of the device.
  std::array<CmEvent, 5> events_;
  uint8_t raised_ = 0;
  List<ListItem<Cm>> unseen_;
  UseCount unseen_count_;
  std::optional<Waiting> waiting_;
};

}  // namespace rdmapmd
