"""`rsisr models`."""

from typing import Any

import click

from rsisr.cli import parsing, terminal


@click.command()
@parsing.as_json
def models(as_json: bool) -> None:
    """List the models with their size, measured gain and speed."""
    from rsisr.nets.catalog import list_models

    listed = list_models()
    if as_json:
        for model in listed:
            terminal.print_json(model)
        return
    rows = [["model", "parameters", "gain", "with pan", "speed", ""], *map(_row, listed)]
    print(terminal.aligned(rows))
    print(
        "\nGain: PSNR over GDAL's cubic on simulated Landsat. Speed: against the default, on a CPU."
    )


def _row(model: dict[str, Any]) -> list[str]:
    gains = (model["gain_db"], model["gain_with_pan_db"])
    return [
        model["name"],
        f"{model['parameters']:,}",
        *("-" if gain is None else f"{gain:.2f} dB" for gain in gains),
        f"{model['relative_speed']:.2g}×" if model["relative_speed"] else "-",
        model["summary"],
    ]
