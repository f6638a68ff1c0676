# What the benchmark's worker, the self-test's worker, the soak and the fuzzers need to run a port.
harness_base = declare_dependency(
    compile_args: ['-DALLOW_EXPERIMENTAL_API', '-Wno-missing-field-initializers'],
    dependencies: [dpdk, fmt],
    include_directories: '..',
)
harness = declare_dependency(
    dependencies: harness_base,
    link_with: static_library('mlxq-harness', 'ethdev.cpp', 'frames.cpp',
        cpp_args: '-fno-strict-aliasing',  # Frames are built as bytes and summed as words.
        dependencies: harness_base,
        override_options: ['optimization=2'],
    ),
)
