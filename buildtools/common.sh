# shellcheck shell=bash
# Sourced first by each script. Sets $root, and answers --help with the script's opening comment.

set -euo pipefail

root=$(dirname -- "$(dirname -- "$(realpath -- "${BASH_SOURCE[0]}")")")

# Debian's own, which sees Debian's modules whichever python3 comes first on PATH.
python() {
    /usr/bin/python3 -B "$@"
}

pytest() {
    python -m pytest --numprocesses="$(nproc)" --dist=loadgroup "$@"
}

# fail STATUS MESSAGE
fail() {
    printf '%s: %s\n' "${0##*/}" "$2" >&2
    exit "$1"
}

# configure DIRECTORY [-DOPTION=VALUE...]: sets a build up, or changes its options.
configure() {
    local directory=$root/$1
    shift
    if [[ ! -f $directory/build.ninja ]]; then
        meson setup "$@" "$directory" "$root" >&2
    elif (($# > 0)); then
        meson configure "$@" "$directory" >&2
    fi
}

# The driver, within a build directory.
# shellcheck disable=SC2034
plugin=drivers/net/mlxq/librte_net_mlxq.so

# use_plugin_of DIRECTORY: has the tests load another build's driver. `mlxq plugin` finds a place
# for it that EAL accepts, and looks for it beside itself.
use_plugin_of() {
    cp -- "$root/build/mlxq" "$root/$1/mlxq"
    MLXQ_PLUGIN=$("$root/$1/mlxq" plugin)
    export MLXQ_PLUGIN
}

if [[ ${1-} == --help || ${1-} == -h ]]; then
    sed -n '1d; /^#/!q; s/^# \?//p' -- "$0"
    exit 0
fi
