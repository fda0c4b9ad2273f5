wraps = []
foreach name : ['rte_malloc_socket', 'rte_zmalloc_socket', 'rte_pktmbuf_pool_create', 'rte_ring_create']
  wraps += '-Wl,--wrap=' + name
endforeach

walk = static_library('walk', 'allocation_faults.cpp', 'walk.cpp', 'walk_cm.cpp', 'walk_queues.cpp', 'walk_traffic.cpp',
  dependencies: nodes_deps, kwargs: quick_on_c_api)
# These tests need nothing but a Fabric, so the lab runs them through vfio-pci too.
on_any_fabric = static_library('on_any_fabric', 'corrupt_cqes_test.cpp', 'walk_test.cpp', dependencies: nodes_deps,
  kwargs: quick_on_c_api)
reliability_test = executable('reliability_test', '../conformance/subjects.cpp', 'faults_test.cpp', 'floods_test.cpp',
  'limits_test.cpp', include_directories: driver_headers, link_whole: [walk, on_any_fabric], link_with: eal_main,
  link_args: wraps, dependencies: nodes, kwargs: quick_on_c_api)
foreach subject : subjects
  filter = '--gtest_filter=*/' + subject + (subject == subjects[0] ? ':Warnings.*' : '')
  options = suite + {'suite': subject in ['joined', 'shm_rings', 'udp', 'mlx4_v1', 'mlx4_ib', 'mlx5_vf'] ? 'full' : []}
  if subject.startswith('udp')
    test('reliability-' + subject, with_taps, args: [reliability_test, filter], kwargs: options)
  else
    test('reliability-' + subject, reliability_test, args: filter, kwargs: options)
  endif
endforeach
