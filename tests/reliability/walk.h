#pragma once

#include <rte_errno.h>

#include "reliability/model.h"
#include "support/pool.h"
#include "support/rng.h"
#include "support/two_nodes.h"

// RDMAPMD_CONTROL makes a control-path call, and checks its errno against the one that the model expects.
// RDMAPMD_DATA makes a data-path call, and only records that it was made.
#define RDMAPMD_CONTROL(expected, name, ...) \
  control("rdmapmd_" #name, expected, [&] { return rdmapmd_##name(__VA_ARGS__); })
#define RDMAPMD_DATA(name, ...) (succeeded.insert("rdmapmd_" #name), rdmapmd_##name(__VA_ARGS__))

namespace rdmapmd::test::reference {

// A random walk over the whole API on node a, with legal and illegal arguments. It throws when a result
// differs from the reference model's.
class Walk : NonMovable {
 public:
  // Makes a control call, perhaps more than once, and returns its last errno.
  using Caller = std::function<int(std::string_view name, const std::function<int()>& call)>;

  Walk(TwoNodes& nodes, uint64_t seed, Caller caller);

  // Takes `steps` random steps, and then destroys all that it created.
  void run(unsigned steps);

  // The names of the calls that succeeded, and of those that failed, at least once.
  std::set<std::string_view> succeeded, refused;
  uint64_t calls = 0, messages = 0;

 private:
  static constexpr uint32_t kNoQp = 0xfffffe;

  template <class Call>
  auto control(const char* name, int expected, Call call) {
    decltype(call()) result{};
    check_call(name, expected, [&] {
      result = call();
      if constexpr (std::is_pointer_v<decltype(result)>)
        return result == nullptr ? rte_errno : 0;
      else
        return std::max(-result, 0);
    });
    return result;
  }
  // Picks a random object. Returns null if there is none, and 2% of the time anyway.
  template <class T>
  T* pick(std::list<T>& all) {
    if (all.empty() || rng_.percent(2)) return nullptr;
    return &*std::next(all.begin(), rng_.below(all.size()));
  }
  template <class T, class Wanted>
  T* pick(std::list<T>& all, Wanted is_wanted) {
    for (int tries = 0; tries < 8; ++tries)
      if (T* one = pick(all); one != nullptr && is_wanted(*one)) return one;
    return nullptr;
  }
  // Adds a new object to the model. Returns null if `handle` is null because the call failed.
  template <class T, class Handle>
  T* keep(std::list<T>& all, Handle* handle, std::initializer_list<Object*> uses) {
    if (handle == nullptr) return nullptr;
    T& made = all.emplace_back();
    made.handle = handle;
    for (Object* used : uses) made.use(used);
    return &made;
  }
  template <class T, class Handle>
  void destroy(std::list<T>& all, T* object, const char* name, int (*call)(Handle*)) {
    if (object != nullptr && object->is_fixture && object->users == 0) return;
    const int expected = object == nullptr ? EINVAL : object->users != 0 ? EBUSY : 0;
    if (control(name, expected, [&] { return call(handle_of(object)); }) == 0)
      all.remove_if([object](const T& each) { return &each == object; });
  }
  [[nodiscard]] bool has(unsigned flag) const { return (node_.limits().device_cap_flags & flag) != 0; }
  // Decides whether to pass an invalid argument.
  bool pick_invalid() { return rng_.percent(6); }
  Pd* pick_pd() { return rng_.percent(75) ? &model_.pds.front() : pick(model_.pds); }

  // walk.cpp
  void check_call(const char* name, int expected, const std::function<int()>& call);
  void settle();
  void until(const std::function<bool()>& done);
  void check_events();
  void query_device();
  void use_group();
  void make_pd_and_xrcd();
  void use_mr();
  void use_pool_mr();
  void revoke_pages(const Mr& region);
  void make_mw_or_ah();
  void destroy_one();

  // walk_queues.cpp
  void use_cq();
  void use_comp_channel();
  void make_srq();
  void use_srq();
  void make_qp();
  void make_xrc_target();
  void modify_qp();
  void use_multicast();
  void move(Qp& qp, ibv_qp_state to);
  void on_moved(Qp& qp, ibv_qp_state to);
  void destroy_qp(Qp* qp);

  // walk_traffic.cpp
  void post_receives();
  void post_send();
  void send_to_peer(Qp& qp);
  void consume_recv_wqe(Qp& qp, uint32_t length);
  void poll(Cq& cq);

  // walk_cm.cpp
  void use_endpoint();
  void connect();
  bool connect_by_cm(Qp& client, Qp& server);
  rdmapmd_cm* make_endpoint(const Group& group);
  rdmapmd_cm_event await(const Group& group, rdma_cm_event_type type);
  void disconnect(Qp& qp);

  TwoNodes& nodes_;
  Node& node_ = nodes_.a;
  Rng rng_;
  Caller caller_;
  const bool iwarp_ = node_.is_iwarp(), infiniband_ = node_.is_infiniband();
  const bool mlx5_ = std::string_view(node_.info.driver) == "mlx5";
  const ibv_gid gid_ = node_.gid(), remote_gid_ = nodes_.b.gid();
  Buffer &source_ = node_.make_buffer(8192), &sink_ = node_.make_buffer(4096);
  Pool pool_{511, 4096};
  Model model_;
  std::multiset<std::pair<ibv_event_type, const void*>> expected_events_;
  uint64_t last_id_ = 0;
};

}  // namespace rdmapmd::test::reference
