# The facade is our own libibverbs.so.1 and librdmacm.so.1, on rdmapmd's public API. Both libraries are built here,
# since rdmapmd-run needs them in one directory.
facade_dir = get_option('libdir') / 'rdmapmd'
facade_deps = [rdmapmd, support]
facade = []

# The interposed functions are not instrumented, since a sanitizer's runtime calls them before it is initialised.
interposers = static_library('interposers',
  'faults.cpp', 'interpose_close.cpp', 'interpose_dlsym.cpp', 'interpose_malloc.cpp', 'interpose_mmap.cpp',
  cpp_args: ['-fno-sanitize=all', '-O2'], dependencies: facade_deps, pic: true, gnu_symbol_visibility: 'inlineshidden',
  implicit_include_directories: false)

foreach name, sources : {
  'ibverbs': files('adapter.cpp', 'biased_lock.cpp', 'cq.cpp', 'device.cpp', 'environment.cpp', 'memory.cpp',
    'names.cpp', 'qp.cpp', 'region_index.cpp', 'registry.cpp', 'srq.cpp', 'sysfs.cpp', 'wr_batch.cpp', 'xrcd.cpp'),
  'rdmacm': rdmacm_sources,
}
  installed = dependency('lib' + name).get_variable('libdir') / 'lib' + name + '.so.1'
  stubs = custom_target(command: [find_program('generate-stubs.sh'), '@INPUT@', '@OUTPUT@'],
    input: installed, output: [name + '.map', name + '_stubs.c'])
  facade += shared_library(name, sources, stubs[1],
    # The library is never unloaded, since its threads and handlers may outlive dlclose().
    link_args: ['-Wl,-z,nodelete', '-Wl,--version-script=' + stubs[0].full_path()],
    link_depends: stubs[0], link_with: facade, link_whole: name == 'ibverbs' ? interposers : [],
    dependencies: facade_deps, gnu_symbol_visibility: 'inlineshidden', implicit_include_directories: false,
    soversion: 1, install: true, install_dir: facade_dir, install_rpath: '$ORIGIN:$ORIGIN/..')
endforeach
