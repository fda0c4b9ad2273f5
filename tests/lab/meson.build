# A test in the suite `full` repeats another's kind of check on more variants, and CI's short run leaves it out.
rxe_test = executable('rxe_test', 'interop_test.cpp', 'kernel_node.cpp', 'main.cpp', 'pingpong_test.cpp',
  dependencies: nodes, kwargs: quick)

foreach name, run : {'lab-roce': ['e1000e', []], 'lab-roce-virtio': ['virtio', 'full']}
  test(name, find_program('guest'),
    args: ['-n', 'virtio', '-n', 'e1000e', '-n', 'virtio', files('roce.sh'), meson.project_build_root(), run[0]],
    depends: [rxe_test, testrdma], suite: ['lab', 'lab-roce', run[1]], protocol: 'tap', is_parallel: false, timeout: 900)
endforeach

idle_port = executable('idle_port', 'idle_port.cpp', dependencies: rdmapmd, kwargs: quick)
foreach name, nics : {'lab-nics-intel': ['e1000', 'e1000e'], 'lab-nics-virtual': ['virtio', 'vmxnet3']}
  test(name, find_program('guest'),
    args: ['-t', '850', '-n', 'virtio', '-n', nics[0], '-n', nics[1], files('nics.sh'), meson.project_build_root(),
      'plain vlan link idle', nics],
    depends: [idle_port, testrdma], suite: ['lab', 'lab-nics', 'full'], protocol: 'tap', is_parallel: false, timeout: 900)
endforeach

foreach name, run : {'lab-facade': ['tests', []], 'lab-facade-programs': ['programs', 'full']}
  test(name, find_program('guest'),
    args: ['-t', '850', '-n', 'virtio', '-n', 'virtio', files('facade.sh'), meson.project_build_root(), run[0]],
    depends: [rdmapmd_run, facade, facade_test, exit_connected], suite: ['lab', 'lab-facade', run[1]], protocol: 'tap',
    is_parallel: false, timeout: 900)
endforeach

test('lab-udp', find_program('guest'), args: ['-n', 'virtio', '-n', 'virtio', files('udp.sh'), meson.project_build_root()],
  depends: [rdmapmd_run, facade], suite: ['lab', 'lab-udp'], protocol: 'tap', is_parallel: false, timeout: 900)

on_vfio = static_library('on_vfio', 'pinning_test.cpp', 'subjects.cpp', include_directories: driver_headers,
  dependencies: nodes_deps, override_options: 'optimization=1')
card_programs = [
  executable('vfio_conformance_test', link_whole: [on_vfio, conformance], link_with: eal_main, dependencies: nodes),
  executable('vfio_reliability_test', link_whole: [on_vfio, walk, on_any_fabric], link_with: eal_main, link_args: wraps,
    dependencies: nodes),
  executable('exercise', 'exercise.cpp', dependencies: [support, verbs], kwargs: quick),
  executable('path_client', 'path_client.cpp', dependencies: [support, verbs, dependency('librdmacm')], kwargs: quick),
  executable('compare_traces', 'compare_traces.cpp', dependencies: support, override_options: 'optimization=1'),
]
# A guest with models takes one core. The longest come first, so that the cores end together.
foreach name, run : {
  'lab-mlx4-programs': [['linux', 'wire', 'tools'], 'full'],
  'lab-mlx4-conformance': ['conformance', 'full'],
  'lab-mlx4': ['traces', []],
}
  test(name, find_program('guest'),
    args: ['-t', '1150', '-n', 'virtio', '-w', with_models, '-c', 'connectx3-pro', '-c', 'connectx3-pro',
      '-c', 'connectx3', '-c', 'connectx3', files('mlx4.sh'), meson.project_build_root(), run[0]],
    depends: [card_programs, ofed_xrc, ramdisk, testrdma, rdmapmd_run, facade], suite: ['lab', 'lab-mlx4', run[1]],
    protocol: 'tap', timeout: 1200)
endforeach

test('lab-mlx5-programs', find_program('guest'),
  args: ['-t', '850', '-w', with_models, '-c', 'connectx4-lx', '-c', 'connectx6-dx-vf', '-c', 'connectx6-dx',
    '-c', 'connectx4-lx-vf', files('mlx5.sh'), meson.project_build_root(), 'linux'],
  suite: ['lab', 'lab-mlx5', 'full'], protocol: 'tap', timeout: 900)

testrdma_peer = executable('testrdma_peer', 'testrdma_peer.cpp',
  dependencies: [support, verbs, dependency('librdmacm')], kwargs: quick)
