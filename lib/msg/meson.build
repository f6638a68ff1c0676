isal = dependency('libisal')
msg_headers = declare_dependency(include_directories: 'include')
msg_options = {
    'dependencies': [dpdk, fmt, isal, threads, msg_headers],
    'cpp_args': ['-DALLOW_EXPERIMENTAL_API', '-fno-semantic-interposition'],
    'include_directories': include_directories('..'),  # For host/file_descriptor.h.
    'pic': true,
    # One unit compiles faster than its parts, and lets the compiler inline across them.
    'override_options': ['unity=on', 'unity_size=32', 'optimization=2'],
}

msg_protocol_library = static_library('mlxq-msg-protocol',
    'protocol/atomics.cpp',
    'protocol/business_card.cpp',
    'protocol/connection.cpp',
    'protocol/connection_shares.cpp',
    'protocol/core.cpp',
    'protocol/directory.cpp',
    'protocol/engine.cpp',
    'protocol/engine_accesses.cpp',
    'protocol/engine_calls.cpp',
    'protocol/engine_peers.cpp',
    'protocol/frame.cpp',
    'protocol/inbox.cpp',
    'protocol/initiator.cpp',
    'protocol/matcher.cpp',
    'protocol/outbox.cpp',
    'protocol/peer.cpp',
    'protocol/regions.cpp',
    'protocol/target.cpp',
    kwargs: msg_options,
)
msg_endpoint_library = static_library('mlxq-msg-endpoint',
    'endpoint.cpp',
    'wire/host_address.cpp',
    'wire/local_wire.cpp',
    'wire/port.cpp',
    'wire/shared_rings.cpp',
    'wire/udp_wire.cpp',
    kwargs: msg_options,
)

# The state machine alone, for tests that bring their own clock and wire.
msg_protocol = declare_dependency(
    include_directories: '.',
    dependencies: [dpdk, fmt, isal, msg_headers],
    link_with: msg_protocol_library,
)
msg_dependency = declare_dependency(
    dependencies: msg_options['dependencies'],
    link_with: [msg_endpoint_library, msg_protocol_library],
)

msg_library = shared_library('mlxq-msg',
    link_whole: [msg_endpoint_library, msg_protocol_library],
    dependencies: msg_options['dependencies'],
    link_args: ['-Xlinker', '--version-script=' + meson.current_source_dir() / 'exports.map'],
    link_depends: 'exports.map',
    soversion: 0,
    install: true,
    install_rpath: dpdk_rpath,
)
install_headers('include/mlxq/msg.h', subdir: 'mlxq')
pkgconfig.generate(
    name: 'mlxq-msg',
    description: 'Reliable tagged messages over a DPDK port',
    libraries: ['-L${libdir}', '-lmlxq-msg'],
    requires: 'libdpdk',
)
