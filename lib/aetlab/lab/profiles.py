"""A profile: one YAML file of parameters, checked against the notebooks that it is for."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aetlab.attacks.settings import listed
from aetlab.lab.parameters import Shared, shared_in
from aetlab.support import places
from aetlab.support.errors import AetlabError, unknown
from aetlab.support.files import read_json, read_text
from aetlab.support.yaml_text import parse_yaml
lazy from aetlab.report import saved

OVERVIEW = "00_overview"  # It gathers the others' verdicts, and so runs last.


@dataclass(frozen=True)
class Notebook:
    path: Path
    given: dict[str, Any]  # What the profile sets.
    parameters: Shared  # Those, over the defaults of the parameters cell.
    where: str = ""  # For messages.

    @property
    def name(self) -> str:
        return self.path.stem


def tagged_cells(notebook: Path, tag: str) -> list[str]:
    """Their code, without the lines that only IPython understands."""
    cells = [cell for cell in read_json(notebook)["cells"] if tag in cell["metadata"].get("tags", ())]
    return [re.sub(r"^(%\w|!).*", "", "".join(cell["source"]), flags=re.MULTILINE) for cell in cells]


def defaults(notebook: Path) -> dict[str, Any]:
    """The parameters cell's variables. Those that need another cell first are None here."""
    code = "\n".join(tagged_cells(notebook, "parameters"))
    values: dict[str, Any] = {}
    with contextlib.suppress(Exception):
        exec(code, values)
    unreached = {
        name: None for name in re.findall(r"^(\w+) *[:=]", code, re.MULTILINE) if name not in Shared.model_fields
    }
    return {name: value for name, value in (unreached | values).items() if name[0] != "_"}


def _read(profile: str | Path) -> tuple[Path, dict[str, Any]]:
    named = {path.stem: path for path in places.editable("params").glob("*.yaml")}
    path = named.get(str(profile), Path(profile).expanduser())
    if not path.is_file():
        raise unknown("profile", profile, named, "Or give the path of a YAML file.")
    content = parse_yaml(read_text(path), path) or {}
    sections = content.get("notebooks") or {} if isinstance(content, dict) else None
    if not isinstance(sections, dict) or not all(isinstance(each or {}, dict) for each in sections.values()):
        raise AetlabError(f"{path} must hold `key: value` lines, as params/demo.yaml does.")
    return path, content


def _find(name: object, available: dict[str, Path], where: object) -> str:
    stem = Path(str(name)).stem
    for candidate in available:
        if stem in (candidate, candidate[3:]) or stem.zfill(2) == candidate[:2]:
            return candidate
    raise AetlabError(f"{where}: {unknown('notebook', name, available)}")


def _refuse_unknown(values: dict[str, Any], known: set[str], kind: str, where: Path) -> None:
    for key in values:
        if key not in known:
            raise AetlabError(f"{where}: {unknown(kind, key, known)}")


def _available() -> dict[str, Path]:
    files = sorted(places.editable("notebooks").glob("*.ipynb"), key=lambda file: (file.stem == OVERVIEW, file.stem))
    return {file.stem: file for file in files}


def _wanted(only: str | Sequence[str] | None, available: dict[str, Path]) -> set[str]:
    names = [only] if isinstance(only, str) else only or available
    return {_find(part, available, "--only") for name in names for part in name.split(",")}


def load_replay(report: str | Path, only: str | Sequence[str] | None = None) -> tuple[str, list[Notebook]]:
    """The profile's name, and the notebooks that have saved scores, with the parameters that made those."""
    folder, available, notebooks = saved.find(report), _available(), []
    wanted = _wanted(only, available) - {OVERVIEW} if only else available.keys() & saved.notebooks_in(folder)
    for name in sorted(wanted):
        given = {**saved.read_parameters(saved.of_notebook(report, name))[1], "replay": str(report)}
        notebooks.append(Notebook(available[name], given, Shared()))
    profile = saved.profile_of(folder)
    overview = [Notebook(available[OVERVIEW], {"profile": profile}, Shared())] if OVERVIEW in available else []
    return profile, notebooks + overview


def load_profile(
    profile: str | Path, only: str | Sequence[str] | None = None, **forced: Any
) -> tuple[str, list[Notebook]]:
    """The profile's name and its notebooks. `forced` wins over a notebook's section, and that over the top level."""
    path, top = _read(profile)
    available = _available()
    sections = {_find(name, available, path): values or {} for name, values in (top.pop("notebooks", 0) or {}).items()}
    own = {name: defaults(file) for name, file in available.items()}
    understood = {name: {"profile", *own[name], *(() if name == OVERVIEW else Shared.model_fields)} for name in own}
    _refuse_unknown(top, set().union(*understood.values()), "parameter", path)
    for name, section in sections.items():
        _refuse_unknown(section, understood[name], f"parameter of {name}", path)

    wanted = _wanted(only, available)
    forced = {key: value for key, value in forced.items() if value is not None}
    notebooks = []
    for name in filter(wanted.__contains__, available):
        values = {"profile": path.stem, **top, **sections.get(name, {}), **forced}
        given = {key: value for key, value in values.items() if key in understood[name]}
        given |= {key: listed(value) for key, value in given.items() if isinstance(own[name].get(key), list)}
        where = f"{path}, {name}"
        notebooks.append(Notebook(available[name], given, shared_in(own[name] | given, where), where))
    return path.stem, notebooks
