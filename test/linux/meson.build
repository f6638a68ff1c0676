executable('questions',
    'questions.cpp', 'questions_flows.cpp', 'questions_netdev.cpp', 'questions_verbs.cpp',
    dependencies: [fmt, ibverbs, dependency('libmlx5'), dependency('libmnl')],
    cpp_args: '-Wno-missing-field-initializers',
    override_options: ['optimization=0'],
)
