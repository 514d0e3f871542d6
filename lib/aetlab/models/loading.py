"""From a name, or a user's own module, to a `Model`."""

import copy
import functools
import importlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torch import nn

from aetlab.models.ensemble import Ensemble
from aetlab.models.fast.hardware import default_device
from aetlab.models.locate import Located, locate
from aetlab.models.model import Model
from aetlab.models.names import member_names, tuned_for
from aetlab.models.own import OwnModel
from aetlab.support.errors import AetlabError
from aetlab.support.fingerprint import fingerprint
from aetlab.support.hashing import digest, file_digest
from aetlab.support.hub import first_line

OWN_MODELS_KEPT = 2
ModelLike = str | nn.Module | Model


def load_model(model: ModelLike | Sequence[ModelLike], name: str | None = None) -> Model:
    """A model by name, or your own module under `name`. Weights are read when they are first needed.

    A list, or names joined by commas, is an ensemble.
    """
    if isinstance(model, list | tuple) or (isinstance(model, str) and "," in model):
        members = [load_model(each) for each in (member_names(model) if isinstance(model, str) else model)]
        return members[0] if len(members) == 1 else Ensemble(members)
    if isinstance(model, Model):
        return model
    if isinstance(model, nn.Module):
        return _own(model, name or type(model).__name__)
    if not isinstance(model, str):
        raise AetlabError(f"A model is a name or a torch.nn.Module, not a {type(model).__name__}.")
    return _located(name or model, locate(model))


def model_for(model: ModelLike | Sequence[ModelLike], data: str) -> Model:
    """With the checkpoint that was tuned for that data set, if the name has several."""
    if isinstance(model, list | tuple):
        return load_model([model_for(member, data) for member in model])
    return load_model(tuned_for(model, data) if isinstance(model, str) else model)


def load_describer(name: str) -> Model:
    """An image-to-text model of transformers."""
    located = locate(name)
    if located.loader != "hf" and name != "tiny-smolvlm":
        raise AetlabError(f"{name} does not write text. Give hf:REPO_OR_FOLDER of an image-to-text model.")
    return _located(name, replace(located, loader="describer") if located.loader == "hf" else located)


def _located(name: str, located: Located) -> Model:
    contents = [(path.name, _contents(path, path.stat().st_mtime_ns, path.stat().st_size)) for path in located.files]
    labels = [argument for argument in located.arguments if isinstance(argument, str)]
    weights = digest(contents, labels)
    return _named_here(name, located, weights)


@functools.cache
def _contents(path: Path, *_changes_with: int) -> str:
    blob = path.resolve()
    is_hub_blob = blob.parent.name == "blobs" and blob.parents[1].name.startswith("models--")
    return blob.name if is_hub_blob and len(blob.name) == 64 else file_digest(path)  # The hub's SHA-256.


@functools.lru_cache(maxsize=12)
def _named(name: str, located: Located, weights: str, _device: str) -> Model:
    loader = f"aetlab.models.{located.loader}"

    def build() -> nn.Module:
        try:
            return importlib.import_module(loader).build(*located.arguments)
        except AetlabError, MemoryError:
            raise
        except Exception as error:  # A damaged or foreign file fails in its own way in each library.
            raise AetlabError(f"Cannot load model '{name}': {first_line(error)}") from error

    first = located.files[0] if located.files else Path()
    revision = first.parent.name if first.parent.parent.name == "snapshots" else None
    origin = {"weights": weights, "revision": revision}
    return Model(name, loader, build, origin, (_named_here, (name, located, weights)))


def _named_here(name: str, located: Located, weights: str) -> Model:
    return _named(name, located, weights, default_device())


def _own(module: nn.Module, name: str) -> Model:
    if not hasattr(module, "frame"):
        raise AetlabError(f"{name} needs a `frame`, such as aetlab.Frame(224): the square that it takes.")
    private = copy.deepcopy(module).eval()  # We freeze and move it; the user's own stays as it is.
    return _from_module(name, fingerprint(private), private)


_own_models: dict[tuple[str, str, str], Model] = {}


def _from_module(name: str, identity: str, module: nn.Module) -> Model:
    key = (name, identity, default_device())
    if key not in _own_models:
        for oldest in list(_own_models)[: -OWN_MODELS_KEPT + 1]:
            del _own_models[oldest]
        origin = {"weights": identity, "revision": None}
        _own_models[key] = OwnModel(name, None, lambda: module, origin, (_from_module, (name, identity, module)))
    return _own_models[key]
