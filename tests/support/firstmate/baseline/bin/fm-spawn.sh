#!/usr/bin/env bash
# Usage: fm-spawn.sh ID --secondmate [--harness NAME] [--model NAME] [--effort NAME] [--backend tmux]
# Opens the window of a recorded secondmate and types its launch line. Exit 0 does not mean that it started.
# shellcheck source=tests/support/firstmate/baseline/bin/fm-wake-lib.sh
. "$(dirname "$0")/fm-wake-lib.sh"

refuse() {
  echo "error: $1" >&2
  exit 1
}

[[ ${1-} =~ ^[A-Za-z0-9_-][A-Za-z0-9._-]{0,63}$ && ${2-} == --secondmate ]] || exit 2
[[ -z ${NO_MISTAKES_GATE-} ]] || exit 3
task=$1
shift 2

# The recorded harness, model and effort are ignored: the caller must pass them.
harness=$(first_line "$home/config/secondmate-harness") model=default effort=default options=()
while (($#)); do
  case $1 in
    --harness) harness=$2 ;;
    --model) model=$2 options+=("$1" "$2") ;;
    --effort) effort=$2 options+=("$1" "$2") ;;
    --backend) [[ $2 == tmux ]] || refuse "the stand-in has no backend '$2'" ;;
    *) refuse "unknown option $1" ;;
  esac
  shift 2 || exit 2
done
[[ $harness ]] || refuse "no launch template for harness 'unknown'"

try_lock "$state/.task-set.lock" || refuse "another spawn is under way"
trap 'remove_lock "$state/.task-set.lock"' EXIT
mate=$(field_of "$task" home) window=firstmate:fm-$task
[[ $(first_line "$mate/.fm-secondmate-home") == "$task" ]] || refuse "'$mate' is not the home of $task"

# A server that starts here keeps this script's environment, FM_HOME included, for all its panes.
tmux has-session -t =firstmate 2>/dev/null || tmux new-session -d -s firstmate
if tmux list-windows -t =firstmate -F '#{window_name}' | grep -qxF "fm-$task"; then
  refuse "window $window already exists"
fi
pane=$(tmux new-window -d -P -F '#{pane_id}' -t firstmate: -n "fm-$task" -c "$mate") || refuse "tmux failed"
printf '%s\n' "window=$window" kind=secondmate mode=secondmate yolo=off "harness=$harness" "model=$model" \
  "effort=$effort" "home=$mate" >"$state/$task.meta"
tmux send-keys -t "$pane" "FM_HOME=${mate@Q} ${harness@Q} ${options[*]@Q}" Enter
echo "spawned $task harness=$harness window=$window"
