# shellcheck shell=bash
# shellcheck disable=SC2154
# What a later firstmate does differently. Loaded last by fm-wake-lib.sh, so these functions replace its own.

export gate_pending=4 awaits_confirmation=

# An announced backlog is announced once, and never by a watcher in successor mode.
resurface() {
  [[ -z ${FM_WATCH_PREDECESSOR_ARM_PID-} ]] || return 0
  case $(marker) in
    pending:downtime:*) set_marker announced:downtime && wake "check: rearm-resurface" ;;
    *:handling:* | announced:*) ;;
    *) [[ ! -s $queue ]] || wake "check: rearm-resurface" ;;
  esac
}

report_gap() {
  [[ ! -e $state/.afk ]] || verified_holder "$state/.supervise-daemon.lock" >/dev/null ||
    echo "GAP: away mode was on with no daemon"
}

# Prints `missing`, `dead` (a bare shell) or `alive`.
endpoint_state() {
  local window command
  while read -r window command; do
    [[ $window == "$1" ]] || continue
    if [[ $command == bash ]]; then echo dead; else echo alive; fi
    return
  done < <(tmux list-panes -a -F '#{session_name}:#{window_name} #{pane_current_command}' 2>/dev/null)
  echo missing
}

recent_attempts() {
  local at word count=0
  while IFS=$'\t' read -r at word; do
    [[ $word != rearmed ]] || count=0
    [[ $word != attempt ]] || ((count += at > EPOCHSECONDS - 3600))
  done < <(cat "$state/.secondmate-relaunch-$1" 2>/dev/null)
  echo "$count"
}

note_in_ledger() {
  printf '%s\t%s\n' "$EPOCHSECONDS" "$2" >>"$state/.secondmate-relaunch-$1"
}

respawn() {
  note_in_ledger "$1" attempt
  [[ $3 != dead ]] || tmux kill-window -t "=$2"
  if FM_SPAWN_NO_GUARD=1 "$bin/fm-spawn.sh" "$1" --secondmate --harness "$(field_of "$1" harness)" >/dev/null; then
    note_in_ledger "$1" relaunched
  else
    note_in_ledger "$1" failed
  fi
}

# The mate's lock is held from the probe to the end of the spawn. A busy one is skipped.
revive() {
  local lock=$state/.secondmate-liveness-$1.lock bound=$state/.secondmate-relaunch-bound-$1 window seen
  window=$(field_of "$1" window)
  [[ $window && $(field_of "$1" kind) == secondmate ]] && try_lock "$lock" || return 0
  seen=$(endpoint_state "$window")
  if [[ $seen == alive ]]; then
    [[ ! -e $bound ]] || { rm "$bound" && note_in_ledger "$1" rearmed; }
  elif (($(recent_attempts "$1") >= 3)); then
    printf '%s\t%s\n' "$EPOCHSECONDS" "$seen" >"$bound"
  else
    locked "$state/.secondmate-relaunch.lock" respawn "$1" "$window" "$seen"
  fi
  remove_lock "$lock"
}

revive_mates() {
  local record every=${FM_SECONDMATE_LIVENESS_SECS-} tick=$state/.secondmate-liveness-tick age=999999
  [[ $every =~ ^[1-9][0-9]*$ ]] || every=60
  [[ ! -e $tick ]] || age=$(age_of "$tick")
  ((age >= every)) || return 0
  touch "$tick"
  for record in "$state"/*.meta; do revive "$(basename "$record" .meta)"; done
}
