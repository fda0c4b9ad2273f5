net_ring = cpp.find_library('rte_net_ring')
testrdma_deps = [
  rdmapmd, net_ring, dependency('fmt'), dependency('nlohmann_json'), dependency('threads'),
  verbs,  # for the names of statuses and events
]

# What the benchmark shares.
testrdma_lib = static_library('testrdma',
  'eal.cpp', 'end.cpp', 'lcores.cpp', 'connector.cpp', 'queues.cpp', 'receiver.cpp', 'sender.cpp', 'session.cpp',
  'traffic.cpp', 'workload.cpp',
  dependencies: testrdma_deps)
testrdma_core = declare_dependency(
  link_with: testrdma_lib, include_directories: '..', dependencies: testrdma_deps)

testrdma = executable('testrdma',
  'channel.cpp', 'list.cpp',  'main.cpp', 'options.cpp', 'prompt.cpp', 'report.cpp', 'tap.cpp',
  dependencies: [testrdma_core, pci, dependency('CLI11'), dependency('libedit'), dependency('libpcap', include_type: 'system')],
  override_options: 'optimization=1',  # none of this is on the data path, and it compiles slowly
  install: true, install_rpath: installed_rpath)
