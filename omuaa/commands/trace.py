"""`omuaa data trace`."""

import shlex
from pathlib import Path

import click

from omuaa.errors import OmuaaError
from omuaa.files import replacing


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    default="gains.npy",
    show_default=True,
    help="A new file.",
)
@click.option(
    "--chip",
    type=click.Choice(["43455c0", "4339", "4358", "4366c0"], case_sensitive=False),
    help="A Nexmon capture's chip.  [default: as its packets say]",
)
def trace(file: Path, out: Path, chip: str | None) -> None:
    """Turn a Wi-Fi channel capture into a trace for the simulator.

    FILE is a .pcap from nexmon_csi, or a .dat from the Atheros or the Intel 5300 CSI tool.
    """
    import numpy as np

    from omuaa.captures import read_capture

    if out.exists():
        raise OmuaaError(f"{out} exists already. Give --out a new file.")
    if not out.parent.is_dir():
        raise OmuaaError(
            f"There is no folder {out.parent}. Give --out a new file in one that exists."
        )
    capture = read_capture(file, chip)
    with replacing(out) as saved:
        np.save(saved, capture.gains)
    times, links, tones = capture.gains.shape
    click.echo(
        f"Wrote {out}: {times:,} × {links} × {tones} (time × link × tone). {capture.source}."
    )
    if capture.left_out:
        click.echo(
            f"Left out {capture.left_out:,} packets that were broken, or had another transmitter, "
            "width or number of antennas than most."
        )
    if capture.is_cut:
        click.echo("The capture is longer than a trace may be, so this is its beginning.")
    setting = shlex.quote(f"channel.trace={out}")
    click.echo(f"Train on it with: omuaa simulate --channel trace --set {setting}")
