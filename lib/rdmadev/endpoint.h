// The driver interface of connection management.
#pragma once

#include "rdmadev/driver.h"

namespace rdmapmd {

inline auto path_records_unsupported() {
  return fail(EOPNOTSUPP, "only an InfiniBand port takes path records");
}

inline auto already_established() { return fail(EISCONN, "the connection is established already"); }

// Decodes a field of rdmapmd_cm_param, in which 0 chooses the default and RDMAPMD_CM_NONE means 0.
constexpr uint8_t value_or_default(uint8_t given, uint8_t usual) {
  return given == RDMAPMD_CM_NONE ? 0 : given != 0 ? given : usual;
}

// A CM endpoint, like an rdma_cm_id. The driver makes the QP's state transitions, because iWARP needs that.
class Cm : public rdmapmd_cm {
 public:
  virtual ~Cm();

  virtual Result<> set_reuse_address(bool on) = 0;
  virtual Result<> set_af_only(bool on) = 0;
  virtual Result<> bind(const sockaddr& address) = 0;
  virtual Result<> listen(uint32_t backlog) = 0;
  virtual Result<> resolve(const sockaddr& peer) = 0;
  // Implements rdmapmd_cm_set_path().
  virtual Result<> set_path_record(const ibv_path_record& /*path*/) { return path_records_unsupported(); }
  // For connect() and accept(), `param` already has its QP type, QP number and both retry counts filled in.
  virtual Result<> connect(const rdmapmd_cm_param& param) = 0;
  virtual Result<> accept(const rdmapmd_cm_param& param) = 0;
  virtual Result<> reject(uint16_t reason, std::span<const uint8_t> private_data) = 0;
  // Moves a connection request to another poll group. After a success the endpoint can only be destroyed.
  virtual Result<> hand_over(Group& target) = 0;
  virtual Result<> establish() = 0;
  virtual Result<> notify_established() = 0;
  virtual Result<> disconnect() = 0;
  // Fills in the attributes for the transition to `attributes.qp_state`, and returns their mask.
  virtual Result<int> qp_attributes(ibv_qp_attr& attributes) const = 0;
  [[nodiscard]] virtual rdma_addr addresses() const = 0;

  // How messages and telemetry describe the state, as in "is listening".
  [[nodiscard]] virtual std::string_view state_text() const = 0;
  // The QP's peer has gone. On iWARP, TCP reports that itself.
  virtual void on_keepalive_failure() {}

  // Links the endpoint and a QP to each other. Either may be destroyed first, which unlinks them.
  void set_qp(Qp* next);
  // Puts a connection request's endpoint in its listener's backlog. It stays there until the application
  // polls its event, and meanwhile is destroyed with the listener.
  void join_backlog(Cm& listener) { backlog_entry_.emplace(*this, listener); }
  // Raises RDMA_CM_EVENT_DEVICE_REMOVAL, which is the endpoint's last event.
  void on_device_removal();
  [[nodiscard]] Result<> require_device() const;
  // The application has polled one of the endpoint's events, so the endpoint leaves any backlog.
  void on_event_polled() { backlog_entry_.reset(); }

  Group& group;
  const uint32_t serial = group.device.next_cm_serial++;  // the endpoint's id in telemetry
  void* context;
  Qp* qp = nullptr;
  ibv_ece ece{}, peer_ece{};

 protected:
  Cm(Group& owner, void* own_context)
      : group(owner), context(own_context), count_ref_(&owner.endpoints), group_ref_(&owner.users) {}

  // Queues an event for the application.
  void raise(const rdmapmd_cm_event& event);
  // The number of connection requests in a listener's backlog.
  [[nodiscard]] uint32_t backlog_length() const { return backlog_count_.count(); }

 private:
  void log_failure(const rdmapmd_cm_event& event) const;

  struct BacklogEntry {
    BacklogEntry(Cm& request, Cm& listener)
        : listed(request, listener.backlog_list_), counted(&listener.backlog_count_) {}

    ListItem<Cm> listed;
    Use counted;
  };

  ListItem<Cm> listed_{*this, group.all_endpoints};
  Use count_ref_, group_ref_;
  bool removed_ = false;
  // An endpoint raises five events at most: CONNECT_REQUEST or CONNECT_RESPONSE, ESTABLISHED, DISCONNECTED,
  // TIMEWAIT_EXIT and DEVICE_REMOVAL.
  std::array<CmEvent, 5> events_;
  uint8_t raised_ = 0;
  List<ListItem<Cm>> backlog_list_;
  UseCount backlog_count_;
  std::optional<BacklogEntry> backlog_entry_;
};

}  // namespace rdmapmd
