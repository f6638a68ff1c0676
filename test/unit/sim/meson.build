sim_gtest = dependency('gtest_main')

test('sim', executable('sim_test', 'card_test.cpp', 'firmware_test.cpp', 'pipeline_test.cpp',
        dependencies: [sim_firmware, sim_gtest],
        override_options: ['optimization=0'],
    ),
    protocol: 'gtest',
)

# It needs `mlxq sim` around it, so test/model runs it.
executable('sim_verbs_test', 'faults_test.cpp', 'kernel_test.cpp',
    dependencies: [sim_api, sim_gtest, ibverbs, dependency('libmlx5')],
    override_options: ['optimization=0'],
)
