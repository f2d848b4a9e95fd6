# Sourced by the other scripts, with $root set. Defines `prepare_environment [EXTRA]`, which creates
# .venv on first use and again whenever the requirements change.

venv="$root/.venv"

# Prints the value of pip's setting $1. $pip_config is the output of `pip config list`.
get_pip_setting() {
    local section
    for section in :env: install global; do # In order of precedence.
        sed -n "s/^$section\.$1='\(.*\)'$/\1/p" <<<"$pip_config"
    done | sed -n '1s/\\n/ /g; 1p' | xargs
}

run_pip() {
    "$venv/bin/python" -m pip "$@" --quiet --disable-pip-version-check \
        --constraint "$root/constraints.txt" >>"$venv/install.log" 2>&1
}

# uv is several times as fast as pip, but does not read pip's index settings, so they are passed on.
install_with_uv() (
    pip_config="$("$venv/bin/python" -m pip config list)"
    export UV_INDEX_URL="$(get_pip_setting index-url)"
    export UV_EXTRA_INDEX_URL="$(get_pip_setting extra-index-url)"
    export UV_FIND_LINKS="$(get_pip_setting find-links | tr ' ' ,)"
    export UV_INDEX_STRATEGY=unsafe-best-match # As pip does, consider every index.
    export UV_COMPILE_BYTECODE="${UV_COMPILE_BYTECODE:-1}"
    [ -z "$(get_pip_setting no-index)" ] || set -- --no-index "$@"
    "$venv/bin/uv" pip install --quiet --no-config --system-certs --python "$venv/bin/python" \
        --constraint "$root/constraints.txt" "$@"
)

# pip is the fallback for a platform without uv, or a network that needs pip's other settings.
install_packages() {
    install_with_uv "$@" >>"$venv/install.log" 2>&1 || run_pip install "$@"
}

exit_with_install_log() {
    tail -n 20 "$venv/install.log" >&2
    echo "error: setting up failed; the full log is $venv/install.log" >&2
    exit 1
}

find_python() {
    for python in ${PYTHON:-python3 python3.13 python3.12 python3.11}; do
        if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            return
        fi
    done
    echo "error: asrlm needs Python 3.11 or newer; set PYTHON to one" >&2
    exit 1
}

# On Linux, plain `torch` is the CUDA build, several gigabytes that only a GPU can use.
install_torch() {
    if [ "$(uname)" = Linux ] && ! nvidia-smi -L >/dev/null 2>&1; then
        local cpu_build
        cpu_build="$(grep '^torch==' "$root/constraints.txt")+cpu"
        install_packages --no-deps "$cpu_build" ||
            install_packages --no-deps --index-url https://download.pytorch.org/whl/cpu "$cpu_build" ||
            echo "PyTorch's CPU build is unavailable; installing the larger standard build." >&2
    fi
}

# kenlm has no published wheel, so one is built while the other packages download.
install_development_packages() {
    run_pip wheel --no-deps --wheel-dir "$venv/wheels" kenlm &
    local build_pid=$!
    install_packages --editable "$root[dev]" || exit_with_install_log
    if ! wait "$build_pid" || ! install_packages --no-index --find-links "$venv/wheels" kenlm; then
        echo "kenlm needs a C++ compiler; the tests that compare with it will skip." >&2
    fi
}

prepare_environment() {
    local stamp="$venv/ready${1:+-$1}" expected
    expected="$root $(cat "$root/setup.cfg" "$root/constraints.txt" | cksum)"
    if [ "$(cat "$stamp" 2>/dev/null)" != "$expected" ]; then
        echo "Setting up $venv, once; this takes a minute or two." >&2
        if ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
            find_python
            "$python" -m venv "$venv" >&2
        fi
        run_pip install --only-binary uv uv || true
        install_torch
        if [ "${1:-}" = dev ]; then
            install_development_packages
        else
            install_packages --editable "$root${1:+[$1]}" || exit_with_install_log
        fi
        # Installers compile no bytecode for an editable package.
        "$venv/bin/python" -m compileall -q "$root/asrlm" >>"$venv/install.log" 2>&1 || true
        echo "$expected" | tee "$venv/ready" >"$stamp"
    fi
}
