"""The command line. Its modules parse and print; what a command does is one library call."""

from rsisr.cli import process, signals


def main() -> None:
    signals.exit_on_signals()
    process.tune()
    from rsisr.cli.app import run  # after the handlers, so that an early Ctrl-C is quiet too

    run()
