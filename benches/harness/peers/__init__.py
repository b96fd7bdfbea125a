"""The programs that ryarn is compared with, each at its best ordinary settings."""

import os

CORES = len(os.sched_getaffinity(0))
