#!/usr/bin/env bash
# Usage: fm-operational-input.sh kind. Prints the kind of the marked message on standard input.

[[ ${1-} == kind ]] || exit 2
pattern=^$'\xe2\x81\xa3''FIRSTMATE_OP: v1 ([a-z-]+): .'
[[ $(cat) =~ $pattern ]] && echo "${BASH_REMATCH[1]}"
