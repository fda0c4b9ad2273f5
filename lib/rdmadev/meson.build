install_headers('rdmapmd.h')
public_headers = include_directories('.')

rdmadev_lib = static_library('rdmadev',
  'api_cm.cpp', 'api_device.cpp', 'api_group.cpp', 'api_memory.cpp',
  'api_qp.cpp', 'api_srq.cpp',
  'api_unpinned.cpp', 'boundary.cpp', 'devargs.cpp',
  'driver.cpp', 'endpoint.cpp', 'events.cpp', 'mailbox.cpp', 'qp_rules.cpp', 'service.cpp', 'telemetry.cpp',
  'version.cpp',
  cpp_args: get_option('tests').enabled() ? '-g' : [],  # config/abi reads the debug information
  include_directories: public_headers, dependencies: [support, dpdk, verbs_headers], kwargs: internal)
rdmadev = declare_dependency(include_directories: public_headers, dependencies: [support, dpdk, verbs_headers])
