# Both libraries of the facade are built here, since rdmapmd-run needs them in one directory.
facade_dir = get_option('libdir') / 'rdmapmd'
facade_deps = [rdmapmd, support]
facade = []

# A sanitizer's runtime calls these before it is ready for code that it has instrumented.
interposers = static_library('interposers', 'closing.cpp', 'faults.cpp', 'heap.cpp', 'unmapping.cpp',
  cpp_args: ['-fno-sanitize=all', '-O2'], dependencies: facade_deps, pic: true, gnu_symbol_visibility: 'inlineshidden',
  implicit_include_directories: false)

foreach name, sources : {
  'ibverbs': files('adapter.cpp', 'control.cpp', 'cq.cpp', 'device.cpp', 'environment.cpp', 'files.cpp', 'lock.cpp',
    'memory.cpp', 'names.cpp', 'qp.cpp', 'region_index.cpp', 'srq.cpp', 'work_requests.cpp', 'xrcd.cpp'),
  'rdmacm': rdmacm_sources,
}
  installed = dependency('lib' + name).get_variable('libdir') / 'lib' + name + '.so.1'
  stand_in = custom_target(command: [find_program('stand-in.sh'), '@INPUT@', '@OUTPUT@'],
    input: installed, output: [name + '.map', name + '_refusals.c'])
  facade += shared_library(name, sources, stand_in[1],
    # It is never unloaded, since its threads and handlers may outlive dlclose().
    link_args: ['-Wl,-z,nodelete', '-Wl,--version-script=' + stand_in[0].full_path()],
    link_depends: stand_in[0], link_with: facade, link_whole: name == 'ibverbs' ? interposers : [],
    dependencies: facade_deps, gnu_symbol_visibility: 'inlineshidden', implicit_include_directories: false,
    soversion: 1, install: true, install_dir: facade_dir, install_rpath: '$ORIGIN:$ORIGIN/..')
endforeach
