foreach name : ['forwarder', 'reflector_test']
    executable(name, name + '.cpp', dependencies: [dpdk, sim_api])
endforeach
executable('greet', 'greet.cpp', dependencies: [dpdk, msg_headers], link_with: msg_library)

install_data(
    'Makefile',
    'forwarder.cpp',
    'greet.cpp',
    'l3fwd-ci',
    'reflector_test.cpp',
    'routes.pcap',
    install_dir: get_option('datadir') / 'doc/mlxq/examples',
)
