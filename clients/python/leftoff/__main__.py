"""`python -m leftoff`, for when the environment's programs are not on the PATH."""

import os
import signal
import sys

from ._process import program_path

# Python ignores these, and an agent would inherit that.
for number in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
os.execv(program_path(), ["leftoff", *sys.argv[1:]])