vfs = ['-c', 'connectx6-dx-vf', '-c', 'connectx6-dx-vf']
pfs = ['-c', 'connectx4-lx', '-c', 'connectx4-lx']
foreach name, run : {
  'lab-mlx5-wire': [[vfs, pfs], ['traces', 'wire', 'tools'], 'full'],
  'lab-mlx5-walks': [vfs, 'walks', 'full'],
  'lab-mlx5-faults': [vfs, 'faults', 'full'],
  'lab-mlx5-conformance': [vfs, 'conformance', 'full'],
  'lab-mlx5': [vfs, 'srq', []],
}
  test(name, find_program('guest'),
    args: ['-t', '1150', '-n', 'virtio', '-w', with_models, run[0], files('mlx5-native.sh'), meson.project_build_root(), run[1]],
    depends: [card_programs, ramdisk, testrdma_peer, testrdma, rdmapmd_run, facade], suite: ['lab', 'lab-mlx5', run[2]],
    protocol: 'tap', timeout: 1200)
endforeach

# Linux only loads on the Ex, whose cable is at its second port.
lx = ['-c', 'infinihost3-lx', '-c', 'infinihost3-lx']
ib = ['-c', 'connectx3-ib', '-c', 'connectx3-ib']
foreach name, run : {
  'lab-mthca': [[lx, lx, '-c', 'infinihost3-ex'], ['mthca', 'traces', 'linux', 'wire'], 'full'],
  'lab-mlx4_ib': [[ib, ib], ['mlx4', 'traces', 'linux', 'wire'], 'full'],
  'lab-mthca-conformance': [lx, ['mthca', 'conformance'], 'full'],
  'lab-mlx4_ib-conformance': [ib, ['mlx4', 'conformance'], 'full'],
  # The rules that depend most on VFIO itself: DMA mappings, interrupts and the device's life cycle.
  'lab-mthca-vfio': [lx, ['mthca', 'conformance', '*Pinning.*:*Memory.*:*CompChannels.*:*Devices.*:*Sends.*:*Rdma.*'], []],
}
  test(name, find_program('guest'),
    args: ['-t', '850', '-w', with_models, run[0], files('infiniband.sh'), meson.project_build_root(), run[1]],
    depends: [card_programs, testrdma, rdmapmd_run, facade], suite: ['lab', 'lab-' + name.split('-')[1], run[2]],
    protocol: 'tap', timeout: 900)
endforeach

foreach name, run : {
  'lab-cxgb4-programs': [['linux', 'tools'], 'full'],
  'lab-cxgb4-conformance': ['conformance', 'full'],
  'lab-cxgb4': [['wire', 'traces'], []],
}
  test(name, find_program('guest'),
    args: ['-t', '850', '-w', with_models, '-c', 't6-memfree', '-c', 't6-initialised', '-c', 't6-memfree',
      files('cxgb4.sh'), meson.project_build_root(), run[0]],
    depends: [card_programs, ramdisk, testrdma_peer, testrdma, rdmapmd_run, facade],
    suite: ['lab', 'lab-cxgb4', run[1]], protocol: 'tap', timeout: 900)
endforeach

test('lab-kv', find_program('kv'), args: meson.project_build_root(), depends: with_models, suite: ['lab', 'lab-kv', 'full'],
  protocol: 'tap', timeout: 900)

# Later kernels pin a read-only region as the program needs it, whatever we do.
test('lab-cxgb4-pinning', find_program('guest'),
  args: ['-k', '6.1', '-w', with_models, '-c', 't6', '-c', 't6-initialised', files('cxgb4.sh'),
    meson.project_build_root(), 'pinning'],
  depends: card_programs, suite: ['lab', 'lab-cxgb4', 'full'], protocol: 'tap', timeout: 900)

# An InfiniBand card has a second of its kind at the other end of its cable.
foreach name, run : {
  'lab-selftest-mlx4': ['ethernet', ['connectx3-pro', 'connectx3-pro', 'connectx3', 'connectx3']],
  'lab-selftest-mlx5': ['ethernet', ['connectx4-lx', 'connectx6-dx', 'connectx4-lx-vf', 'connectx6-dx-vf']],
  'lab-selftest-cxgb4': ['ethernet', ['t6', 't6-initialised', 't6-memfree', 't6-memfree']],
  'lab-selftest-infiniband': ['infiniband', ['infinihost3-lx', 'infinihost3-ex', 'connectx3-ib']],
}
  cards = []
  foreach card : run[1]
    cards += run[0] == 'infiniband' ? ['-c', card, '-c', card] : ['-c', card]
  endforeach
  test(name, find_program('guest'),
    args: ['-t', '850', '-w', with_models, cards, files('selftest.sh'), meson.project_build_root(), run],
    depends: testrdma, suite: ['lab', 'lab-selftest', 'full'], protocol: 'tap', timeout: 900)
endforeach
