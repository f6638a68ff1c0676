# Unoptimised, which builds in half the time: the work is done in the driver and the model.
executable('ethdev-shell',
    'shell/flow.cpp',
    'shell/main.cpp',
    'shell/memory.cpp',
    'shell/port.cpp',
    'shell/traffic.cpp',
    cpp_args: '-DALLOW_EXPERIMENTAL_API',
    dependencies: [dpdk, dl, json, sim_api],
    override_options: ['optimization=0'],
)
