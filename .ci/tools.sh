# shellcheck shell=bash
# Installs the outside tools that are missing. Sourced by .ci/run.

# Takes pairs of a command and the Debian package that has it.
need() {
    local missing=() root=()
    while (($#)); do
        command -v "$1" >/dev/null || missing+=("$2")
        shift 2
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || root=(sudo)
    "${root[@]}" apt-get update -qq
    DEBIAN_FRONTEND=noninteractive "${root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

need git git shellcheck shellcheck
command -v cargo-nextest >/dev/null || cargo install --locked cargo-nextest
