"""`omuaa data`."""

from pathlib import Path

import click


@click.group()
def data() -> None:
    """Download a data set, or split one among devices."""


@data.command()
@click.argument("name", type=click.Choice(["mnist", "fashion-mnist"], case_sensitive=False))
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="[default: data/NAME]")
@click.option("--url", help="A mirror: the address of the folder that holds the four files.")
def get(name: str, out: Path | None, url: str | None) -> None:
    """Download a full data set, and check its checksums."""
    from omuaa.data.download import SOURCES, download

    source, folder = SOURCES[name], out or Path("data", name)
    for path in download(source._replace(url=url or source.url), folder):
        click.echo(f"Verified {path}", err=True)
    click.echo(f"{source.credit}\nTrain on it with: omuaa simulate --data {folder}")
