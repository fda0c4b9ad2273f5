# The tests are an ordinary verbs program, linked with the installed libraries.
facade_test = executable('facade_test',
  'allocation_test.cpp', 'cm_addresses_test.cpp', 'cm_calls_test.cpp', 'cm_events_test.cpp', 'compatibility_test.cpp',
  'device_memory_test.cpp', 'events_test.cpp', 'extensions_test.cpp', 'newer_verbs_test.cpp', 'objects_test.cpp',
  'pinning_test.cpp', 'placement_test.cpp', 'signals_test.cpp', 'streams_test.cpp', 'threads_test.cpp',
  include_directories: '..', dependencies: [support, verbs, dependency('librdmacm'), gtest_main], kwargs: quick_on_c_api)

# A sanitizer's runtime must be loaded before the facade. Clang links it into each program.
runtimes = {'address,undefined': 'libasan.so', 'thread': 'libtsan.so'}
runtime = cpp.get_id() == 'gcc' ? runtimes.get(get_option('b_sanitize'), '') : ''
preload = runtime == '' ? '' : run_command(cpp.cmd_array(), '-print-file-name=' + runtime, check: true).stdout().strip()

test('facade', find_program('run.sh'), args: [preload, rdmapmd_run, facade_test], depends: facade, kwargs: suite)
if meson.is_cross_build()
  # Under qemu-user no program can execute another, so QEMU preloads the facade in place of rdmapmd-run.
  test('facade-emulated', facade_test, depends: facade, kwargs: suite, env: {'RDMAPMD_DEVICE': 'shm,name=emulated',
    'QEMU_SET_ENV': 'LD_PRELOAD=@0@:@1@'.format(facade[0].full_path(), facade[1].full_path())})
endif
test('facade-port', find_program('run.sh'), depends: facade, kwargs: suite, args: [preload, rdmapmd_run,
  executable('facade_port_test', 'port_test.cpp', include_directories: '..',
    dependencies: [support, rdmapmd, net_ring, dependency('librdmacm'), verbs, gtest_main], kwargs: quick)])
# On a DPDK port, payloads take other paths: they are copied into frames, and checked as they are copied out.
test('facade-pinning-port', find_program('run.sh'), depends: facade, kwargs: suite,
  args: [preload, rdmapmd_run, '--device', 'roce,port=0,ip=192.0.2.1/24',
    '--eal', '--no-pci --no-huge --no-shconf -m 256 --vdev net_null0,no-rx=1', facade_test, '--gtest_filter=Pinning.*'])
# A port has only as many poll groups as its devargs allow.
foreach groups : ['1', '4']
  test('facade-groups-' + groups, find_program('run.sh'), depends: facade, kwargs: suite,
    args: [preload, rdmapmd_run, '--device', 'roce,port=0,ip=192.0.2.1/24,groups=' + groups,
      '--eal', '--no-pci --no-huge --no-shconf -m 256 --vdev net_null0,no-rx=1', facade_test,
      '--gtest_filter=Placement.*:Signals.*'])
endforeach
test('facade-unload', executable('unload', 'unload.c', dependencies: dependency('dl')), args: facade[1],
  env: {'RDMAPMD_DEVICE': 'shm,name=unload'})
