"""spark-submit jobs/export.py CONF [--to URL] [--set KEY=VALUE ...]"""

import sys

from alsolike.cli import main

sys.exit(main(["export", *sys.argv[1:]]))
