executable('endpoint_test', 'endpoint_test.cpp',
    dependencies: [dpdk, msg_headers, threads, dependency('gtest')],
    link_with: msg_library,
    override_options: ['optimization=0'],
)
executable('greet', '../../app/examples/greet.cpp', dependencies: [dpdk, msg_headers], link_with: msg_library)
