#include "roce/shm/binding_table.h"

#include "rdmapmd_config.h"

namespace rdmapmd::roce {

// All zeros in a free node. The serial number is 0 while the entry is being written.
struct BindingTable::Owner {
  bool operator==(const Owner&) const = default;

  uint32_t token;
  uint32_t serial;
};

// The fields are integers, not enums or bools, since another process may write any value to them.
struct BindingTable::Node {
  std::atomic<Owner> owner;
  std::atomic<uint32_t> next;  // an index, where 0 ends the chain
  uint32_t slot;
  uint64_t service;
  wire::Address ip;
  uint32_t scope;
  uint8_t af_only, use;
};

// There is a chain for each port number. A node that has joined a chain never leaves it, and is reused there.
struct BindingTable::Shared {
  std::atomic<uint32_t> nodes_used;
  std::array<std::atomic<uint32_t>, 1U << 16> chains;
  std::array<Node, config::kMaxSharedBindings + 1> nodes;
};

BindingTable::Shared& BindingTable::shared() {
  if (fork_generation_ != fork_generation()) throw Failure(EIO, "the parent of this process has the device");
  if (!segment_) segment_ = directory_.open_segment("bindings", sizeof(Shared));
  return segment_->as<Shared>();
}

bool BindingTable::is_alive(uint32_t token) const {
  return token == token_ || Directory::is_claimed(directory_.name("bindings", token));
}

// The walk is bounded, since a corrupt chain could be a loop.
template <class Visit>
BindingTable::Node* BindingTable::find_node(uint64_t service, Visit visit) {
  Shared& table = shared();
  uint32_t index = table.chains[service % table.chains.size()];
  for (size_t left = table.nodes.size(); index != 0 && index < table.nodes.size() && left != 0; --left) {
    if (visit(table.nodes[index])) return &table.nodes[index];
    index = table.nodes[index].next;
  }
  return nullptr;
}

BindingTable::Node& BindingTable::take_node(uint64_t service) {
  const Owner writing{token_, 0};
  for (const bool from_dead_owner : {false, true}) {
    Node* reused = find_node(service, [&](Node& node) {
      Owner owner = node.owner;
      return (owner.token == 0 || (from_dead_owner && !is_alive(owner.token))) &&
             node.owner.compare_exchange_strong(owner, writing);
    });
    if (reused != nullptr) return *reused;
  }
  Shared& table = shared();
  const uint32_t index = table.nodes_used < config::kMaxSharedBindings ? ++table.nodes_used : 0;
  if (index == 0 || index >= table.nodes.size())
    throw Failure(ENOMEM, "the device has its limit of {} bindings", config::kMaxSharedBindings);
  Node& node = table.nodes[index];
  node.owner = writing;
  std::atomic<uint32_t>& chain = table.chains[service % table.chains.size()];
  uint32_t first = chain;
  do node.next = first;
  while (!chain.compare_exchange_weak(first, index));
  return node;
}

cm::Claim BindingTable::add(const cm::Binding& binding) {
  shared();
  while (!socket_) {
    const uint32_t token = 1 + arc4random_uniform(UINT32_MAX);
    auto claimed = Directory::claim(directory_.name("bindings", token));
    if (!claimed && claimed.error().code == EADDRINUSE) continue;
    socket_ = value_of(std::move(claimed));
    token_ = token;
  }
  Node& node = take_node(binding.service);
  std::tie(node.slot, node.service, node.ip, node.scope) =
      std::tie(slot_, binding.service, binding.ip, binding.scope);
  node.af_only = binding.af_only ? 1 : 0;
  node.use = fmt::underlying(binding.use);
  const Owner own{token_, serial_++ % UINT32_MAX + 1};
  node.owner = own;
  return {this, [this, &node, own](const void*) {
            if (Owner expected = own; fork_generation_ == fork_generation())
              node.owner.compare_exchange_strong(expected, {});
          }};
}

void BindingTable::search(uint64_t service, const Test& is_wanted, const Test& visit) {
  find_node(service, [&](Node& node) {
    Owner owner = node.owner;
    const Entry entry{
        {node.service, node.ip, node.scope, node.af_only != 0, static_cast<cm::Binding::Use>(node.use)},
        node.slot};
    std::atomic_thread_fence(std::memory_order_acquire);
    if (owner.serial == 0 || node.owner.load() != owner || entry.binding.service != service ||
        !is_wanted(entry))
      return false;
    if (is_alive(owner.token)) return visit(entry);
    node.owner.compare_exchange_strong(owner, {});
    return false;
  });
}

}  // namespace rdmapmd::roce
