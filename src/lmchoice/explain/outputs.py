"""What `fit` and `check` return, and the steps that they share."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from lmchoice.decisions.choice_model import ChoiceModel
from lmchoice.decisions.reports import check as check_report
from lmchoice.decisions.reports import fit as fit_report
from lmchoice.errors import InputError
from lmchoice.report.parts import Report
from lmchoice.report.publish import publish
from lmchoice.store.folder import RunFolder, open_folder, software
from lmchoice.store.records import key_of

if TYPE_CHECKING:
    import xarray

_PACKAGES = ("numba", "nutpie", "pymc", "arviz")
Models = str | ChoiceModel | Sequence[str | ChoiceModel] | None


class ChoiceResults(Mapping[str, Any]):
    """The document that `--json` prints, as a mapping. `tables` has it as DataFrames."""

    def __init__(
        self,
        document: dict[str, Any],
        tables: dict[str, pd.DataFrame],
        out: Path | None,
        held: Sequence[Sequence["xarray.DataTree"]] = (),
    ) -> None:
        self._document, self.tables, self.out = document, tables, out
        self._held = held  # without a folder: for each fit, the published and the robust draws

    def __getitem__(self, key: str) -> Any:
        return self._document[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._document)

    def __len__(self) -> int:
        return len(self._document)

    def __repr__(self) -> str:
        frame = fit_report.estimates(self) if "fits" in self else check_report.overview(self)
        return frame.to_string(index=False)

    def draws(self, index: int = 0, *, robust: bool = True) -> "xarray.DataTree":
        """A fit's posterior, in ArviZ's layout.

        Args:
            index: The fit's place in `self["fits"]`.
            robust: The robust form's draws, or else the published form's.
        """
        import xarray

        if "fits" not in self:
            raise InputError("a check keeps no draws: they come from lmchoice.fit")
        if self.out is None:
            return self._held[index][bool(robust)].copy(deep=True)
        fit = self["fits"][index]
        path = self.out / (fit["robust"] if robust else fit)["draws_file"]
        with xarray.open_datatree(path, engine="h5netcdf") as tree:
            return tree.load()


def computed(
    kind: str,
    out: str | Path | None,
    compute: Callable[[RunFolder | None], dict[str, Any]],
    build_report: Callable[[RunFolder], Report],
) -> dict[str, Any]:
    """The results. With a folder `out`, they are stored in it and its report is written."""
    provenance = {"software": software(_PACKAGES)}
    if out is None:
        return compute(None) | provenance
    with open_folder(Path(out), create=kind) as folder:
        results = compute(folder) | provenance
        folder.records.put({(key := key_of("results", results)): results})
        folder.manifest.contents = {"results": key}
        publish(build_report(folder), folder)
    return results


def given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def as_models(wanted: Models, default: str) -> tuple[str | ChoiceModel, ...]:
    if wanted is not None and not isinstance(wanted, str | ChoiceModel | Iterable):
        raise InputError(
            "a choice model is a name, or a function under @lottery_model or @item_model; "
            f"got {wanted!r:.60}"
        )
    return (wanted,) if isinstance(wanted, str | ChoiceModel) else tuple(wanted or [default])
