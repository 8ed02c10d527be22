"""One HTML page about a model. Its charts are inline SVG, so it runs no script and fetches nothing."""

from collections.abc import Sequence
from typing import Any

from plboost.errors import PlboostError
from plboost.evaluation.groups import listed
from plboost.evaluation.labelled import open_labelled
from plboost.explain.report.layout import page
from plboost.explain.report.sections import Sections
from plboost.io.storage.files import write_bytes
from plboost.io.storage.locations import PathLike, StorageOptions, canonical, locate
from plboost.record import Record
from plboost.scoring.scorer import Scorer


def write_report(
    scorer: Scorer,
    record: Record,
    data: Any,
    path: PathLike,
    keep: str | Sequence[str],
    options: StorageOptions,
    other: str | None,
) -> None:
    source = open_labelled(scorer, record, data, options, other).source
    if canonical(locate(path)) in map(canonical, source.dataset.places()):
        raise PlboostError(f"{path} is the data itself. Give the report a file of its own.")
    kept = listed(keep)
    if not all(isinstance(name, str) for name in kept):
        raise PlboostError(f"`keep` takes column names, not {keep!r}.")
    body = Sections(scorer, record, source).all(kept, other)
    write_bytes(path, page(f"Model of {record.target}", body).encode(), options)
