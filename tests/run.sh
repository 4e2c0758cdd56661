#!/usr/bin/env bash
# Usage: tests/run.sh [PYTEST ARGUMENTS]
#
# Installs what the tests need, then runs the linters and pytest, on real systemd and real tmux.
set -euo pipefail
project=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cd "$project"
# shellcheck source=scripts/setup-lib.sh
. scripts/setup-lib.sh

packages=(
  gcc pkg-config python3-dev python3-venv libsystemd-dev
  systemd dbus-user-session iproute2 procps tmux git curl time shellcheck
  bubblewrap screen direnv dunst xvfb prometheus prometheus-node-exporter
)
if command -v dpkg-query >/dev/null; then
  missing=()
  for package in "${packages[@]}"; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]} == 0)) || system_packages "${missing[@]}" || die "install these first: ${missing[*]}"
else
  say "Not a Debian system. The tests need its equivalents of: ${packages[*]}"
fi
[[ -s /etc/machine-id ]] || as_root systemd-machine-id-setup

umask 022 # as root, the tests run as another user
make_venv .venv
pip_install .venv --editable '.[systemd,test]'
export PATH=$project/.venv/bin:$PATH

# A real ntfy server, from conda-forge or else the system. Withdrawing a message needs 2.16.
ntfy=.venv/ntfy/bin/ntfy
is_recent_ntfy() { [[ $("$1" --help 2>/dev/null) =~ ntfy\ v?(2\.(1[6-9]|[2-9][0-9])|[3-9]\.) ]]; }
if ! is_recent_ntfy "$ntfy"; then
  rm -rf .venv/ntfy
  if ! is_recent_ntfy ntfy; then
    micromamba create --yes --quiet --prefix "$project/.venv/ntfy" --channel conda-forge 'ntfy>=2.16' ||
      system_packages ntfy || true
  fi
  if [[ ! -e $ntfy ]] && is_recent_ntfy ntfy; then
    install -D "$(command -v ntfy)" "$ntfy"
  fi
  is_recent_ntfy "$ntfy" || die "the tests need ntfy 2.16 or later. Put it on PATH, or install micromamba."
fi

# A real zellij and sshd, from conda-forge unless the system has them. Debian's sshd would open port 22.
if [[ ! -x .venv/places/bin/zellij ]] && ! PATH=$PATH:/usr/sbin hash zellij sshd 2>/dev/null; then
  micromamba create --yes --quiet --prefix "$project/.venv/places" --channel conda-forge zellij openssh ||
    die "the tests need zellij and sshd. Put them on PATH, or install micromamba."
fi

mypy &
typing=$!
ruff check .
ruff format --check --quiet .
lint-imports
shellcheck -x install.sh fm_guardian/alarms/*.sh scripts/*.sh tests/run.sh tests/reboot/*.sh tests/bin/* tests/support/firstmate/*/bin/* .ci/run

# The tests have no network, so those of install.sh and of the wheel install from this folder.
export FM_TEST_WHEELS=$project/.venv/wheels
python -m pip wheel --quiet --disable-pip-version-check -c constraints.txt -w "$FM_TEST_WHEELS" . hatchling
rm "$FM_TEST_WHEELS"/fm_guardian-*.whl
python -m compileall -q fm_guardian tests
pytest --collect-only -q >/dev/null || true # caches the rewritten tests, which a worker may not write
wait "$typing"
# Most tests wait on other processes, so it takes several workers to fill a core.
exec pytest -n 6 --maxschedchunk 1 "$@"
