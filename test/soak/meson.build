executable('mlxq-soak', 'frames.cpp', 'main.cpp', 'soak.cpp',
    dependencies: stepped_port,
    override_options: ['optimization=1'],
)
