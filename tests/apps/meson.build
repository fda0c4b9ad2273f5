echo_client = executable('echo_client', 'echo_client.cpp', link_with: eal_main, dependencies: nodes, kwargs: quick)

sanitizers = get_option('b_sanitize')
foreach name : ['abi', 'install', 'testrdma']
  # These tests need two cores, so they do not run in parallel.
  test(name, bats, args: ['--tap', files(name + '.bats')], protocol: 'tap', is_parallel: false, timeout: 600,
    env: {'BUILD': meson.project_build_root(), 'SANITIZE': sanitizers == 'none' ? '' : '-fsanitize=' + sanitizers})
endforeach

test('ramdisk', find_program('../clients/isolated'), args: ['bats', '--tap', files('ramdisk.bats')], depends: ramdisk,
  protocol: 'tap', is_parallel: false, timeout: 600, env: {'BUILD': meson.project_build_root()})
