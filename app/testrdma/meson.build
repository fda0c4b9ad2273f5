net_ring = cpp.find_library('rte_net_ring')
testrdma_deps = [
  rdmapmd, net_ring, dependency('fmt'), dependency('nlohmann_json'), dependency('threads'),
  verbs,  # for the names of port states
]

# The part that bench/link_bench uses too.
testrdma_lib = static_library('testrdma',
  'eal.cpp', 'end.cpp', 'lcores.cpp', 'connector.cpp', 'queues.cpp', 'one_sided.cpp', 'receiver.cpp', 'sender.cpp',
  'session.cpp', 'traffic.cpp', 'worker.cpp', 'workload.cpp',
  dependencies: [testrdma_deps, support])
testrdma_headers = include_directories('..')
testrdma_core = declare_dependency(
  link_with: testrdma_lib, include_directories: testrdma_headers, dependencies: testrdma_deps)

# None of the rest is on the data path, and it compiles slowly.
testrdma_prompt = static_library('testrdma_prompt', 'prompt.cpp', 'report.cpp',
  dependencies: [testrdma_deps, dependency('libedit')], include_directories: testrdma_headers,
  override_options: 'optimization=1')
# The tests run the selftest on the models of cards too, with a main function of their own.
selftest_deps = [testrdma_core, pci, dependency('CLI11')]
selftest = declare_dependency(
  link_with: static_library('selftest', 'channel.cpp', 'list.cpp', 'options.cpp', 'selftest/bug_report.cpp',
    'selftest/checks.cpp', 'selftest/facts.cpp', 'selftest/qp_server.cpp', 'selftest/steps.cpp',
    'selftest/supervisor.cpp', 'selftest/test_qp.cpp',
    include_directories: driver_headers, dependencies: selftest_deps, override_options: 'optimization=0'),
  dependencies: selftest_deps)
testrdma = executable('testrdma', 'control.cpp', 'main.cpp', 'tap.cpp', link_with: testrdma_prompt,
  dependencies: [selftest, dependency('libpcap', include_type: 'system')],
  override_options: 'optimization=1',
  install: true, install_rpath: installed_rpath)
