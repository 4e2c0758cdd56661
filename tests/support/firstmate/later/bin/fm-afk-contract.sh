#!/usr/bin/env bash
# Usage: fm-afk-contract.sh mode
# Prints `away` or `quiet`. Exits 1 with no record.
record=${FM_HOME:-$(dirname "$0")/..}/state/.afk-contract
[[ ${1-} == mode && -e $record ]] || exit 1
if grep -qx 'mode: quiet' "$record"; then echo quiet; else echo away; fi
