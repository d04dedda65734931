#!/usr/bin/env bash
# ./dev.sh setup | demo [FOLDER] | test [PYTEST ARGUMENTS] | lint
# Each first sets up a virtual environment in .venv (or $VENV), unless it is up to date.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
venv=${VENV:-.venv}

install() {
  local stamp="$venv/installed$1"
  [ "$stamp" -nt setup.py ] && [ "$stamp" -nt requirements-online.txt ] && return
  # The tests' libraries may have no build for a newer Python than the one in .python-version.
  local python
  python=python$(cat .python-version)
  "$python" --version >/dev/null 2>&1 || python=python3
  if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "alsolike needs Python 3.11 or later as python3." >&2
    exit 1
  fi
  echo "Installing into $venv. The first time takes a few minutes." >&2
  [ -x "$venv/bin/pip" ] || "$python" -m venv "$venv"
  "$venv/bin/pip" install --quiet --editable ".$1"
  touch "$stamp"
}

command=${1:-}
[ $# -gt 0 ] && shift
case $command in
  setup) install "" ;;
  demo) install ""; "$venv/bin/alsolike" demo "$@" ;;
  test) install "[dev]"; "$venv/bin/pytest" --numprocesses 2 --dist loadfile "$@" ;;
  lint)
    install "[dev]"
    "$venv/bin/ruff" check .
    "$venv/bin/ruff" format --check .
    "$venv/bin/mypy"
    "$venv/bin/lint-imports"
    ;;
  *) sed -n '2,3s/^# //p' "$(basename "$0")" >&2; exit 2 ;;
esac
