#!/bin/sh
# Usage: sh THIS alarm|recovered PYTHON
#
# Tells a person that fm-guardian cannot run, and later that it can again. It needs no Python.
# fm-guardian writes this file from its config, so an edit here is lost.
#
# A channel's URL or command is only ever given to a shell function, a builtin, a pipe or a child's
# environment, so it is never in `ps`. No program's output reaches the journal.
set -u
umask 077
news=$1 python=$2
folder=${XDG_RUNTIME_DIR:-/run/user/$(id -u)}/fm-guardian/last-resort
read -r now _ </proc/uptime # unlike the date, it never steps
now=${now%.*}
longest_wait=28800
quiet_after_recovery=60

timeout=10 retry_after=30 remind_after=1800
each_channel() { :; }
# @SETTINGS@

# Prints why the failure handler cannot run, or nothing. Of Python's error, only a module's name is kept.
diagnose() {
  if [ ! -x "$python" ]; then
    printf '%s' "its Python is gone ($python)"
  elif ! said=$(timeout 60 "$python" -P -c 'import fm_guardian.cli.app, fm_guardian.alarms.unit_failure' 2>&1); then
    module=$(printf '%s\n' "$said" | sed -n "s/^ModuleNotFoundError: No module named '\([A-Za-z0-9_]*\).*/\1/p")
    if [ -n "$module" ]; then
      printf '%s' "its Python ($python) lacks the package $module"
    else
      printf '%s' "its Python ($python) cannot load it"
    fi
  fi
}

# Escapes text for a JSON string, or for a string in a curl config.
escaped() { printf '%s' "$1" | tr -d '\000-\037' | sed 's/[\\"]/\\&/g'; }

request() { curl --disable --silent --fail --globoff --max-time "$timeout" --config -; }

to_ntfy() { # TOPIC URGENT_CURL_CONFIG QUIET_CURL_CONFIG
  if [ "$news" = alarm ]; then config=$2; else config=$3; fi
  json="{\"topic\": \"$1\", \"title\": \"$(escaped "$title")\", \"message\": \"$(escaped "$body")\"}"
  printf '%s\ndata-raw = "%s"\n' "$config" "$(escaped "$json")" | request
}

to_command() { # COMMAND
  # shellcheck disable=SC2016
  printf '%s\n' "$body" |
    FM_CHANNEL=$1 timeout -k 1 "$timeout" sh -c 'eval "unset FM_CHANNEL; $FM_CHANNEL"' fm-wedge-alarm "$body"
}

to_desktop() {
  busctl --user --timeout="$timeout" -- call org.freedesktop.Notifications /org/freedesktop/Notifications \
    org.freedesktop.Notifications Notify 'susssasa{sv}i' fm-guardian 0 '' "$title" "$body" 0 1 urgency y "$urgency" -1
}

# Each channel has a file that holds when its next message may go, and how many alarms it has taken.
serve() { # KEY LABEL FUNCTION ARGUMENT...
  record=$folder/$1 label=$2
  shift 2
  due=0 taken=0
  [ ! -s "$record" ] || read -r due taken <"$record"
  if [ "$news" = recovered ]; then
    [ "$taken" -gt 0 ] || return 0
  else
    [ "$now" -ge "$due" ] || return 0
    [ "$taken" = 0 ] || body="Still: $body"
  fi
  if ! ("$@") >/dev/null 2>&1; then
    echo "The last resort could not reach $label."
    [ "$news" = alarm ] || : >"$folder/unsent"
    pause=$retry_after
  elif [ "$news" = recovered ]; then
    pause=$quiet_after_recovery taken=0
  else
    echo "The last resort told $label."
    pause=$((remind_after << (taken < 10 ? taken : 10))) taken=$((taken + 1))
    [ "$pause" -le "$longest_wait" ] || pause=$((remind_after > longest_wait ? remind_after : longest_wait))
  fi
  echo "$((now + pause)) $taken" >"$record"
}

# Channels run side by side, so that one that hangs holds up no other.
channel() { serve "$@" & }

dead_mans_switch() { # CURL_CONFIG
  due=0
  [ ! -s "$folder/ping" ] || read -r due <"$folder/ping"
  if [ "$news" = alarm ] && [ "$now" -ge "$due" ]; then
    echo "$((now + 60))" >"$folder/ping"
    printf '%s\n' "$1" | request >/dev/null 2>&1 &
  fi
}

mkdir -p "$folder"
cause=$(diagnose)
if [ "$news" = recovered ]; then
  [ -z "$cause" ] && [ -f "$folder/cause" ] || exit 0
  title="fm-guardian on $(uname -n): the guardian recovered" urgency=1
  body="Recovered: fm-guardian runs again. It was: $(cat "$folder/cause")."
  rm -f "$folder/unsent"
  each_channel
  wait
  [ -e "$folder/unsent" ] || rm -f "$folder/cause"
else
  fix="Install fm-guardian again, as with ./install.sh."
  if [ -z "$cause" ]; then
    cause="one of its units failed, and so did the handler that reports it"
    fix="See \`journalctl --user -t fm-guardian\`."
  fi
  printf '%s\n' "$cause" >"$folder/cause"
  title="fm-guardian on $(uname -n): the guardian needs attention" urgency=2
  body="fm-guardian cannot run, so your agents may be unguarded: $cause. $fix"
  each_channel
  wait
fi
