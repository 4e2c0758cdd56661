#!/usr/bin/env bash
# One boot of the reboot test, as root inside its container.
set -euo pipefail
fleet=/home/op/fleet

# Not through PAM, so this is no login.
as_op() { setpriv --reuid op --regid op --init-groups env -i -C /home/op HOME=/home/op "$@"; }
guardian() { as_op .local/bin/fm-guardian "$@"; }
await() {
  for _ in {1..360}; do "$@" &>/dev/null && return; sleep 0.5; done
  echo "timed out waiting for: $*"
  guardian status
  return 1
}
has_agent() { [[ $(cat "/proc/$(<"$fleet/$1/state/.lock")/comm") == claude ]]; }

install_boot() {
  useradd -m -s /bin/bash op
  echo 'op ALL=(ALL) NOPASSWD: /usr/bin/loginctl' >/etc/sudoers.d/op
  cp /usr/bin/sleep /usr/local/bin/claude
  cat >/usr/local/bin/start-agent <<'SCRIPT'
#!/bin/sh
exec tmux new-session -d -c "$1" 'echo $$ >state/.lock; exec /usr/local/bin/claude infinity'
SCRIPT
  chmod +x /usr/local/bin/start-agent
  as_op mkdir -p $fleet/{main,mate}/state .config/fm-guardian
  printf 'kind=secondmate\nhome=%s\n' $fleet/mate | as_op tee $fleet/main/state/mate.meta >/dev/null
  as_op touch $fleet/mate/state/work.meta
  as_op tee .config/fm-guardian/config.toml >/dev/null <<'TOML'
[guardian]
relaunch_cmd = "start-agent"
[alarms]
channels = ["command:cat >> /home/op/alarms"]
TOML
  as_op /usr/local/bin/start-agent $fleet/main
  as_op /usr/local/bin/start-agent $fleet/mate
  await has_agent main
  await has_agent mate
  as_op /opt/fm-guardian/install.sh --home $fleet/main
  await guardian status
  guardian doctor
}

repair_boot() {
  await has_agent mate
  await grep "main: the session is gone" /home/op/alarms
  echo "done: while nobody was logged in" >>$fleet/mate/state/work.status
  await grep "nobody was logged in" $fleet/mate/state/.wake-queue
  # The lingering manager is a session of its own class.
  [[ $(loginctl list-sessions --no-legend | grep -vc manager) == 0 ]]
  if guardian status; then return 1; fi # the main home needs a person
  guardian report --since 10m
  loginctl disable-linger op
}

control_boot() {
  timeout 120 systemctl is-system-running --wait >/dev/null || true
  [[ $(systemctl is-active "user@$(id -u op).service") == inactive ]]
  [[ $(guardian doctor --json) == *'"ok": false'* ]]
}

"$(</opt/boot)_boot"
echo "passed: $(</opt/boot)"
