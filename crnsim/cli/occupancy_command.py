"""The `occupancy` command."""

from pathlib import Path
from typing import Annotated

import typer

import crnsim
from crnsim.cli.data_options import AlongRows, BandHz, Header, HighHz, LowHz, MarginDb, Missing, Sheet, drop_unset
from crnsim.cli.options import AsJson, Out, WithPage, app


@app.command("occupancy")
def measure_occupancy(
    log: Annotated[Path, typer.Argument(help="A sweep log, as rtl_power writes, or a table with a column per band.")],
    low_hz: LowHz = None,
    high_hz: HighHz = None,
    band_hz: BandHz = None,
    pfa: Annotated[
        float | None, typer.Option(help="The probability that noise counts as busy; 0.0001 by default.")
    ] = None,
    margin_db: MarginDb = None,
    threshold_db: Annotated[float | None, typer.Option(help="Instead of --pfa: busy is above this power.")] = None,
    unit: Annotated[str | None, typer.Option(help="The unit of the powers: db or linear.")] = None,
    busy_value: Annotated[int | None, typer.Option(help="For a table of bits: 1 (the default) or 0.")] = None,
    sheet: Sheet = None,
    header: Header = None,
    users_along_rows: AlongRows = None,
    missing: Missing = None,
    out: Out = None,
    as_json: AsJson = False,
    page: WithPage = True,
) -> None:
    """Show how often each band of one receiver's log is busy."""
    from crnsim.cli import display
    from crnsim.storage.files import check_writable

    output_directory = out or Path("results")
    options = drop_unset(low_hz=low_hz, high_hz=high_hz, band_hz=band_hz, unit=unit, busy_value=busy_value)
    options |= drop_unset(pfa=pfa, margin_db=margin_db, threshold_db=threshold_db)
    options |= drop_unset(sheet=sheet, header=header, users_along_rows=users_along_rows, missing=missing)
    check_writable(output_directory)
    result = crnsim.occupancy(log, **options)
    result.save_in(output_directory)
    if as_json:
        display.print_json(result.columns("bands"))
    else:
        display.print_frame("Occupancy", result.bands[["band", "occupancy", "readings"]].round(3))
    display.finish_command(result, page=page, as_json=as_json)
