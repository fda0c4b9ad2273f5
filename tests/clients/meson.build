foreach name : ['rdma-core', 'benchmarks', 'middleware', 'pyverbs', 'rdmapmd-run']
  test(name, find_program('isolated'), args: [bats.full_path(), '--tap', files(name + '.bats')],
    env: {'BUILD': meson.project_build_root(), 'PRELOAD': preload},
    suite: 'clients', protocol: 'tap', is_parallel: false, timeout: 900)
endforeach
