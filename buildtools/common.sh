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

# fetch_source PACKAGE VERSION: downloads a Debian source package into the current directory, which
# must be a scratch one. Needs no root, and leaves apt's settings alone.
fetch_source() (
    local number=0 file index apt
    mkdir -p sources lists/partial cache aside

    # The machine's own Debian sources, as sources of source packages.
    shopt -s nullglob
    for file in /etc/apt/sources.lis[t] /etc/apt/sources.list.d/*.{list,sources}; do
        number=$((number + 1))
        sed -E 's/^deb /deb-src /; s/^Types:.*/Types: deb-src/' "$file" \
            >"sources/$number.${file##*.}"
    done
    apt=(apt-get -qq -o Dir::Etc::sourcelist=/dev/null -o "Dir::Etc::sourceparts=$PWD/sources"
        -o "Dir::State::lists=$PWD/lists" -o "Dir::Cache=$PWD/cache"
        -o "APT::Sandbox::User=$(id -un)")

    # Sources that fail here need not be the one that has the package.
    "${apt[@]}" update >update.log 2>&1 || true

    # Several suites may list the version, and apt would ask only the first, whose mirror may
    # lack it.
    find lists -maxdepth 1 -name '*_Sources*' -exec mv --target-directory=aside {} +
    for index in aside/*; do
        mv "$index" lists
        "${apt[@]}" source --download-only "$1=$2" >>update.log 2>&1 && return
        rm -f "lists/${index##*/}" cache/*.bin
    done
    cat update.log >&2
    return 1
)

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
