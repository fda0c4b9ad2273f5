executable('link_bench', 'link_bench.cpp', 'raw_link.cpp', 'rig.cpp',
  dependencies: [testrdma_core, support, dependency('CLI11')])
executable('instructions_loop', 'instructions_loop.cpp', dependencies: testrdma_core)
executable('all_to_all_bench', 'all_to_all_bench.cpp', dependencies: [support, rdmapmd])
executable('icrc_bench', 'icrc_bench.cpp', dependencies: [wire, dependency('benchmark')])
foreach name : ['cma_bench', 'raw_udp_bench']
  executable(name, name + '.cpp', dependencies: support)
endforeach
foreach name : ['epoll_bench', 'idle_bench', 'memory_bench', 'threads_bench']
  executable(name, name + '.cpp', dependencies: [support, verbs])
endforeach
executable('mpi_bench', 'mpi_bench.c', dependencies: dependency('ompi-c', include_type: 'system'))
if host_machine.cpu_family() == 'x86_64'
  executable('cards_bench', 'cards_bench.cpp', link_whole: [rdmadev_lib, drivers], dependencies: [rack, rdmadev])
  executable('provider_bench', 'provider_bench.cpp', dependencies: [support, verbs, dependency('librdmacm')])
endif
