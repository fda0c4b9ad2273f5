# The program finds the facade by being linked with it. It uses an RPATH, which unlike a RUNPATH comes before
# LD_LIBRARY_PATH.
rdmapmd_run = executable('rdmapmd-run', 'main.cpp', 'supervisor.cpp',
  link_with: facade[0], link_args: [preloaded_link_args, '-Wl,--disable-new-dtags'],
  dependencies: [facade_deps, dependency('libpcap', include_type: 'system').partial_dependency(compile_args: true, includes: true)],
  install: true, install_rpath: installed_rpath / 'rdmapmd')
