#!/usr/bin/env bash
# Shows the newest row of each kind and key, and removes nothing.
# With `--ack-through SEQ --recovery-generation GENERATION`, removes the rows up to SEQ, shown or not.
# shellcheck source=tests/support/firstmate/baseline/bin/fm-wake-lib.sh
. "$(dirname "$0")/fm-wake-lib.sh"

show() {
  local now through
  now=$(marker)
  [[ -s $queue || $now == pending:* ]] || return 0
  if [[ $now && ! $now =~ ^(pending|acked):(downtime|handling):[A-Za-z0-9._-]+$ ]]; then
    echo "error: the recovery marker is malformed" >&2
    return 1
  fi
  set_marker pending:handling
  now=$(marker)
  : >>"$queue"
  awk -F'\t' '{ key = $3 FS $4; if (!(key in newest)) order[count++] = key; newest[key] = $0 }
    END { for (i = 0; i < count; i++) print newest[order[i]] }' "$queue"
  through=$(tail -n 1 "$queue" | cut -f 2)
  echo "WAKE_ACK_REQUIRED: run $0 --ack-through ${through:-0} --recovery-generation ${now##*:}" >&2
}

acknowledge() {
  : >>"$queue"
  (umask 077 && awk -F'\t' -v through="$1" '$2 + 0 > through + 0' "$queue" >"$queue.$$")
  mv "$queue.$$" "$queue"
  [[ -s $queue || $(marker) != pending:*:"$2" ]] || set_marker acked:handling
}

if (($# == 0)); then
  locked "$queue.lock" show
elif [[ $# == 4 && $1 == --ack-through && $3 == --recovery-generation ]]; then
  locked "$queue.lock" acknowledge "$2" "$4"
else
  exit 2
fi
