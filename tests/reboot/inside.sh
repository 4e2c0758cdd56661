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

# A stand-in agent in the folder $1, as if started from a login. Its first turn comes to $3.
stand_in() {
  local folder=/home/op/$1 support=/opt/fm-guardian/tests/support
  as_op mkdir "$folder"
  { echo '#!/usr/bin/python3 -IS' && cat $support/stand_in_agent.py; } | as_op tee "$folder/$2" >/dev/null
  chmod +x "$folder/$2"
  as_op cp $support/stand_in_turns.py "$folder"
  echo '{"serial": 0}' | as_op tee "$folder/control" >/dev/null
  systemd-run -q --scope setpriv --reuid op --regid op --init-groups env -i HOME=/home/op LANG=C.UTF-8 \
    tmux -L agents new-session -d -s "$1" -c "$folder" "$folder/$2 --model big 'the first prompt'; bash"
  await test -s "$folder/pid"
  order "$1" "{\"serial\": 1, \"play\": [\"$3\", null, \"$1\"]}"
}
order() { echo "$2" | as_op tee "$1/next" >/dev/null && mv "/home/op/$1/next" "/home/op/$1/control"; }
listed() { guardian --list | grep -q "^agent=$1"$'\t'".*state=$2"; }
unlisted() { ! listed "$1" ""; }
starts() { wc -l <"/home/op/$1/starts"; }
told() { [[ $(grep -c "$1.*went down with the machine, and was restored" /home/op/alarms) == "$2" ]]; }

# After the $1th reboot: each is back once, in its first conversation, and the one that was quit is not.
agents_are_back() {
  local name
  for name in busy resting; do
    await told $name "$1"
    await listed $name idle
    [[ $(starts $name) == $(($1 + 1)) ]]
    tail -n1 /home/op/$name/starts | grep -qF "resume\", \"$(</home/op/$name/first)\", \"--model\", \"big\"]"
  done
  await test -s /home/op/busy/submitted
  [[ $(</home/op/busy/submitted) == '"continue"' && ! -e /home/op/resting/submitted && $(starts leaving) == 1 ]]
  # The lingering manager is a session of its own class.
  [[ $(loginctl list-sessions --no-legend | grep -vc manager) == 0 ]]
}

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
  as_op /opt/fm-guardian/install.sh --home $fleet/main --agents --restore
  stand_in busy claude working
  stand_in resting codex finished
  stand_in leaving claude finished
  await listed busy working
  await listed leaving idle
  for name in busy resting; do
    cut -d'"' -f2 /home/op/$name/records >/home/op/$name/first
    await sh -c "grep -aq 'transcript_seen\": \"$(</home/op/$name/first)' /home/op/.local/state/fm-guardian/guardian.sqlite3"
  done
  order leaving '{"serial": 2, "quit": true}'
  await unlisted leaving
  await guardian status
  guardian doctor
}

repair_boot() {
  await has_agent mate
  await grep "main: the session is gone" /home/op/alarms
  echo "done: while nobody was logged in" >>$fleet/mate/state/work.status
  await grep "nobody was logged in" $fleet/mate/state/.wake-queue
  agents_are_back 1
  if guardian status; then return 1; fi # the main home needs a person
  guardian report --since 10m
  echo "passed: repair"
  systemctl poweroff --force --force # as at a power cut: no process gets to tidy up
}

power_cut_boot() {
  agents_are_back 2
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
