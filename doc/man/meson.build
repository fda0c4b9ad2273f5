scdoc = find_program('scdoc', required: get_option('man'), disabler: true)
foreach page : ['rdmapmd-run.1', 'testrdma.1']
  custom_target(command: scdoc, input: page + '.scd', output: page, feed: true, capture: true,
    install: true, install_dir: get_option('mandir') / 'man1')
endforeach
