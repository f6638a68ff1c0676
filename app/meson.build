# The executable itself is declared at the top, so that it is built as build/mlxq.
app_sources = files(
    'main.cpp',
    'paths.cpp',
    'plugin_command.cpp',
)
app_dependencies = [
    fmt,
    declare_dependency(
        include_directories: '.',
        compile_args: '-DMLXQ_VERSION="@0@"'.format(meson.project_version()),
    ),
]
subdir('bench')
