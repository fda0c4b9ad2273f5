wanted = {'required': get_option('tests'), 'disabler': true}
gtest = dependency('gtest', kwargs: wanted)
gtest_main = dependency('gtest', main: true, kwargs: wanted)
rapidcheck = cpp.find_library('rapidcheck', kwargs: wanted)
bats = find_program('bats', kwargs: wanted)
if not (gtest.found() and bats.found())
  subdir_done()
endif

test_support = declare_dependency(
  compile_args: ['-DRDMAPMD_SOURCE="@0@"'.format(meson.project_source_root()), '-DALLOW_EXPERIMENTAL_API'],
  include_directories: '.', dependencies: [wire, verbs_headers, dependency('zlib', kwargs: wanted)])
# Tests spend their time in the library, so they are built for a quick compile.
quick = {'override_options': 'optimization=0'}
# These tests reach the library only through its C API, so UBSan's checks in their own code would only slow the build.
quick_on_c_api = quick + {'cpp_args': '-fno-sanitize=undefined'}
suite = {'protocol': 'gtest', 'timeout': 600}

sim = declare_dependency(
  link_with: static_library('sim', 'sim/connections.cpp', 'sim/flow.cpp', 'sim/host.cpp', 'sim/simulation.cpp',
    'sim/switch.cpp', 'sim/traffic.cpp', 'sim/unreliable.cpp', dependencies: [test_support, transport, rdmadev],
    link_with: [rdmadev_lib, drivers]),
  dependencies: [test_support, transport])
test('sim',
  executable('sim_test', 'sim/congestion_test.cpp', 'sim/fast_responder_test.cpp', 'sim/sim_test.cpp',
    'sim/timers_test.cpp',
    dependencies: [sim, gtest_main], kwargs: quick),
  kwargs: suite)

test('unit',
  executable('unit_test', 'unit/captures_test.cpp', 'unit/icrc_test.cpp', 'unit/send_window_test.cpp',
    'unit/wire_test.cpp',
    dependencies: [sim, gtest_main, rapidcheck, dependency('libpcap', include_type: 'system')],
    kwargs: quick),
  env: {'RC_PARAMS': 'seed=1'}, kwargs: suite)

# Linked with the library's parts, not with librdmapmd, so that a fabric can inject faults.
nodes_deps = [test_support, rdmadev, transport, verbs, net_ring, gtest, rack]
nodes = declare_dependency(
  link_with: static_library('nodes',
    'support/cable.cpp', 'support/card_fabric.cpp', 'support/child.cpp', 'support/node.cpp', 'support/ring_port.cpp',
    'support/software_fabrics.cpp', 'support/tap_port.cpp', 'support/two_nodes.cpp', 'support/work.cpp',
    include_directories: driver_headers, dependencies: nodes_deps, override_options: 'optimization=1'),
  link_whole: [rdmadev_lib, drivers], dependencies: nodes_deps)
eal_main = static_library('eal_main', 'support/eal_main.cpp', dependencies: nodes_deps, kwargs: quick)

conformance = static_library('conformance',
  'conformance/cm_test.cpp', 'conformance/comp_channel_test.cpp', 'conformance/cq_test.cpp', 'conformance/datagram_test.cpp',
  'conformance/device_test.cpp', 'conformance/diagnostics_test.cpp', 'conformance/features_test.cpp', 'conformance/flush_test.cpp',
  'conformance/hand_over_test.cpp', 'conformance/keepalive_test.cpp',
  'conformance/lcores_test.cpp', 'conformance/memory_test.cpp',
  'conformance/qp_state_test.cpp',
  'conformance/rdma_test.cpp', 'conformance/recovery_test.cpp', 'conformance/send_test.cpp',
  'conformance/srq_error_test.cpp', 'conformance/srq_limit_test.cpp', 'conformance/srq_pool_test.cpp',
  'conformance/srq_use_test.cpp', 'conformance/unreliable_test.cpp', 'conformance/window_test.cpp', 'conformance/xrc_objects_test.cpp', 'conformance/xrc_traffic_test.cpp',
  dependencies: nodes_deps, kwargs: quick_on_c_api)
conformance_test = executable('conformance_test', 'conformance/subjects.cpp',
  link_whole: conformance, link_with: eal_main, dependencies: nodes, kwargs: quick)
