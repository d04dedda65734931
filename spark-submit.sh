#!/usr/bin/env bash
# ./spark-submit.sh JOB CONF [--as-of TIME] [--set KEY=VALUE ...] [spark-submit's own options]
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

for python in "${PYSPARK_DRIVER_PYTHON:-}" python3 "$here/.venv/bin/python"; do
  if [ -n "$python" ] && "$python" -c 'import alsolike' 2>/dev/null; then
    exec "$python" -m alsolike.cli.submit --scripts "$here/jobs" "$@"
  fi
done
echo "alsolike is not installed. Run '$here/dev.sh setup', or activate the environment that has it." >&2
exit 1
