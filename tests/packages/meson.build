foreach way : ['debian', 'readme', 'subproject']
  test('packages-' + way, bats, args: ['--tap', '--filter', '^' + way, files('packages.bats')],
    suite: ['packages', way == 'subproject' ? 'full' : []], protocol: 'tap', timeout: 1500)
endforeach