subjects = ['roce', 'joined', 'shm', 'shm_rings', 'udp', 'udp6', 'mlx4', 'mlx4_v1', 'mlx4_ib', 'mlx5', 'mlx5_vf', 'mthca',
  'cxgb4']
with_taps = find_program('support/with-taps')
foreach subject : subjects
  name = 'conformance-' + subject
  runs = {name: ['*/' + subject, []]}
  if subject in ['udp', 'mlx4_v1', 'mlx5_vf']  # these differ little from udp6, mlx4 and mlx5
    runs = {name: ['*/' + subject, 'full']}
  elif subject in ['joined', 'mlx4_ib']
    # Two tests take most of the suite's time, so the short run has them on one variant of each driver and medium.
    long = '*.CanBeAsLongAsMaxMsgSz*/@0@:*.TenThousandQps*/@0@'.format(subject)
    runs = {name: ['*/@0@-@1@'.format(subject, long), []], name + '-long': [long, 'full']}
  endif
  foreach run_name, run : runs
    filter = '--gtest_filter=' + run[0]
    if subject.startswith('udp')
      test(run_name, with_taps, args: [conformance_test, filter], suite: run[1], kwargs: suite)
    else
      test(run_name, conformance_test, args: filter, suite: run[1], kwargs: suite)
    endif
  endforeach
endforeach

foreach subject : ['mlx4', 'mlx4_ib', 'mlx5', 'mthca']
  foreach name, profile : {'real': 'real', 'random': 'random:1'}
    test('conformance-@0@-@1@'.format(subject, name), conformance_test, args: '--gtest_filter=*/' + subject,
      env: {'RDMAPMD_PROFILE': profile}, suite: 'full', kwargs: suite)
  endforeach
endforeach

foreach name, sources : {
  'cxgb4': files(
    'cxgb4/connections_test.cpp', 'cxgb4/faults_test.cpp', 'cxgb4/profiles_test.cpp', 'cxgb4/srq_test.cpp'),
  'mellanox': files(
    'mellanox/data_path_test.cpp', 'mellanox/devargs_test.cpp', 'mellanox/faults_test.cpp',
    'mellanox/firmware_test.cpp', 'mellanox/mlx5_test.cpp', 'mellanox/network_test.cpp',
    'mellanox/profiles_test.cpp', 'mellanox/subnet_test.cpp'),
  'pci': files('pci/survey_test.cpp'),
  'roce': files(
    'roce/addressing_test.cpp', 'roce/bad_frames_test.cpp', 'roce/bursts_test.cpp', 'roce/congestion_test.cpp',
    'roce/devargs_test.cpp', 'roce/network_test.cpp', 'roce/own_port_test.cpp', 'roce/queues_test.cpp', 'roce/sharing_test.cpp',
    'roce/removal_test.cpp', 'roce/selective_test.cpp', 'roce/zero_copy_test.cpp'),
}
  test(name, executable(name + '_test', sources, include_directories: driver_headers,
    link_with: eal_main, dependencies: nodes, kwargs: quick),
    kwargs: suite)
endforeach

# This one forks, so it runs without EAL.
test('shm',
  executable('shm_test', 'shm/channels_test.cpp', 'shm/direct_test.cpp', 'shm/processes_test.cpp',
    'shm/revocation_test.cpp', 'shm/rings_test.cpp', 'shm/rlimits_test.cpp', 'shm/scale_test.cpp', 'shm/xrc_test.cpp',
    include_directories: driver_headers, dependencies: [nodes, gtest_main], kwargs: quick),
  kwargs: suite)

test('soak',
  executable('soak_test', 'soak/soak_test.cpp', 'soak/worker.cpp', dependencies: [nodes, gtest_main], kwargs: quick),
  is_parallel: false, protocol: 'gtest', timeout: 0)

test('mutants-apply', find_program('mutants/run'), args: '--check')

subdir('nics')
subdir('reliability')
subdir('fuzz')
subdir('facade')
subdir('clients')
subdir('apps')
subdir('packages')

# These take minutes and need more tools, so each runs only when its suite is asked for.
add_test_setup('quick', exclude_suites: ['lab', 'fuzz', 'packages', 'conda'], is_default: true)
add_test_setup('long')
if get_option('b_sanitize') == 'none'
  subdir('lab')
endif
