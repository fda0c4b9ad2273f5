#pragma once

#include <rte_errno.h>

#include "reliability/model.h"
#include "support/dice.h"
#include "support/pool.h"
#include "support/two_nodes.h"

// A control call, with the errno that the model expects of it, and a data call.
#define RDMAPMD_CONTROL(due, name, ...) \
  control("rdmapmd_" #name, due, [&] { return rdmapmd_##name(__VA_ARGS__); })
#define RDMAPMD_DATA(name, ...) (succeeded.insert("rdmapmd_" #name), rdmapmd_##name(__VA_ARGS__))

namespace rdmapmd::test::reference {

// Random calls of the whole API on node a, legal and illegal. It throws when a result is not the model's.
class Walk : NonMovable {
 public:
  // Makes a control call, perhaps more than once, and returns its last errno.
  using Caller = std::function<int(std::string_view name, const std::function<int()>& call)>;

  Walk(TwoNodes& nodes, uint64_t seed, Caller caller);

  // It ends by destroying all that it has made.
  void run(unsigned steps);

  std::set<std::string_view> succeeded, refused;
  uint64_t calls = 0, messages = 0;

 private:
  static constexpr uint32_t kNoQp = 0xfffffe;

  template <class Call>
  auto control(const char* name, int due, Call call) {
    decltype(call()) result{};
    judge(name, due, [&] {
      result = call();
      if constexpr (std::is_pointer_v<decltype(result)>)
        return result == nullptr ? rte_errno : 0;
      else
        return std::max(-result, 0);
    });
    return result;
  }
  // Null now and then, and if there is none.
  template <class T>
  T* pick(std::list<T>& all) {
    if (all.empty() || dice_.percent(2)) return nullptr;
    return &*std::next(all.begin(), dice_.below(all.size()));
  }
  template <class T, class Wanted>
  T* pick(std::list<T>& all, Wanted is_wanted) {
    for (int tries = 0; tries < 8; ++tries)
      if (T* one = pick(all); one != nullptr && is_wanted(*one)) return one;
    return nullptr;
  }
  // Null if the call was refused.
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
    if (object != nullptr && object->stays && object->users == 0) return;
    const int due = object == nullptr ? EINVAL : object->users != 0 ? EBUSY : 0;
    if (control(name, due, [&] { return call(handle_of(object)); }) == 0)
      all.remove_if([object](const T& each) { return &each == object; });
  }
  [[nodiscard]] bool has(unsigned flag) const { return (node_.limits().device_cap_flags & flag) != 0; }
  bool errs() { return dice_.percent(6); }
  Pd* pick_pd() { return dice_.percent(75) ? &model_.pds.front() : pick(model_.pds); }

  // walk.cpp
  void judge(const char* name, int due, const std::function<int()>& call);
  void settle();
  void until(const std::function<bool()>& done);
  void check_events();
  void query_device();
  void use_group();
  void make_domain();
  void use_region();
  void revoke_pages(const Mr& region);
  void make_window_or_address();
  void destroy_one();

  // walk_queues.cpp
  void use_cq();
  void make_srq();
  void use_srq();
  void make_qp();
  void make_target();
  void modify_qp();
  void use_multicast();
  void move(Qp& qp, ibv_qp_state to);
  void on_moved(Qp& qp, ibv_qp_state to);
  void destroy_qp(Qp* qp);

  // walk_traffic.cpp
  void post_receives();
  void post_send();
  void send_to_peer(Qp& qp);
  void take_receive(Qp& qp, uint32_t length);
  void poll(Cq& cq);

  // walk_cm.cpp
  void use_endpoint();
  void connect();
  bool connect_by_manager(Qp& client, Qp& server);
  rdmapmd_cm* make_endpoint(const Group& group);
  rdmapmd_cm_event await(const Group& group, rdma_cm_event_type type);
  void part(Qp& qp);

  TwoNodes& nodes_;
  Node& node_ = nodes_.a;
  Dice dice_;
  Caller caller_;
  const bool iwarp_ = node_.is_iwarp(), infiniband_ = node_.is_infiniband();
  const ibv_gid gid_ = node_.gid(), far_gid_ = nodes_.b.gid();
  Buffer &source_ = node_.make_buffer(8192), &landing_ = node_.make_buffer(4096);
  Pool pool_{511, 4096};
  Model model_;
  std::multiset<std::pair<ibv_event_type, const void*>> due_events_;
  uint64_t last_id_ = 0;
};

}  // namespace rdmapmd::test::reference
