# shellcheck shell=bash
# Sourced, not run. Installs what building the `rocksdb` crate needs, or says what to install,
# and points cargo at a prebuilt RocksDB when one can be had.

rocksdb_version=11.8.1 # The version that the `rocksdb` crate in Cargo.lock binds.
millstream_cache="${MILLSTREAM_BUILD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/millstream}"

have() { command -v "$1" >/dev/null; }

have_libclang() {
    [ -n "${LIBCLANG_PATH:-}" ] && return
    if [ "$(uname)" = Darwin ]; then
        xcode-select -p >/dev/null 2>&1
        return
    fi
    # bindgen needs both the library and clang's own headers.
    { compgen -G '/usr/lib/llvm-*/lib/libclang[-.][0-9s]*' || compgen -G '/usr/lib*/libclang.so*'; } >/dev/null &&
        { compgen -G '/usr/lib/llvm-*/lib/clang/*/include/stdarg.h' ||
            compgen -G '/usr/lib*/clang/*/include/stdarg.h'; } >/dev/null
}

install_compilers() {
    local command
    if [ "$(uname)" = Darwin ]; then
        command='xcode-select --install'
    elif have apt-get; then
        command='apt-get update && apt-get install -y --no-install-recommends g++ libclang-dev'
    elif have dnf; then
        command='dnf install -y gcc-c++ clang-devel'
    elif have pacman; then
        command='pacman -S --noconfirm --needed gcc clang'
    else
        echo "RocksDB needs a C++ compiler and libclang. Install both, then run this again." >&2
        return 1
    fi
    if [ "$(id -u)" = 0 ]; then
        echo "Installing a C++ compiler and libclang, which RocksDB needs." >&2
        sh -c "$command" >&2
    else
        [ "$(uname)" = Darwin ] || command="sudo sh -c '$command'"
        printf 'RocksDB needs a C++ compiler and libclang. Install them, then run this again:\n\n  %s\n' "$command" >&2
        return 1
    fi
}

# Not `exit`, which would close the terminal of someone who sources this by hand.
{ have c++ && have_libclang; } || install_compilers || return 1

if [ -z "${ROCKSDB_LIB_DIR:-}" ]; then
    prefix="$millstream_cache/rocksdb-$rocksdb_version"
    if [ ! -e "$prefix/complete" ] && have micromamba; then
        echo "Fetching a prebuilt RocksDB $rocksdb_version from conda-forge into $prefix." >&2
        rm -rf "$prefix"
        if micromamba create -y -q -p "$prefix" -c conda-forge "rocksdb=$rocksdb_version" >&2; then
            touch "$prefix/complete"
        fi
    fi
    if [ -e "$prefix/complete" ]; then
        export ROCKSDB_LIB_DIR="$prefix/lib"
    elif ! compgen -G "${CARGO_TARGET_DIR:-target}/*/build/librocksdb-sys-*/out/librocksdb.a" >/dev/null; then
        echo "Building RocksDB from source takes about 28 CPU-minutes, once per profile." >&2
        echo "With micromamba on the PATH, a prebuilt one is fetched in under a minute." >&2
    fi
fi

if [ -n "${ROCKSDB_LIB_DIR:-}" ]; then
    export RUSTFLAGS="${RUSTFLAGS:+$RUSTFLAGS }-C link-arg=-Wl,-rpath,$ROCKSDB_LIB_DIR"
    export RUSTDOCFLAGS="${RUSTDOCFLAGS:+$RUSTDOCFLAGS }-C link-arg=-Wl,-rpath,$ROCKSDB_LIB_DIR"
fi
