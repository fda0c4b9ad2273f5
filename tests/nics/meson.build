wraps = []
foreach name : [
  'eth_allmulticast_enable', 'eth_dev_adjust_nb_rx_tx_desc', 'eth_dev_callback_register', 'eth_dev_configure',
  'eth_dev_flow_ctrl_get', 'eth_dev_flow_ctrl_set', 'eth_dev_get_mtu', 'eth_dev_info_get',
  'eth_dev_priority_flow_ctrl_set', 'eth_dev_reset', 'eth_dev_rx_intr_ctl_q_get_fd', 'eth_dev_rx_intr_disable',
  'eth_dev_rx_intr_enable', 'eth_dev_set_mc_addr_list', 'eth_dev_set_mtu', 'eth_dev_start', 'eth_dev_stop',
  'eth_dev_vlan_filter', 'eth_link_get_nowait', 'eth_rx_queue_setup', 'eth_tx_queue_info_get', 'eth_tx_queue_setup',
  'flow_create', 'flow_destroy',
]
  wraps += '-Wl,--wrap=rte_' + name
endforeach

nics_test = executable('nics_test',
  'bring_up_test.cpp', 'flow_table.cpp', 'interrupts_test.cpp', 'strict_pmd.cpp', 'strict_port.cpp', 'subjects.cpp',
  'traffic_test.cpp',
  include_directories: driver_headers, link_whole: conformance, link_with: eal_main, link_args: wraps,
  dependencies: nodes, kwargs: quick)
test('nics', nics_test, args: '--gtest_filter=-*/roce_*', kwargs: suite)
foreach profile : ['ixgbe', 'vf', 'ena', 'gve', 'mlx5', 'vmxnet3']
  test('conformance-nics-' + profile, nics_test, args: '--gtest_filter=*/roce_' + profile,
    suite: profile == 'ixgbe' ? [] : 'full', kwargs: suite)
endforeach
