executable('mpi-semantics', 'semantics.cpp', 'windows.cpp',
    dependencies: [mpi, threads],
    override_options: ['unity=on', 'optimization=0'],
)

executable('fabric_test', 'fabric_accesses.cpp', 'fabric_sockets.cpp', 'fabric_test.cpp',
    # libfabric 2 deprecates poll sets, which programs still use.
    cpp_args: ['-Wno-missing-field-initializers', '-Wno-deprecated-declarations'],
    dependencies: [libfabric, dependency('gtest_main')],
    override_options: ['unity=on', 'optimization=0'],
)

executable('memif-closing', 'memif_closing.cpp',
    dependencies: libfabric,
    override_options: ['optimization=0'],
)
