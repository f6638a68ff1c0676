fuzz_sources = [
    'captures.cpp',
    'devargs.cpp',
    'entry.cpp',
    'flows.cpp',
    'messages.cpp',
    'model.cpp',
    pcapng_source,
]

executable('mlxq-fuzz', fuzz_sources, get_option('libfuzzer') ? [] : 'random_inputs.cpp',
    dependencies: [stepped_port, sim_core, msg_protocol],
    include_directories: ['../unit/msg', '../../app'],
    link_args: get_option('libfuzzer') ? '-fsanitize=fuzzer' : [],
    override_options: ['optimization=0'],
)
