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
  elif command -v zypper >/dev/null; then
    as_root zypper --quiet --non-interactive install "$@"
  elif command -v pacman >/dev/null; then
    as_root pacman --sync --needed --noconfirm "$@"
  else
    return 1
  fi
}

# What building pystemd needs, given the versions of our Python and of the system's `python3`, such as 3.12.
pystemd_packages() {
  local python=python$1
  [[ $1 != "$2" ]] || python=python3
  if command -v apt-get >/dev/null; then
    echo pkg-config gcc "$python-dev" libsystemd-dev
  elif command -v zypper >/dev/null; then
    echo pkg-config gcc "python${1/./}-devel" systemd-devel
  elif command -v pacman >/dev/null; then
    echo pkgconf gcc systemd-libs
  else
    echo pkgconf-pkg-config gcc "$python-devel" systemd-devel
  fi
}

version_of() { "$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null; }

# A link such as /usr/bin/python3 moves on with the system, and would leave the environment's packages behind.
versioned() { "$1" -c 'import os, sys; print(os.path.realpath(sys.executable))'; }

is_recent() { "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; }

# The system's Python comes first: it outlives version managers, and every user can read it.
make_venv() {
  local python recent=()
  if is_recent "$1/bin/python" && "$1/bin/python" -m pip --version &>/dev/null; then
    # An earlier install may have linked to `python3`. Pin it in place, since units run from it.
    [[ ! -L $1/bin/python ]] || ln -sfn "$(versioned "$1/bin/python")" "$1/bin/python"
    return
  fi
  for python in ${PYTHON:+"$PYTHON"} /usr/bin/python3 python3 python3.{15,14,13,12,11}; do
    is_recent "$python" && recent+=("$python")
  done
  ((${#recent[@]})) || die "Python 3.11 or newer is needed. Install it, or name it in PYTHON."
  "${recent[0]}" -c 'import ensurepip' 2>/dev/null || system_packages python3-venv || true
  for python in "${recent[@]}"; do
    "$python" -c 'import ensurepip' 2>/dev/null && "$(versioned "$python")" -m venv --clear "$1" && return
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
