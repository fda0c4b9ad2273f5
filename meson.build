project('rdmapmd', 'c', 'cpp',
  version: '0.1.0',  # lib/rdmadev/rdmapmd.h repeats it, and the build checks that they agree
  license: 'BSD-3-Clause',
  meson_version: '>= 1.0.0',
  default_options: [
    'cpp_std=gnu++20', 'c_std=gnu11', 'warning_level=2', 'optimization=2', 'debug=false',
    'pkgconfig.relocatable=true',
    # Most of a file's compile time goes to its headers, so each target is a unity build.
    'unity=on', 'unity_size=1000',
  ],
)

cpp = meson.get_compiler('cpp')
add_project_arguments(
  '-DRDMAPMD_VERSION="@0@"'.format(meson.project_version()),
  '-Wconversion', '-Wshadow',
  '-Wno-missing-field-initializers',  # designated initializers leave the rest zero on purpose
  language: ['c', 'cpp'])

dpdk = dependency('libdpdk', version: '>= 22.11', include_type: 'system')
verbs = dependency('libibverbs')
# The library uses only the types of libibverbs, and does not link it. The real one may be in the same
# process, for DPDK's Mellanox PMDs.
verbs_headers = verbs.partial_dependency(compile_args: true, includes: true)
dependency('librdmacm')  # likewise
isal = dependency('libisal')
cpp.has_header('tl/expected.hpp', required: true)
fmt = dependency('fmt', version: '>= 9')
own_headers = include_directories('config', 'lib')
support = declare_dependency(include_directories: own_headers, dependencies: [fmt, dependency('threads')])

# SLP vectorization merges loads of fields that were just stored one by one. That defeats store-to-load
# forwarding, and stalls the data path.
add_project_arguments('-fno-tree-slp-vectorize', '-fno-plt', language: 'cpp')
# The facade's libraries link only the functions that they reach.
add_project_arguments('-ffunction-sections', '-fdata-sections', language: 'cpp')
# An unoptimised build, and the fuzzers' build, let the card models check the drivers' memory barriers.
if get_option('optimization') == '0' or get_option('fuzzers')
  add_project_arguments('-DRDMAPMD_BARRIER_HOOKS', language: 'cpp')
endif
# Instrumenting the flattened data path takes ten minutes and gigabytes, so the attribute becomes a harmless one.
if get_option('b_sanitize') != 'none'
  add_project_arguments('-Dflatten=hot', language: 'cpp')
endif
if get_option('fuzzers')
  add_project_arguments('-fsanitize=fuzzer-no-link', '-Wno-deprecated-declarations',  # in GCC 12's stable_sort
    '-fsanitize-coverage-ignorelist=' + meson.current_source_dir() / 'tests/fuzz/coverage-ignorelist',
    '-Wno-unused-command-line-argument',  # the ignore list is unused in a target with -fno-sanitize=all
    '-D__SANITIZE_ADDRESS__',  # the tests look for GCC's macro, which Clang lacks
    language: 'cpp')
  # The coverage tables must not keep alive the functions that the facade's libraries do not reach.
  add_project_link_arguments('-Wl,-z,start-stop-gc', language: 'cpp')
endif
internal = {'pic': true, 'gnu_symbol_visibility': 'inlineshidden', 'implicit_include_directories': false}
if meson.is_subproject()
  # A subproject's default options do not hold for these.
  internal += {'override_options': ['cpp_std=gnu++20', 'unity=on', 'unity_size=1000']}
endif

subdir('lib/wire')
subdir('lib/transport')
subdir('lib/rdmadev')
subdir('lib/cm')
subdir('lib/pci')
subdir('drivers')

version_map = meson.current_source_dir() / 'lib/rdmadev/version.map'
librdmapmd = shared_library('rdmapmd',
  link_whole: [rdmadev_lib, drivers],
  # EAL keeps callbacks into the library, so dlclose() must not unmap it.
  link_args: ['-Wl,--version-script=' + version_map, '-Wl,-z,nodelete'], link_depends: version_map,
  version: meson.project_version(), install: true)
rdmapmd = declare_dependency(
  link_with: librdmapmd, include_directories: public_headers, dependencies: [dpdk, verbs_headers])

meson.override_dependency('rdmapmd', rdmapmd)

static_library('rdmapmd', link_whole: [rdmadev_lib, drivers], install: true)

# With --static the archive must come before the shared library, which is then not needed. A file's Libs come before its
# own Libs.private, so the shared library is in a second file, as DPDK's are. Its flag has one dash, because pkgconf
# would drop it as a repeat of DPDK's own --as-needed.
pkgconfig = import('pkgconfig')
pkgconfig.generate(
  name: 'rdmapmd-libs', description: 'A part of rdmapmd.pc, which is the one to use',
  libraries: ['-Wl,-as-needed', '-L${libdir}', '-lrdmapmd'])
pkgconfig.generate(
  name: 'rdmapmd', description: 'RDMA as a DPDK poll-mode driver', requires: ['rdmapmd-libs', 'libdpdk'],
  libraries_private: ['-L${libdir}', '-l:librdmapmd.a', '-lfmt', '-lisal', '-lstdc++', '-lm'])

# A relative rpath lets the installed programs find the library under any prefix.
installed_rpath = '$ORIGIN/..' / get_option('libdir')

# A project that has this one as its subproject gets the library alone.
if meson.is_subproject()
  subdir_done()
endif

subdir('lib/rdmacm')
subdir('lib/verbs')
subdir('lib/ofed')
subdir('app/rdmapmd-run')
subdir('app/testrdma')
subdir('app/examples')
subdir('doc/man')
subdir('tests/models')
if get_option('benchmarks')
  subdir('bench')
endif
subdir('tests')
