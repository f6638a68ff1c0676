# shellcheck shell=bash
# Sourced first by each script. Sets $root, and answers --help with the script's opening comment.

set -euo pipefail

# shellcheck disable=SC2034
root=$(dirname -- "$(dirname -- "$(realpath -- "${BASH_SOURCE[0]}")")")

# Debian's own, which sees Debian's modules whichever python3 comes first on PATH.
python() {
    /usr/bin/python3 -B "$@"
}

# fail STATUS MESSAGE
fail() {
    printf '%s: %s\n' "${0##*/}" "$2" >&2
    exit "$1"
}

if [[ ${1-} == --help || ${1-} == -h ]]; then
    sed -n '1d; /^#/!q; s/^# \?//p' -- "$0"
    exit 0
fi
