rxe_test = executable('rxe_test', 'interop_test.cpp', 'kernel_node.cpp', 'main.cpp', 'pingpong_test.cpp',
  dependencies: nodes, kwargs: quick)

# The lab takes minutes and needs QEMU, so it runs only when its suite is asked for.
add_test_setup('quick', exclude_suites: 'lab', is_default: true)
add_test_setup('lab')

test('lab-roce', find_program('guest'),
  args: ['-n', 'virtio', '-n', 'e1000e', '-n', 'virtio', files('roce.sh'), meson.project_build_root()],
  depends: [rxe_test, testrdma], suite: 'lab', protocol: 'tap', is_parallel: false, timeout: 900)

test('lab-facade', find_program('guest'),
  args: ['-t', '850', '-n', 'virtio', '-n', 'virtio', files('facade.sh'), meson.project_build_root()],
  depends: [rdmapmd_run, facade], suite: 'lab', protocol: 'tap', is_parallel: false, timeout: 900)
