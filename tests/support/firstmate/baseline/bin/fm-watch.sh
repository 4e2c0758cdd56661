#!/usr/bin/env bash
# The watcher: it polls until one thing is worth a wake, queues that, prints the reason and exits.
# shellcheck source=tests/support/firstmate/baseline/bin/fm-wake-lib.sh
. "$(dirname "$0")/fm-wake-lib.sh"

lock=$state/.watch.lock
stopping=

# Bash runs a trap only after the current `sleep`, so a stop can take a whole poll.
trap 'stopping=1' TERM INT

rest() {
  [[ $stopping ]] || sleep "$1"
  [[ -z $stopping ]] || exit 1
}

leave() {
  [[ $(first_line "$lock/pid") == "$$" ]] || return 0
  publish_downtime
  remove_lock "$lock"
}

wake() {
  echo "$1"
  printf '%s\t%s\t%s\n' $$ "$(identity_of $$)" "${1//[$'\t\n']/ }" >>"$state/.watch-deliveries.log"
  exit 0
}

is_trusted() {
  local trust=${1%.check.sh}.check-trust hash
  hash=$(sha256sum <"$1")
  [[ -f $trust && $(stat -c %a "$1" "$trust") == $'700\n600' && $(<"$trust") == "fm-custom-check-v1"$'\n'"${hash%% *}" ]]
}

run_checks() {
  (($(age_of "$state/.last-check") >= ${FM_CHECK_INTERVAL:-300})) || return 0
  touch "$state/.last-check"
  local check key reason output
  for check in "$state"/*.check.sh; do
    if is_trusted "$check"; then
      output=$(timeout "${FM_CHECK_TIMEOUT:-30}" bash <(cat "$check") 2>/dev/null </dev/null)
      [[ $output ]] || continue
      key=$check reason="check: $check: $output"
    else
      key=unauthenticated-state-checks reason="check: rejected unauthenticated state checks: $check"
    fi
    fm_wake_append check "$key" "$reason"
    wake "$reason"
  done
}

seen_file() {
  local name=${1##*/}
  echo "$state/.seen-${name//./_}"
}

# Fills `changed` with each signal file that differs from its seen marker, and its size and mtime now.
find_changes() {
  local file now
  for file in "$state"/*.status "$state"/*.turn-ended; do
    now=$(stat -c %s:%Y "$file")
    [[ $now == "$(first_line "$(seen_file "$file")")" ]] || changed[$file]=$now
  done
}

scan_signals() {
  local -A changed=()
  local file
  find_changes
  ((${#changed[@]})) || return 0
  rest "${FM_SIGNAL_GRACE:-30}"
  find_changes
  for file in "${!changed[@]}"; do
    fm_wake_append signal "${file##*/}" "signal: ${!changed[*]}"
    printf %s "${changed[$file]}" >"$(seen_file "$file")"
  done
  wake "signal: ${!changed[*]}"
}

# A pane that shows the same on three polls, and is not busy, is reported once for that screen.
scan_panes() {
  local record task window name screen hash count
  for record in "$state"/*.meta; do
    task=$(basename "$record" .meta)
    window=$(field_of "$task" window)
    [[ $window && $(field_of "$task" kind) != secondmate ]] || continue
    screen=$(tmux capture-pane -p -S -40 -t "$window" 2>/dev/null) || continue
    name=${window//[:\/.]/_} hash=$(md5sum <<<"$screen") count=1
    hash=${hash%% *}
    [[ $hash != "$(first_line "$state/.hash-$name")" ]] || count=$(($(first_line "$state/.count-$name") + 1))
    echo "$hash" >"$state/.hash-$name"
    echo "$count" >"$state/.count-$name"
    if ((count >= 3)) && [[ $screen != *"esc to interrupt"* && $hash != "$(first_line "$state/.stale-$name")" ]]; then
      fm_wake_append stale "$window" "stale: $window"
      echo "$hash" >"$state/.stale-$name"
      wake "stale: $window"
    fi
  done
}

if ! try_lock "$lock"; then
  echo "watcher: already running pid $(first_line "$lock/pid")"
  exit $(($(age_of "$state/.last-watcher-beat") >= ${FM_GUARD_GRACE:-300}))
fi
trap leave EXIT
touch "$state/.last-watcher-beat"
echo "$home" >"$lock/fm-home"
echo "$bin/fm-watch.sh" >"$lock/watcher-path"
identity_of $$ >"$lock/pid-identity"

# In successor mode the caller has 30 s to say, through the arm, that it has the backlog in hand.
if [[ ${FM_WATCH_PREDECESSOR_ARM_PID-} && $awaits_confirmation ]]; then
  while [[ $(marker) == pending:downtime:* ]] && ((SECONDS < 30)); do rest 0.1; done
fi

while [[ $(first_line "$lock/pid") == "$$" ]]; do
  touch "$state/.last-watcher-beat"
  resurface
  revive_mates
  run_checks
  scan_signals
  scan_panes
  rest "${FM_POLL:-15}"
done
