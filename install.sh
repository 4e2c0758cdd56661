#!/usr/bin/env bash
# Usage: ./install.sh --home PATH...   install fm-guardian, and guard those homes
#        ./install.sh [--agents]       install it, and watch all your agents; or upgrade in place
#        ./install.sh --restore        also restore crashed agents, and continue stopped ones
#        ./install.sh --demo           guard a throwaway fleet; installs no unit and no config
#        ./install.sh --uninstall [--purge]
#
# The program goes into a private virtual environment under ~/.local/share/fm-guardian, with a launcher in
# ~/.local/bin. PYTHON names the interpreter to build it from.
set -euo pipefail
export PATH=${PATH:-/usr/local/bin:/usr/bin:/bin}
export HOME=${HOME:-$(getent passwd "$UID" | cut -d: -f6)}
project=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source=scripts/setup-lib.sh
. "$project/scripts/setup-lib.sh"

venv=${XDG_DATA_HOME:-$HOME/.local/share}/fm-guardian/venv
command=$HOME/.local/bin/fm-guardian

# pip's own launcher breaks on a path with a `$` in it.
launcher() {
  printf '#!/usr/bin/env bash\npython=%q\n' "$venv/bin/python"
  # shellcheck disable=SC2016
  printf '[[ -x $python ]] || { echo %q >&2; exit 127; }\n' \
    "fm-guardian: its Python is gone, so nothing is guarded. Run $project/install.sh again."
  # shellcheck disable=SC2016
  printf 'exec "$python" -P -m fm_guardian "$@"\n'
}

# Building takes over a minute, so a mistake is refused first. `fm-guardian install` has the last word.
check_arguments() {
  local home
  while (($#)); do
    case $1 in
      --agents | --restore) shift && continue ;;
      --home) home=${2-} && shift ;;
      --home=*) home=${1#*=} ;;
      *) die "unknown argument $1 (see --help)" 2 ;;
    esac
    [[ -n $home ]] || die "--home needs a path" 2
    [[ $home == "~"* || -d $home/state ]] || die "$home is not a home: it does not exist, or has no state/ folder"
    shift
  done
}

# pip builds a local folder afresh each time, so this upgrades even when the version is the same.
install_package() { pip_install "$1" "$project"; }

install_with_pystemd() {
  local packages
  read -ra packages < <(pystemd_packages "$(version_of "$1/bin/python")" "$(version_of /usr/bin/python3)")
  install_package "$1"
  "$1/bin/python" -c 'import pystemd' 2>/dev/null && return
  can_build_pystemd "$1" || system_packages "${packages[@]}" || true
  if ! can_build_pystemd "$1" || ! { say "Building pystemd, which takes a minute" && pip_install "$1" pystemd; }; then
    say "Going on without pystemd, so with no watchdog but the pass, and no journal fields."
    say "To add it, install ${packages[*]}, and run this again."
  fi
}

installed_package() { echo "$venv/lib/python$(version_of "$venv/bin/python")/site-packages/fm_guardian"; }

# A pass or a sender that runs across the swap would import some modules from each release.
await_short_units() {
  local busy=(list-units --no-legend '--state=activating,active' fm-guardian{,-alarm}.service) until=$((SECONDS + 10))
  while ((SECONDS < until)) && [[ $(timeout 5 systemctl --user "${busy[@]}" 2>/dev/null) ]]; do sleep 0.1; done
}

# Usage: change_venv COMMAND. It runs COMMAND VENV.
# pip removes a package before it writes the new one, and a pass at that moment would raise the alarm that
# fm-guardian cannot run. So an upgrade is made in a copy, whose packages are then swapped in.
change_venv() {
  make_venv "$venv"
  say "Installing fm-guardian into $venv"
  if [[ ! -d $(installed_package) ]]; then
    "$1" "$venv"
    return
  fi
  copy=$(realpath "$venv").new # on its disk, since the swap is a rename
  trap '[[ -d $venv/lib ]] || mv "$copy/lib.old" "$venv/lib"; rm -rf "$copy"' EXIT
  rm -rf "$copy"
  cp -a "$venv/." "$copy"
  "$1" "$copy"
  await_short_units
  # One process, so that only an instant lies between the two renames.
  "$venv/bin/python" -ISc 'import os, sys; _, a, b = sys.argv; os.rename(a, b + ".old"); os.rename(b, a)' "$venv/lib" "$copy/lib"
  rm -rf "$copy"
}

case ${1-} in
  -h | --help)
    sed -n '2,9s/^# \?//p' "${BASH_SOURCE[0]}"
    ;;
  --demo)
    (($# == 1)) || die "--demo takes no other argument" 2
    # Its own environment: an installed guardian is not upgraded behind its units' backs.
    demo=${XDG_CACHE_HOME:-$HOME/.cache}/fm-guardian/demo
    make_venv "$demo"
    say "Installing fm-guardian into $demo"
    pip_install "$demo" "$project"
    exec "$demo/bin/python" -P -m fm_guardian demo
    ;;
  --uninstall)
    [[ -d $venv ]] || die "fm-guardian is not installed in $venv"
    "$venv/bin/python" -P -c 'import fm_guardian' 2>/dev/null || change_venv install_package
    # An earlier release would not end away mode, so this folder's code does the uninstalling.
    PYTHONPATH=$project "$venv/bin/python" -BP -m fm_guardian uninstall "${@:2}"
    ! grep -qsF "$(printf %q "$venv/bin/python")" "$command" || rm "$command"
    rm -rf "$venv" "${XDG_CACHE_HOME:-$HOME/.cache}/fm-guardian/demo"
    rmdir "${venv%/venv}" 2>/dev/null || true
    ;;
  "" | --agents | --restore | --home | --home=*)
    check_arguments "$@"
    change_venv install_with_pystemd
    mkdir -p "${command%/*}"
    launcher >"$command.new"
    chmod +x "$command.new"
    mv -f "$command.new" "$command"
    "$venv/bin/python" -P -m fm_guardian install "$@"
    [[ :$PATH: == *":${command%/*}:"* ]] || say "Add ${command%/*} to your PATH, or run $command."
    ;;
  *)
    die "unknown argument $1 (see --help)" 2
    ;;
esac
