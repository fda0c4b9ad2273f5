install_headers('rdmapmd.h')
public_headers = include_directories('.')

rdmadev = declare_dependency(include_directories: public_headers, dependencies: [support, dpdk, verbs_headers])
rdmadev_core = static_library('rdmadev',
  'api_cm.cpp', 'api_comp_channel.cpp', 'api_device.cpp', 'api_group.cpp', 'api_memory.cpp',
  'api_names.cpp', 'api_qp.cpp', 'api_srq.cpp', 'api_unpinned.cpp', 'boundary.cpp', 'devargs.cpp', 'diagnostics.cpp',
  'driver.cpp', 'endpoint.cpp', 'events.cpp', 'keepalive.cpp', 'mailbox.cpp', 'qp_rules.cpp', 'service.cpp',
  'version.cpp',
  cpp_args: get_option('tests').enabled() ? '-g' : [],  # config/abi reads the debug information
  dependencies: rdmadev, kwargs: internal)
# Telemetry and tracepoints stand apart, since the facade's module for shared memory has neither.
rdmadev_lib = [rdmadev_core, static_library('telemetry', 'telemetry.cpp', dependencies: rdmadev, kwargs: internal)]
foreach name : ['emit', 'register']  # the two expand the same macros differently, so they cannot be one unity build
  rdmadev_lib += static_library('trace_' + name, 'tracepoints' / name + '.c', c_args: '-DALLOW_EXPERIMENTAL_API',
    dependencies: dpdk, pic: true)
endforeach
