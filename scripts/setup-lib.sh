# shellcheck shell=bash
# What install.sh and tests/run.sh share. The caller sets $project.

say() { printf '%s\n' "$*" >&2; }
die() {
  say "${0##*/}: $1"
  exit "${2:-1}"
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif [[ -t 0 ]]; then
    sudo "$@"
  else
    sudo -n "$@"
  fi
}

# Fails where there is neither root nor sudo, or no package manager that we know.
system_packages() {
  say "Installing system packages: $*"
  if ! as_root true 2>/dev/null; then
    say "That needs root or sudo."
    return 1
  elif command -v apt-get >/dev/null; then
    as_root apt-get update -qq || true # one broken source should not stop the rest
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >/dev/null
  elif command -v dnf >/dev/null; then
    as_root dnf install -q -y "$@"
  else
    return 1
  fi
}

is_recent() { "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; }

# The system's Python comes first: it outlives version managers, and every user can read it.
make_venv() {
  local python recent=()
  is_recent "$1/bin/python" && "$1/bin/python" -m pip --version &>/dev/null && return
  for python in ${PYTHON:+"$PYTHON"} /usr/bin/python3 python3 python3.{14,13,12,11}; do
    is_recent "$python" && recent+=("$python")
  done
  ((${#recent[@]})) || die "Python 3.11 or newer is needed. Install it, or name it in PYTHON."
  "${recent[0]}" -c 'import ensurepip' 2>/dev/null || system_packages python3-venv || true
  for python in "${recent[@]}"; do
    "$python" -c 'import ensurepip' 2>/dev/null && "$python" -m venv --clear "$1" && return
  done
  die "Python cannot make a virtual environment. Run: sudo apt-get install python3-venv"
}

pip_install() {
  # shellcheck disable=SC2154
  "$1/bin/python" -m pip install --quiet --disable-pip-version-check -c "$project/constraints.txt" "${@:2}"
}

can_build_pystemd() {
  command -v gcc >/dev/null && pkg-config --exists libsystemd 2>/dev/null &&
    [[ -f $("$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]]
}
