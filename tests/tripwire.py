"""Make a process signal itself at an exact point, however loaded the machine is.

As a program it is `rsisr`, with three arguments first: a function, which call of it, the signal.
"""

import os
import pkgutil
import signal
import sys
import threading
from itertools import count

WRITE = "rsisr.writers.cog:CogWriter.write"


def before_each_call(target, action):
    owner, _, name = target.rpartition(".")
    owner = pkgutil.resolve_name(owner)
    original = getattr(owner, name)

    def wrapped(*arguments, **keywords):
        action()
        return original(*arguments, **keywords)

    setattr(owner, name, wrapped)


def arm(target, nth, number):
    calls, stopping = count(1), threading.Event()
    before_each_call("rsisr.jobs.batch:_Queue.stop", stopping.set)

    def trip():
        if (call := next(calls)) == nth:
            os.kill(os.getpid(), number)
        if call >= nth:
            stopping.wait()  # or the scene might end before the main thread has had its turn

    before_each_call(target, trip)


def arm_worker(nth, folder):
    """The first worker to write its `nth` tile dies. Each logs its loading of a model."""
    calls = count(1)

    def trip():
        if next(calls) == nth:
            try:
                (folder / "killed").touch(exist_ok=False)
            except FileExistsError:
                return
            os.kill(os.getpid(), signal.SIGKILL)

    def log():
        with (folder / "loads").open("a") as file:
            print(os.getpid(), file=file)

    before_each_call(WRITE, trip)
    before_each_call("rsisr.engine.model.load_network", log)


if __name__ == "__main__":
    target, nth, number, *sys.argv[1:] = sys.argv[1:]
    arm(target, int(nth), int(number))
    from rsisr.cli import main

    main()
