executable('endpoint_test', 'endpoint_test.cpp',
    dependencies: [dpdk, msg_headers, threads, dependency('gtest')],
    link_with: msg_library,
    override_options: ['optimization=0'],
)
