#!/usr/bin/env bash
# The return from away mode: stop the daemon, show the catch-up, and keep it (exit 3) while a blocker is open.
# With `guard`, only says whether a return is still owed.
# shellcheck source=tests/support/firstmate/baseline/bin/fm-wake-lib.sh
. "$(dirname "$0")/fm-wake-lib.sh"

gate=$state/.afk-return-catchup

write_gate() {
  printf 'schema\tfm-afk-return.v1\nstarted\t%s\nphase\t%s\n' "$EPOCHSECONDS" "$1" >"$gate.$$"
  mv "$gate.$$" "$gate"
}

# TERM, ten seconds, and never KILL. The flag goes last, and only if the daemon has gone.
stop_daemon() {
  local daemon tries
  if daemon=$(verified_holder "$state/.supervise-daemon.lock"); then
    local identity
    identity=$(identity_of "$daemon")
    kill "$daemon"
    for ((tries = 0; tries < 40; tries++)); do
      [[ $(identity_of "$daemon") == "$identity" ]] || break
      sleep 0.25
    done
    ((tries < 40)) || return 1
  fi
  rm -f "$state/.afk"
}

evidence() {
  "$bin/fm-wake-drain.sh" | sed 's/\t/ /g; s/^/catch-up wake: /'
  sed -n '1s/^/catch-up wedge: /p' "$state/.subsuper-inject-wedged" 2>/dev/null
  sed 's/^/catch-up escalation: /' "$state/.subsuper-escalations" 2>/dev/null
}

# Each `blocked` line that no later `resolved` line with the same key has closed.
blockers() {
  local record task line key
  for record in "$state"/*.meta; do
    task=$(basename "$record" .meta)
    [[ -f $state/$task.status ]] || continue
    local -A open=()
    while IFS= read -r line; do
      key=default
      [[ ! $line =~ \[key=([A-Za-z0-9._-]+)\] ]] || key=${BASH_REMATCH[1]}
      case $line in
        blocked[:\ \[]*) open[$key]=${line#*: } ;;
        resolved[:\ \[]*) unset "open[$key]" ;;
      esac
    done <"$state/$task.status"
    for key in "${!open[@]}"; do
      echo "firstmate-actionable blocker: $task [key=$key] ${open[$key]}"
    done
  done
}

catch_up() {
  local obstacles='' shown
  report_gap
  write_gate stopping-and-draining
  if [[ -e $state/.afk ]] && ! locked "$state/.afk-launch.lock" stop_daemon; then
    obstacles=$'catch-up lifecycle: the away daemon did not stop\n'
  fi
  shown=$(evidence)
  obstacles+=$(blockers)
  if [[ $obstacles ]]; then
    write_gate blocked
    printf '%s\n' "$shown" "$obstacles" >&2
    return 3
  fi
  printf '%s\n' ${shown:+"$shown"} "catch-up clear"
  rm -f "$gate" "$state"/.subsuper-{escalations,escalations.since,inject-wedged}
}

case ${1-begin} in
  begin | check) locked "$gate.lock" catch_up ;;
  guard)
    [[ ! -e $state/.afk ]] || exit 3
    [[ ! -e $gate ]] || exit "$gate_pending"
    ;;
  *) exit 2 ;;
esac
