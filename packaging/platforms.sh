# shellcheck shell=bash disable=SC2034  # the scripts that source this read the variables
# The platforms that are packaged, and how cargo builds for each. Source it from the repository's root.

declare -A triple=(
    [x86_64]=x86_64-unknown-linux-gnu
    [aarch64]=aarch64-unknown-linux-gnu
    [armv7]=armv7-unknown-linux-gnueabihf
    [windows]=x86_64-pc-windows-gnu
)
# What the names of its C compiler and binutils start with.
declare -A toolchain=(
    [x86_64]=x86_64-linux-gnu
    [aarch64]=aarch64-linux-gnu
    [armv7]=arm-linux-gnueabihf
    [windows]=x86_64-w64-mingw32
)
declare -A debian_arch=([x86_64]=amd64 [aarch64]=arm64 [armv7]=armhf)
# On an x86-64 machine.
declare -A debian_packages=(
    [x86_64]="gcc libc6-dev"
    [aarch64]="gcc-aarch64-linux-gnu libc6-dev-arm64-cross"
    [armv7]="gcc-arm-linux-gnueabihf libc6-dev-armhf-cross"
    [windows]=gcc-mingw-w64-x86-64-win32
)

version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)

# PLATFORM: whether Rust's standard library for it is here, or rustup can add it.
add_target() {
    [[ -d $(rustc --print target-libdir --target "${triple[$1]}") ]] ||
        timeout 120 rustup target add "${triple[$1]}" >/dev/null 2>&1
}

# PLATFORM COMMAND ARGS...: cargo, for that platform. Its programs need no library of the system's.
cargo_for() {
    local target=${triple[$1]}
    local key=${target//-/_}
    env "CARGO_TARGET_${key^^}_LINKER=${toolchain[$1]}-gcc" "CC_$key=${toolchain[$1]}-gcc" \
        "CARGO_TARGET_${key^^}_RUSTFLAGS=-Ctarget-feature=+crt-static" \
        cargo "$2" --locked --target "$target" "${@:3}"
}

# PLATFORM: builds its programs with the profile in BSFG_PROFILE, and prints their folder.
# The build has a folder of its own, since cargo would keep the profile `dist` among the packages.
build_for() {
    local profile=${BSFG_PROFILE:-dist} link=()
    if ! command -v "${toolchain[$1]}-gcc" >/dev/null; then
        echo "There is no C compiler for $1. On Debian: apt install ${debian_packages[$1]}" >&2
        return 1
    fi
    add_target "$1" || { echo "rustup cannot add ${triple[$1]}." >&2 && return 1; }
    local -x CARGO_INCREMENTAL=0
    local options=(--profile "$profile" --target-dir target/packaging -p bsfg-gateway)
    # On 32-bit Arm, a large static program that GNU ld 2.40 has linked crashes before `main`.
    [[ $1 != armv7 ]] || link=(-Clink-arg=-fuse-ld=gold)
    # Packed, its relocations take a megabyte less of memory. That needs glibc 2.36 to build.
    [[ $1 != x86_64 ]] || link=(-Clink-arg=-zpack-relative-relocs)
    cargo_for "$1" rustc "${options[@]}" --bin bsfg -- "${link[@]}" >&2 || return
    # With the gateway's features, so that no dependency is built again.
    [[ $1 == windows ]] || cargo_for "$1" build "${options[@]}" -p bsfg-edge --bin bsfg-edge >&2 || return
    echo "$PWD/target/packaging/${triple[$1]}/${profile/#dev/debug}"
}
