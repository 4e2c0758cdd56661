#!/usr/bin/env bash
# Usage: fm-check-register.sh ID. Binds `state/ID.check.sh` to its hash.
# shellcheck source=tests/support/firstmate/baseline/bin/fm-wake-lib.sh
. "$(dirname "$0")/fm-wake-lib.sh"

[[ ${1-} =~ ^[A-Za-z0-9_-][A-Za-z0-9._-]{0,63}$ ]] || exit 2
[[ $(stat -c %a "$state/$1.check.sh") == 700 ]] || exit 1
hash=$(sha256sum <"$state/$1.check.sh")
umask 077
printf 'fm-custom-check-v1\n%s\n' "${hash%% *}" >"$state/$1.check-trust"
