executable('link_bench', 'link_bench.cpp', 'raw_link.cpp', 'rig.cpp',
  dependencies: [testrdma_core, dependency('CLI11')])
executable('all_to_all_bench', 'all_to_all_bench.cpp', dependencies: [support, rdmapmd])
executable('icrc_bench', 'icrc_bench.cpp', dependencies: [wire, dependency('benchmark')])
executable('idle_bench', 'idle_bench.cpp', dependencies: [support, verbs])
if host_machine.cpu_family() == 'x86_64'
  executable('cards_bench', 'cards_bench.cpp', link_whole: [rdmadev_lib, drivers], dependencies: [rack, rdmadev])
endif
