# shellcheck shell=bash
# What the stand-in's scripts share: the home, locks, the downtime marker and the queue.

shopt -s nullglob
bin=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
home=${FM_HOME:-${bin%/bin}}
state=$home/state
queue=$state/.wake-queue

# The first line of a file, or nothing.
first_line() {
  local line=
  { IFS= read -r line <"$1"; } 2>/dev/null
  printf %s "$line"
}

age_of() {
  echo $((EPOCHSECONDS - $(stat -c %Y "$1" 2>/dev/null || echo 0)))
}

identity_of() {
  local stat fields
  stat=$(first_line "/proc/$1/stat")
  read -ra fields <<<"${stat##*) }"
  echo "linux-starttime=${fields[19]-} cmdline-hex=$(od -An -v -tx1 "/proc/$1/cmdline" 2>/dev/null | tr -d ' \n')"
}

# Prints the pid in a lock if that very process still runs.
verified_holder() {
  local pid
  pid=$(first_line "$1/pid")
  [[ $pid && $(first_line "$1/pid-identity") == "$(identity_of "$pid")" ]] && echo "$pid"
}

# A lock is a symlink to a folder that holds its owner's pid.
link_lock() {
  local owner
  owner=$(mktemp -d "$1.owner.XXXXXX") || return 1
  echo $$ >"$owner/pid"
  ln -sT "$owner" "$1" 2>/dev/null && return 0
  rm -r "$owner"
  return 1
}

remove_lock() {
  local owner
  owner=$(readlink "$1")
  rm -rf "$1" ${owner:+"$owner"}
}

is_abandoned() {
  local pid
  pid=$(first_line "$1/pid")
  if [[ $pid =~ ^[0-9]+$ ]]; then
    ! kill -0 "$pid" 2>/dev/null && [[ $(first_line "$1/pid") == "$pid" ]]
  else
    [[ -e $1 || -L $1 ]] && (($(age_of "$1") >= 2)) && [[ -e $1 || -L $1 ]] && [[ ! -s $1/pid ]]
  fi
}

try_lock() {
  if link_lock "$1"; then
    [[ -L $1.steal ]] || return 0
    remove_lock "$1"
    return 1
  fi
  is_abandoned "$1" && link_lock "$1.steal" || return 1
  local result=1
  if is_abandoned "$1"; then
    [[ $1 != */.watch.lock ]] || publish_downtime
    remove_lock "$1"
    link_lock "$1" && result=0
  fi
  remove_lock "$1.steal"
  return $result
}

# Usage: locked LOCK COMMAND...
locked() {
  local lock=$1 result
  shift
  until try_lock "$lock"; do sleep 0.1; done
  "$@"
  result=$?
  remove_lock "$lock"
  return $result
}

# The marker is `<pending|acked>:<downtime|handling>:<generation>`.
marker() {
  first_line "$state/.watcher-down"
}

write_marker() {
  local now generation=$$.$EPOCHSECONDS.$RANDOM
  now=$(marker)
  [[ $now != pending:* && $now != announced:* ]] || generation=${now##*:}
  (umask 077 && echo "$1:$generation" >"$state/.watcher-down.$$")
  mv "$state/.watcher-down.$$" "$state/.watcher-down"
}

set_marker() {
  locked "$state/.watcher-down.lock" write_marker "$1"
}

publish_downtime() {
  set_marker pending:downtime
}

append_row() {
  local last
  publish_downtime
  last=$(first_line "$queue.seq")
  [[ $last =~ ^[0-9]+$ ]] || last=0
  echo $((last + 1)) >"$queue.seq"
  printf '%s\t%s\t%s\t%s\t%s\n' "$EPOCHSECONDS" $((last + 1)) "$1" "${2//[$'\t\r\n']/ }" "${3//[$'\t\r\n']/ }" >>"$queue"
}

# Usage: fm_wake_append KIND KEY PAYLOAD
fm_wake_append() {
  locked "$queue.lock" append_row "$@"
}

# The last value of a key in a task's record.
field_of() {
  sed -n "s/^$2=//p" "$state/$1.meta" | tail -n 1
}

# The rest is what a later firstmate replaces.

# A backlog that nobody has in hand is announced before any scan. That makes a plain re-arm blind.
resurface() {
  case $(marker) in
    pending:downtime:*) wake "check: rearm-resurface" ;;
    pending:handling:*) ;;
    *) [[ ! -s $queue ]] || wake "check: rearm-resurface" ;;
  esac
}

report_gap() { :; }
revive_mates() { :; }
export gate_pending=3 awaits_confirmation=1

# shellcheck source=/dev/null
[[ ! -e $bin/fm-secondmate-liveness-lib.sh ]] || . "$bin/fm-secondmate-liveness-lib.sh"
