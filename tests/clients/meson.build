ofed_xrc = executable('ofed_xrc', 'ofed_xrc.c', dependencies: [ofed, dependency('threads'), gtest.partial_dependency()])
exit_connected = executable('exit_connected', 'exit_connected.cpp', include_directories: '..',
  dependencies: [support, verbs, dependency('librdmacm')], kwargs: quick)
executable('look', 'look.c', c_args: '-D_GNU_SOURCE', dependencies: verbs)

foreach name : [
  'discovery', 'reports', 'rdma-core', 'benchmarks', 'middleware', 'pyverbs', 'rdmapmd-run', 'storage', 'xrc',
]
  test(name, find_program('isolated'), args: [bats.full_path(), '--tap', files(name + '.bats')],
    env: {'BUILD': meson.project_build_root(), 'PRELOAD': preload},
    suite: 'clients', protocol: 'tap', is_parallel: false, timeout: 900)
endforeach
