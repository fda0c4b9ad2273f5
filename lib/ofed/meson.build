# The library uses only standard verbs, so it runs on the facade and on Linux's stack alike.
install_headers('include/infiniband/verbs.h', subdir: 'rdmapmd-ofed/infiniband')
ofed_lib = shared_library('rdmapmd-ofed', 'xrc.cpp',
  include_directories: 'include', dependencies: [verbs, dependency('threads')],
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'version.map', link_depends: 'version.map',
  version: meson.project_version(), install: true)
ofed = declare_dependency(link_with: ofed_lib, include_directories: 'include', dependencies: verbs)

import('pkgconfig').generate(
  name: 'rdmapmd-ofed',
  description: 'The XRC calls of OFED 1.x',
  subdirs: 'rdmapmd-ofed',
  libraries: ['-L${libdir}', '-lrdmapmd-ofed'],
  requires: 'libibverbs')
