"""Runs a Streaming script under pdb, which keeps the terminal while the script's stdin and stdout are files.

The arguments are those two files, and then what Python would have been given.
"""

import os
import pdb
import sys
import traceback
import types


class Debugger(pdb.Pdb):
    def set_quit(self):
        os._exit(1)


def load(arguments):
    """Returns the script's code and globals, and gives it the sys.argv and sys.path that it expects."""
    names = {}
    if arguments[0] == "-c":
        sys.argv = ["-c", *arguments[2:]]
        return compile(arguments[1], "<string>", "exec"), names
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        return f"__import__('runpy').run_module({sys.argv[0]!r}, run_name='__main__', alter_sys=True)", names
    sys.argv, path = arguments, os.path.realpath(arguments[0])
    sys.path[0] = os.path.dirname(path)
    with open(path, "rb") as source:
        return compile(source.read(), path, "exec"), {"__file__": path}


def main():
    debugger = Debugger(stdin=os.fdopen(os.dup(0)), stdout=os.fdopen(os.dup(1), "w", buffering=1))
    os.dup2(os.open(sys.argv[1], os.O_RDONLY), 0)
    os.dup2(os.open(sys.argv[2], os.O_WRONLY), 1)
    # breakpoint() calls this too.
    pdb.set_trace = lambda **_: debugger.set_trace(sys._getframe(1))
    code, names = load(sys.argv[3:])
    script = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(script).update(names)
    try:
        debugger.run(code, vars(script))
    except Exception as error:
        traceback.print_exc()
        debugger.reset()
        debugger.interaction(None, error.__traceback__)
        sys.exit(1)


main()
