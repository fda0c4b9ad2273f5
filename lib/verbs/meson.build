# The facade is our own libibverbs.so.1 and librdmacm.so.1, and the two modules through which they reach the native
# API (see native_api.h). All are built here, since they must be in one directory.
facade_dir = get_option('libdir') / 'rdmapmd'
facade_options = {'gnu_symbol_visibility': 'inlineshidden', 'implicit_include_directories': false}
installed_in_facade = facade_options + {'install': true, 'install_dir': facade_dir}

# The two libraries are preloaded, so they link only the C library and libgcc. They then cost a process little, and
# never come before a libstdc++ that the program brings.
facade_deps = [
  verbs_headers, dependency('threads'),
  declare_dependency(include_directories: [own_headers, public_headers], compile_args: '-DFMT_HEADER_ONLY'),
  fmt.partial_dependency(compile_args: true, includes: true),
]
preloaded_link_args = ['-Wl,--gc-sections', '-Wl,--exclude-libs=libstdc++.a']
if get_option('b_sanitize') == 'none'  # a sanitizer's runtime intercepts the shared one
  preloaded_link_args += '-static-libstdc++'
endif

# The interposed functions are not instrumented, since a sanitizer's runtime calls them before it is initialised.
interposers = static_library('interposers',
  'faults.cpp', 'interpose_bind.cpp', 'interpose_close.cpp', 'interpose_dlopen.cpp', 'interpose_dlsym.cpp',
  'interpose_malloc.cpp', 'interpose_mmap.cpp', 'interpose_discovery.cpp', 'signals.cpp',
  cpp_args: ['-fno-sanitize=all', '-O2'], dependencies: facade_deps, pic: true, kwargs: facade_options)

eal_soname = 'librte_eal.so.@0@'.format(dpdk.version().split('.')[0].to_int() + 1)
facade_libraries = []
foreach name, sources : {
  'ibverbs': files('adapter.cpp', 'biased_lock.cpp', 'capture.cpp', 'command_state.cpp', 'comp_channel.cpp', 'cq.cpp', 'description.cpp',
    'device.cpp', 'device_memory.cpp', 'environment.cpp', 'group.cpp', 'memory.cpp', 'names.cpp', 'native_api.cpp',
    'netlink.cpp', 'newer_verbs.cpp', 'placement.cpp', 'progress_thread.cpp', 'publisher.cpp', 'qp.cpp',
    'region_index.cpp', 'registry.cpp', 'srq.cpp', 'sysfs.cpp', 'wr_batch.cpp', 'xrcd.cpp'),
  'rdmacm': rdmacm_sources,
}
  stubs = custom_target(command: [find_program('generate-stubs.sh'), '@INPUT@', '@OUTPUT@'],
    input: name + '.symbols', output: [name + '.map', name + '_stubs.c'])
  facade_libraries += shared_library(name, sources, stubs[1],
    # A C program may pass any value as an enum, and Clang's UBSan would abort before the facade could refuse it.
    cpp_args: ['-DRDMAPMD_EAL_SONAME="@0@"'.format(eal_soname), get_option('fuzzers') ? '-fno-sanitize=enum' : []],
    # The library is never unloaded, since its threads and handlers may outlive dlclose().
    link_args: [preloaded_link_args, '-Wl,-z,nodelete', '-Wl,--version-script=' + stubs[0].full_path(),
      '-Wl,--no-undefined-version'],
    link_depends: stubs[0], link_with: facade_libraries, link_whole: name == 'ibverbs' ? interposers : [],
    dependencies: facade_deps, soversion: 1, install_rpath: name == 'rdmacm' ? '$ORIGIN' : '',
    kwargs: installed_in_facade)
endforeach

module_options = installed_in_facade + {
  'name_prefix': '', 'link_depends': 'modules/version.map',
  'link_args': ['-Wl,--gc-sections', '-Wl,--version-script=' + meson.current_source_dir() / 'modules/version.map'],
}
# Linking these as libraries would bring in the DPDK that they depend on.
shm_objects = []
foreach library : [rdmadev_core, driver_libs['roce'], driver_libs['common'], cm_lib, transport_lib, wire_lib] + icrc_kernels
  shm_objects += library.extract_all_objects(recursive: false)
endforeach
dpdk_headers = dpdk.partial_dependency(compile_args: true, includes: true)
facade = facade_libraries + [
  custom_target(command: [find_program('generate-tree.sh'), '@OUTPUT@'], output: 'rdmapmd-tree',
    install: true, install_dir: facade_dir),
  shared_library('native-eal', 'modules/eal.cpp', dependencies: [rdmapmd, support], install_rpath: '$ORIGIN/..',
    kwargs: module_options),
  shared_library('native-shm', 'modules/shm.cpp', include_directories: [driver_headers, public_headers],
    objects: shm_objects, dependencies: [support, isal, verbs_headers, dpdk_headers], kwargs: module_options),
]
