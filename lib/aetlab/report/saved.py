"""What a report rests on, in `scores/NOTEBOOK/`: its parameters, a Parquet file for each job, and what it kept."""

import base64
import io
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from aetlab.report.pictures import Picture, compressed
from aetlab.runs.run import FORMAT
from aetlab.support import places
from aetlab.support.errors import AetlabError
from aetlab.support.files import read_json, write_whole
from aetlab.support.hashing import digest

SCORES, PARAMETERS = "scores", "parameters.json"
REPLAYED = "This is a replay of saved scores."


def shipped() -> dict[str, Path]:
    return {path.name: path for path in sorted(places.shipped(SCORES).glob("*/"))}


def find(report: str | Path) -> Path:
    """The scores that ship for a profile ("demo"), or those in a report's folder ("./demo", or a Path)."""
    if report in shipped():
        return shipped()[str(report)]
    for folder in (Path(report).expanduser() / SCORES, places.project() / report / SCORES):
        if notebooks_in(folder):
            return folder
    names = ", ".join(shipped())
    raise AetlabError(
        f"'{report}' has no saved scores. Give a folder that `aetlab reproduce` wrote, or one of: {names}."
    )


def notebooks_in(folder: Path) -> list[str]:
    return sorted(path.parent.name for path in folder.glob(f"*/{PARAMETERS}"))


def of_notebook(report: str | Path, notebook: str) -> Path:
    folder = find(report)
    if notebook not in (recorded := notebooks_in(folder)):
        raise AetlabError(f"{report} has no scores for {notebook}, only for {', '.join(recorded)}.")
    return folder / notebook


def profile_of(folder: Path) -> str:
    return read_parameters(folder / notebooks_in(folder)[0])[0]


def write_parameters(folder: Path, profile: str, given: Mapping[str, Any]) -> None:
    kept = {name: value for name, value in given.items() if name not in ("workers", "scheduler")}
    content = {"aetlab_format": FORMAT, "profile": profile, "parameters": kept}
    write_whole(folder / PARAMETERS, json.dumps(content, indent=1, default=str) + "\n")


def read_parameters(folder: Path) -> tuple[str, dict[str, Any]]:
    """The profile's name, and what it gave this notebook."""
    content = read_json(folder / PARAMETERS)
    if not isinstance(content, dict) or content.get("aetlab_format") != FORMAT:
        raise AetlabError(f"{folder / PARAMETERS} is not in format {FORMAT}. A later aetlab may have written it.")
    return content["profile"], content["parameters"]


def _file_name(words: str, *identity: object) -> str:
    return f"{re.sub(r'[^a-z0-9]+', '-', words.lower())[:60]}_{digest(words, *identity)[:12]}"


def _write_table(path: Path, rows: pd.DataFrame, about: object = None) -> None:
    table = pa.Table.from_pandas(rows)
    table = table.replace_schema_metadata({**table.schema.metadata, "aetlab": json.dumps(about)})
    floats = [field.name for field in table.schema if pa.types.is_floating(field.type)]
    encodings = {"use_byte_stream_split": floats, "use_dictionary": [n for n in table.column_names if n not in floats]}
    pq.write_table(table, buffer := io.BytesIO(), compression="zstd", write_statistics=False, **encodings)
    write_whole(path, buffer.getvalue())


def _read(reader: Any, path: Path) -> Any:
    try:
        return reader(path)
    except pa.ArrowException, OSError, KeyError, TypeError, ValueError:
        raise AetlabError(f"{path} is damaged, or is not a file of aetlab's scores.") from None


@dataclass(frozen=True)
class Scores:
    """Those of one job, or of several that share their clean rows."""

    path: Path
    asked: list[dict[str, Any]]  # What each job was, in terms that hold on any machine.
    made: list[dict[str, Any]]  # With which data, weights, precision and hardware.
    targets: list[Any]

    def queries(self) -> pd.DataFrame:
        return _read(pd.read_parquet, self.path)


def write_scores(folder: Path, asked: Sequence[Any], made: Sequence[Any], targets: Any, rows: pd.DataFrame) -> None:
    """Without the columns that hold pictures or other objects."""
    kinds = rows.apply(pd.api.types.infer_dtype)
    plain = rows.loc[:, ~kinds.isin(["mixed", "unknown-array"])].reset_index(drop=True)
    name = _file_name(" ".join(str(asked[0][key]) for key in ("attack", "source", "task")), asked, targets)
    _write_table(folder / f"{name}.parquet", plain, {"asked": asked, "made": made, "targets": targets})


def read_scores(folder: Path) -> list[Scores]:
    """Of one notebook. Their queries are read when they are wanted."""

    def opened(path: Path) -> Scores:
        return Scores(path, **json.loads(pq.read_schema(path).metadata[b"aetlab"]))

    return [_read(opened, path) for path in sorted(folder.glob("*.parquet"))]


@dataclass(frozen=True)
class Shown:
    """A picture or other output, as its cell showed it."""

    forms: dict[str, str]

    def __repr__(self) -> str:
        return self.forms["text/plain"]

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return self.forms


def write_kept(folder: Path, name: str, value: Any) -> None:
    path = folder / "kept" / _file_name(name)
    if isinstance(value, pd.DataFrame):
        return _write_table(path.with_suffix(".parquet"), value)
    if isinstance(value, Picture):
        kind, picture = compressed(value.png, value.has_photos)
        content = {"shown": {"text/plain": repr(value), kind: base64.b64encode(picture).decode()}}
    elif hasattr(value, "_repr_html_"):
        content = {"shown": {"text/plain": repr(value), "text/html": value._repr_html_()}}
    else:
        content = {"value": value}
    return write_whole(path.with_suffix(".json"), json.dumps(content) + "\n")


def read_kept(folder: Path, name: str) -> Any:
    path = folder / "kept" / _file_name(name)
    if path.with_suffix(".parquet").exists():
        return _read(pd.read_parquet, path.with_suffix(".parquet"))
    if not path.with_suffix(".json").exists():
        raise AetlabError(f"{folder} keeps nothing called '{name}'. Set replay = None to compute it.")
    content = read_json(path.with_suffix(".json"))
    return Shown(content["shown"]) if "shown" in content else content["value"]
