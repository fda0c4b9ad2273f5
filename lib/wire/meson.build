icrc_widths = {
  'x86_64': {
    '128': ['-msse4.1', '-mpclmul'],
    '128v': ['-mavx', '-mpclmul'],  # the same width in fewer instructions
    '256': ['-mavx2', '-mpclmul', '-mvpclmulqdq'],
    '512': ['-mavx512f', '-mavx512vl', '-mpclmul', '-mvpclmulqdq'],
  },
  'aarch64': {'128': ['-march=armv8-a+crc+crypto']},
}
icrc_kernels = []
foreach bits, flags : icrc_widths.get(host_machine.cpu_family(), {})
  icrc_kernels += static_library('icrc' + bits, 'icrc_folding.cpp',
    cpp_args: flags + ['-DICRC_BITS=' + bits.strip('v')], dependencies: support, kwargs: internal)
endforeach

wire_lib = static_library('wire', 'neighbour.cpp', 'frame.cpp', 'icrc.cpp', 'route.cpp', 'tcp.cpp',
  link_with: icrc_kernels, dependencies: [support, isal, verbs_headers], kwargs: internal)
wire = declare_dependency(link_with: wire_lib, dependencies: [support, verbs_headers])
