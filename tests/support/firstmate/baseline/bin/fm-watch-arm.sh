#!/usr/bin/env bash
# Starts the watcher as a child and passes its wake on, or attaches to one that runs already.
# With `--handling-delivered GENERATION --watcher-pid PID`, lets a watcher in successor mode scan.
# shellcheck source=tests/support/firstmate/baseline/bin/fm-wake-lib.sh
. "$(dirname "$0")/fm-wake-lib.sh"

lock=$state/.watch.lock

fail() {
  echo "watcher: FAILED - cycle ended without an actionable reason"
  exit 1
}

if [[ ${1-} == --handling-delivered ]]; then
  [[ $(marker) == pending:*:"$2" && $3 == --watcher-pid && $(verified_holder "$lock") == "$4" ]] || exit 1
  set_marker pending:handling
  exit
fi

# An arm that attaches is never told of the backlog.
if holder=$(verified_holder "$lock"); then
  echo "watcher: attached pid=$holder (beacon $(age_of "$state/.last-watcher-beat")s)"
  while kill -0 "$holder" 2>/dev/null; do sleep 0.2; done
  fail
fi

output=$(mktemp "$state/.watch-arm-output.XXXXXX")
trap 'rm -f "$output"' EXIT
"$bin/fm-watch.sh" >"$output" &
watcher=$!
trap 'kill "$watcher" 2>/dev/null; wait "$watcher"; exit 143' TERM

while kill -0 "$watcher" 2>/dev/null; do
  if [[ $(verified_holder "$lock") == "$watcher" ]]; then
    now=$(marker) generation=
    [[ -z ${FM_WATCH_PREDECESSOR_ARM_PID-} || $now != pending:* ]] || generation=" recovery-generation=${now##*:}"
    echo "watcher: started pid=$watcher (beacon fresh)$generation"
    break
  fi
  sleep 0.05
done
wait "$watcher" || fail
grep -E '^(signal:|stale:|check:|heartbeat$)' "$output" || fail
