#!/usr/bin/env bash
# Converts model.pb, runs it on this board, and compares its outputs with the expected ones.
# It ends in PASS, or exits 1 and says why. It needs bash, CANN, python3 (3.7 or later) and NumPy.
# usage: run.sh [--json] [--strict]
set -euo pipefail
CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")"

# pyACL needs CANN's environment. If there is no CANN, the conversion says where we looked.
# shellcheck source=/dev/null
source ./internal/atc.sh
enter_cann || true

if ! python3 -c 'import sys, numpy; sys.exit(sys.version_info < (3, 7))' 2>/dev/null; then
  title='ascend-mnist kit report'
  reason="The kit needs python3, 3.7 or later, with NumPy. Try: pip3 install 'numpy<2'"
  if [[ ! -e report.txt && ! -L report.txt ]] || grep -qsx "$title" report.txt; then
    rm -f report.txt
    printf '%s\n' "$title" 'Result: FAIL' '' "$reason" >report.txt
  fi
  if [[ " $* " == *" --json "* ]]; then
    printf '{"ok": false, "error": "%s"}\n' "$reason"
  else
    printf '%s\n' "$reason" FAIL
  fi
  exit 1
fi
python3 -B -m ascend_mnist.commands.kit_run "$@" || exit $(($? == 2 ? 2 : 1))
