# What the driver, the doctor, the self-test and the provider know of the machine. It uses no DPDK.
host_library = static_library('mlxq-host',
    'pci_function.cpp',
    'privileges.cpp',
    'problems.cpp',
    dependencies: ibverbs,
    gnu_symbol_visibility: 'hidden',
    override_options: ['unity=on', 'optimization=1'],
    pic: true,
)
host_dependency = declare_dependency(
    include_directories: '..',
    dependencies: ibverbs,
    link_with: host_library,
)
