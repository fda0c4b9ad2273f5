icrc_kernels = []
if host_machine.cpu_family() == 'x86_64'
  foreach bits, flags : {
    '128': ['-msse4.1', '-mpclmul'],
    '256': ['-mavx2', '-mpclmul', '-mvpclmulqdq'],
    '512': ['-mavx512f', '-mavx512vl', '-mpclmul', '-mvpclmulqdq'],
  }
    icrc_kernels += static_library('icrc' + bits, 'icrc_x86.cpp',
      cpp_args: flags + ['-DICRC_BITS=' + bits], dependencies: support, kwargs: internal)
  endforeach
endif

wire_lib = static_library('wire', 'neighbour.cpp', 'frame.cpp', 'icrc.cpp', 'route.cpp', 'tcp.cpp',
  link_with: icrc_kernels, dependencies: [support, isal, verbs_headers], kwargs: internal)
wire = declare_dependency(link_with: wire_lib, dependencies: [support, verbs_headers])
