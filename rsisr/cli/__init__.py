"""The command line. Its modules parse and print; what a command does is one library call."""

import logging

from rsisr.cli import process


def main() -> None:
    process.exit_on_signals()
    process.tune()
    logging.captureWarnings(True)
    from rsisr.cli.app import run  # after the handlers, so that an early Ctrl-C is quiet too

    run()
