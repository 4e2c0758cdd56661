#!/usr/bin/env bash
# Usage: sudo tests/reboot/run.sh
#
# Boots a Debian 13 container four times, to see linger work for real: install as an ordinary user; reboot, and
# be repaired and restored with nobody logged in; the same after a power cut; turn linger off, reboot, and see
# nothing run. The image is kept in .rig/.
set -euo pipefail
project=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# shellcheck source=scripts/setup-lib.sh
. "$project/scripts/setup-lib.sh"
((EUID == 0)) || die "this needs root"
umask 022
{ command -v debootstrap && command -v systemd-nspawn; } >/dev/null ||
  system_packages debootstrap systemd-container dbus-user-session iproute2

image=$project/.rig/trixie
root=$project/.rig/booted
if [[ ! -e $image/.complete ]]; then
  say "Building the image, which takes some minutes"
  rm -rf "$image" && mkdir -p "$image"
  unshare -m -p -f --mount-proc debootstrap --variant=minbase \
    --include=systemd,systemd-sysv,dbus,dbus-user-session,libpam-systemd,tmux,python3-venv,sudo trixie "$image" >/dev/null
  touch "$image/.complete"
fi
rm -rf "$root" && cp -a "$image" "$root"
trap 'rm -rf "$root"' EXIT

# The container has no network, so its pip gets a folder of wheels.
make_venv "$project/.rig/venv"
mapfile -t wanted < <(cd "$project" && .rig/venv/bin/python -c \
  'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")')
"$project/.rig/venv/bin/python" -m pip download -qq -c "$project/constraints.txt" --only-binary=:all: \
  --python-version 3.13 -d "$root/opt/wheels" hatchling "${wanted[@]}"
printf '[global]\nno-index = true\nfind-links = /opt/wheels\n' >"$root/etc/pip.conf"
mkdir "$root/opt/fm-guardian"
git -C "$project" ls-files -z | tar -C "$project" --null -T- -c | tar -C "$root/opt/fm-guardian" -x
install "$project/tests/reboot/inside.sh" "$root/opt/inside.sh"
cat >"$root/etc/systemd/system/reboot-test.service" <<'UNIT'
[Unit]
After=systemd-logind.service systemd-user-sessions.service
SuccessAction=poweroff
FailureAction=poweroff
[Service]
ExecStart=/opt/inside.sh
StandardOutput=append:/opt/results
UNIT
ln -s ../reboot-test.service "$root/etc/systemd/system/multi-user.target.wants/"

for boot in install repair power_cut control; do
  echo "$boot" >"$root/opt/boot"
  timeout 600 "$project/tests/bin/with-user-manager" systemd-run -q --user --scope -p Delegate=yes \
    systemd-nspawn -q -b -D "$root" --register=no --keep-unit --private-network --link-journal=no \
    --resolv-conf=off --timezone=off --console=read-only >/dev/null </dev/null
  cat "$root/opt/results"
  grep -qx "passed: $boot" "$root/opt/results" || die "the '$boot' boot failed"
  rm "$root/opt/results"
done
