#!/usr/bin/env bash
# Entering away mode where a daemon already runs. The stand-in has no daemon of its own to start.
# shellcheck source=tests/support/firstmate/baseline/bin/fm-wake-lib.sh
. "$(dirname "$0")/fm-wake-lib.sh"

if ! daemon=$(verified_holder "$state/.supervise-daemon.lock"); then
  echo "error: the stand-in firstmate has no away daemon" >&2
  exit 1
fi
echo "$EPOCHSECONDS" >"$state/.afk.pending.$$"
locked "$state/.cursor-park-owner.lock" mv "$state/.afk.pending.$$" "$state/.afk"
echo "afk: daemon already running pid=$daemon"
