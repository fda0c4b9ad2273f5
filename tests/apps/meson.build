echo_client = executable('echo_client', 'echo_client.cpp', link_with: eal_main, dependencies: nodes, kwargs: quick)

sanitizers = get_option('b_sanitize')
foreach name : ['abi', 'install', 'testrdma']
  # These tests need two cores, so they do not run in parallel.
  test(name, bats, args: ['--tap', files(name + '.bats')], protocol: 'tap', is_parallel: false, timeout: 600,
    env: {'BUILD': meson.project_build_root(), 'SANITIZE': sanitizers == 'none' ? '' : '-fsanitize=' + sanitizers})
endforeach

test('ramdisk', find_program('../clients/isolated'), args: ['bats', '--tap', files('ramdisk.bats')], depends: ramdisk,
  protocol: 'tap', is_parallel: false, timeout: 600, env: {'BUILD': meson.project_build_root()})

# It is linked with the library's parts, whose PCI bus the rack replaces.
selftest_on_models = executable('selftest_on_models', 'selftest_on_models.cpp', link_whole: [rdmadev_lib, drivers],
  link_args: '-Wl,--wrap=rte_log', dependencies: [selftest, rack], kwargs: quick)
foreach name, programs : {'selftest': [selftest_on_models, testrdma], 'pmds': testrdma}
  test(name, find_program('../clients/isolated'), args: ['bats', '--tap', files(name + '.bats')], depends: programs,
    protocol: 'tap', timeout: 600, env: {'BUILD': meson.project_build_root()})
endforeach

kv_programs = []
foreach name, source : kv_sources
  kv_programs += static_library('kv_' + name, source, c_args: '-Dmain=kv_@0@_main'.format(name),
    dependencies: rdmapmd.partial_dependency(compile_args: true, includes: true), build_by_default: false)
endforeach
kv_on_models = executable('kv_on_models', 'kv_on_models.cpp', link_with: kv_programs, dependencies: nodes,
  link_args: ['-Wl,--wrap=rte_eal_init,--wrap=rte_eal_cleanup',
    '-Wl,--wrap=rdmapmd_create_group,--wrap=rdmapmd_cm_listen,--wrap=rdmapmd_cm_resolve'], kwargs: quick)
test('kv', find_program('../clients/isolated'), args: ['bats', '--tap', files('kv.bats')], depends: [kv_on_models, testrdma],
  protocol: 'tap', timeout: 600,
  env: {'BUILD': meson.project_build_root(), 'SANITIZE': sanitizers == 'none' ? '' : '-fsanitize=' + sanitizers})
