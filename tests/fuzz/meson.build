# Any compiler builds this, so that it is linted with the rest. Only Clang links it.
fuzz_targets = static_library('fuzz', 'adapter.cpp', 'main.cpp', 'rings.cpp', 'scenario.cpp', 'text.cpp', 'wire.cpp',
  include_directories: [driver_headers, testrdma_headers], dependencies: [nodes_deps, testrdma_deps],
  build_by_default: false)

if get_option('fuzzers')
  wraps = []
  foreach name : ['arc4random', 'arc4random_uniform', 'rte_malloc_socket', 'rte_zmalloc_socket', 'rte_free',
      'mmap64', 'munmap', 'shmat', 'shmdt']
    wraps += '-Wl,--wrap=' + name
  endforeach
  fuzzer = executable('fuzzer', link_whole: fuzz_targets, link_with: [testrdma_prompt, testrdma_lib],
    link_args: ['-fsanitize=fuzzer', wraps], dependencies: nodes)
  foreach target, runs : {
    'adapter': 300, 'cm': 1500, 'commands': 1500, 'devargs': 10000, 'discovery': 5000, 'frames': 1500, 'rings': 200,
  }
    test('fuzz-' + target, find_program('../clients/isolated'), args: [files('run'), fuzzer, target, runs.to_string()],
      suite: 'fuzz', timeout: 0, priority: target == 'devargs' ? 1 : 0)  # it mostly sleeps
  endforeach
endif
