"""Writing a report's files into its run folder."""

from contextlib import suppress

from lmchoice.files import replacing, write_csv, write_json, write_text
from lmchoice.report import figures, page
from lmchoice.report.parts import Figure, Report
from lmchoice.store.folder import RunFolder


def publish(report: Report, folder: RunFolder) -> None:
    """Write tables, figures, summary.json and report.html; remove those that no longer apply."""
    drawn = {
        part.name: figures.render(part)
        for section in report.sections
        for part in section.parts
        if isinstance(part, Figure)
    }
    outputs = [f"tables/{name}.csv" for name in report.tables]
    outputs += [f"figures/{name}.{kind}" for name, files in drawn.items() for kind in files]
    _remove_outdated(folder, set(outputs))
    folder.manifest.outputs = outputs
    folder.save_manifest()

    for name, frame in report.tables.items():
        write_csv(folder.subfolder("tables") / f"{name}.csv", frame)
    for name, files in drawn.items():
        for kind, data in files.items():
            with replacing(folder.subfolder("figures") / f"{name}.{kind}") as scratch:
                scratch.write_bytes(data)
    write_json(folder.path / "summary.json", report.summary)
    write_text(folder.path / "report.html", page.to_html(report, drawn))


def _remove_outdated(folder: RunFolder, current: set[str]) -> None:
    """Only files that an earlier report wrote: a user's own may lie beside them."""
    outdated = set(folder.manifest.outputs) - current
    for subfolder in "tables", "figures":
        for path in (folder.path / subfolder).glob("*"):
            if f"{subfolder}/{path.name}" in outdated:
                with suppress(FileNotFoundError):
                    path.unlink()
