# All are unoptimised, which builds in half the time: the work is done in the driver and the model.
executable('ethdev-shell',
    'shell/allocation.cpp',
    'shell/flow.cpp',
    'shell/main.cpp',
    'shell/memory.cpp',
    'shell/port.cpp',
    'shell/traffic.cpp',
    cpp_args: '-DALLOW_EXPERIMENTAL_API',
    dependencies: [dpdk, dl, json, sim_api, threads],
    export_dynamic: true,
    override_options: ['optimization=0'],
)

# DPDK's own examples, unmodified, from where the dpdk-doc package puts their sources.
examples = dpdk.get_variable('prefix') / 'share/dpdk/examples'
vector_code = host_machine.cpu_family() == 'aarch64' ? 'neon' : 'sse'
example_sources = {
    'l2fwd': ['main.c'],
    'l3fwd': [
        'l3fwd_acl.c',
        'l3fwd_em.c',
        'l3fwd_event.c',
        'l3fwd_event_generic.c',
        'l3fwd_event_internal_port.c',
        'l3fwd_fib.c',
        'l3fwd_lpm.c',
        'main.c',
    ],
}
if fs.is_file(examples / 'l3fwd/main.c') and add_languages('c', native: false, required: false)
    foreach name, files : example_sources
        sources = []
        foreach file : files
            sources += examples / name / file
        endforeach
        executable(name, sources,
            c_args: ['-DALLOW_EXPERIMENTAL_API', '-w', '-I' + examples / 'common',
                     '-I' + examples / 'common' / vector_code],
            dependencies: dpdk,
            override_options: ['optimization=0'],
        )
    endforeach
endif
