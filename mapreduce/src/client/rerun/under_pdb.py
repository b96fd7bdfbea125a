"""Runs a Streaming script under pdb, which keeps the terminal. Its stdin and stdout are files.

The arguments are those two files, and then what Python would have been given. This runs on
the script's own Python, which may be old.
"""

import os
import pdb
import sys
import traceback
from pathlib import Path
from types import CodeType, ModuleType


class Debugger(pdb.Pdb):
    def set_quit(self) -> None:
        os._exit(1)


def load(script: ModuleType, first: str, *rest: str) -> CodeType:
    """Compiles the script, and gives it the sys.argv and sys.path that it expects."""
    if first == "-c":
        sys.argv = [first, *rest[1:]]
        return compile(rest[0], "<string>", "exec")
    if first == "-m":
        sys.argv = list(rest)
        call = f"__import__('runpy').run_module({rest[0]!r}, run_name='__main__', alter_sys=True)"
        return compile(call, "<string>", "exec")
    path = Path(first).resolve()
    sys.argv, sys.path[0], script.__file__ = [first, *rest], str(path.parent), str(path)
    return compile(path.read_bytes(), str(path), "exec")


def main() -> None:
    debugger = Debugger(stdin=os.fdopen(os.dup(0)), stdout=os.fdopen(os.dup(1), "w", buffering=1))
    os.dup2(os.open(sys.argv[1], os.O_RDONLY), 0)
    os.dup2(os.open(sys.argv[2], os.O_WRONLY), 1)
    # breakpoint() calls this too.
    pdb.set_trace = lambda **_: debugger.set_trace(sys._getframe(1))
    script = sys.modules["__main__"] = ModuleType("__main__")
    code = load(script, *sys.argv[3:])
    try:
        debugger.run(code, vars(script))
    except Exception as error:
        traceback.print_exc()
        debugger.reset()
        debugger.interaction(None, error.__traceback__)
        sys.exit(1)


main()
