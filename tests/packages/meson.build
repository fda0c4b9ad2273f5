foreach way : ['debian', 'readme', 'subproject']
  test('packages-' + way, bats, args: ['--tap', '--filter', '^' + way, files('packages.bats')],
    suite: 'packages', protocol: 'tap', timeout: 1500)
endforeach
