#!/usr/bin/env bash
# Usage: fm-inbox.sh ready
# Says whether a session holds the lock and its watcher beats.
# shellcheck source=tests/support/firstmate/baseline/bin/fm-wake-lib.sh
. "$(dirname "$0")/fm-wake-lib.sh"

[[ ${1-} == ready ]] || exit 2
answer=false
! kill -0 "$(first_line "$state/.lock")" 2>/dev/null || (($(age_of "$state/.last-watcher-beat") >= 300)) || answer=true
echo '{"schema":"fm-primary-ready.v1","can_receive":'$answer'}'
