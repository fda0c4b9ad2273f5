ofed_xrc = executable('ofed_xrc', 'ofed_xrc.c', dependencies: [ofed, dependency('threads'), gtest.partial_dependency()])
exit_connected = executable('exit_connected', 'exit_connected.cpp', include_directories: '..',
  dependencies: [support, verbs, dependency('librdmacm')], kwargs: quick)

# The tests compile these two themselves. They are here so that they are linted.
executable('mpi_check', 'mpi_check.c', dependencies: dependency('ompi-c', include_type: 'system', kwargs: wanted))
executable('open_device', 'open_device.c', dependencies: [verbs, gtest.partial_dependency()])

foreach name : ['rdma-core', 'benchmarks', 'middleware', 'pyverbs', 'rdmapmd-run', 'storage', 'xrc']
  test(name, find_program('isolated'), args: [bats.full_path(), '--tap', files(name + '.bats')],
    env: {'BUILD': meson.project_build_root(), 'PRELOAD': preload},
    suite: 'clients', protocol: 'tap', is_parallel: false, timeout: 900)
endforeach

client_options = {'env': {'BUILD': meson.project_build_root(), 'PRELOAD': preload}, 'protocol': 'tap',
  'is_parallel': false, 'timeout': 900}
# MPI runs take too long under a sanitizer.
if preload == ''
  test('mpi', find_program('isolated'), args: [bats.full_path(), '--tap', files('mpi.bats')], suite: 'clients',
    kwargs: client_options)
  test('conda', find_program('with-conda-mpi'), args: [files('isolated'), bats.full_path(), '--tap', files('conda.bats')],
    suite: 'conda', kwargs: client_options)
endif
test('builds', find_program('isolated'), args: [bats.full_path(), '--tap', files('builds.bats')], suite: 'clients',
  kwargs: client_options)
