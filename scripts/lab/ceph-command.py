"""ceph-command.py PROGRAM ARGUMENT...: runs Ceph's program `ceph`, which is Python, in half of its usual time."""

import gc

gc.disable()

import json
import os
import sys
from functools import partial
from importlib import import_module
from importlib.machinery import SourceFileLoader
from types import SimpleNamespace


def defer(module, *names):
    """Puts off loading a module until one of these functions is called, which few commands do."""
    def call(name, *arguments, **options):
        if sys.modules[module] is stand_in:
            del sys.modules[module]
        return getattr(import_module(module), name)(*arguments, **options)

    stand_in = sys.modules[module] = SimpleNamespace(**{name: partial(call, name) for name in names})


defer("pprint", "PrettyPrinter", "pformat", "pprint")
defer("ceph_daemon", "DaemonWatcher", "Termsize", "admin_socket")

import ceph_argparse

del sys.argv[0]
parse_all = ceph_argparse.parse_json_funcsigs


def parse_candidates(text, consumer):
    """Spares it the hundreds of commands that have a word which the command line lacks."""
    candidates = {
        tag: command
        for tag, command in json.loads(text).items()
        if all(word in sys.argv for word in command["sig"] if isinstance(word, str))
    }
    return parse_all(json.dumps(candidates) if candidates else text, consumer)


ceph_argparse.parse_json_funcsigs = parse_candidates
try:
    # The loader keeps what it has compiled, as it does for a module.
    exec(SourceFileLoader("ceph", sys.argv[0]).get_code("ceph"), {"__name__": "__main__", "__file__": sys.argv[0]})
except SystemExit as ending:
    if not isinstance(ending.code, int):
        raise
    sys.stdout.flush()
    os._exit(ending.code)
