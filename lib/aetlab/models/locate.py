"""Finds or downloads a model's files without loading it, so that a missing model stops a run at once."""

import functools
from dataclasses import dataclass
from pathlib import Path

from aetlab.models.names import FAMILIES, NAMED, base_and_tuned, parse_model_name
from aetlab.support import places
from aetlab.support.errors import AetlabError, unknown
from aetlab.support.hub import downloaded, first_line, hub_file, hub_folder

FUSED_REPO = "Sensen02/VLPTransferAttackCheckpoints"
BERT_REPO = "google-bert/bert-base-uncased"


@dataclass(frozen=True)
class Located:
    loader: str  # The module whose `build` takes the arguments.
    arguments: tuple[str | Path | None, ...]
    files: tuple[Path, ...] = ()


def locate(name: str) -> Located:
    (scheme, what), (base, tuned) = parse_model_name(name), base_and_tuned(name)
    if tuned:
        file, found = _file(name, tuned), locate(base)
        return Located("clip", (*(*found.arguments, None)[:2], file), (*found.files, file))
    if scheme == "tiny":
        return Located("tiny", (what,))
    if FAMILIES[scheme].loader == "albef":
        checkpoint, bert = _fused_checkpoint(name, what), _folder(name, "hf", BERT_REPO)
        return Located("albef", (checkpoint, bert), (checkpoint, *_files(bert, "hf")))
    if scheme == "open_clip" and not what.startswith("hf-hub:") and not Path(what).expanduser().is_dir():
        return _open_clip_tag(name, what)
    folder = _folder(name, scheme, _repository(scheme, what))
    return Located(FAMILIES[scheme].loader, (folder,), _files(folder, scheme))


def pending_download(name: str) -> str | None:
    """The hub repository that `locate` would have to download from, if any."""
    scheme, what = parse_model_name(name)
    if scheme != "tiny" and FAMILIES[scheme].loader == "albef":
        here = name not in NAMED or (places.checkpoints() / what).exists() or downloaded(FUSED_REPO, what)
        return None if here else f"{FUSED_REPO}/{what}"
    if scheme == "tiny" or (scheme == "open_clip" and not what.startswith("hf-hub:")):
        return None
    repo = _repository(scheme, what)
    return None if _local_folder(repo) or downloaded(repo, FAMILIES[scheme].config) else repo


def _repository(scheme: str, what: str) -> str:
    if scheme != "timm" or Path(what).expanduser().is_dir():
        return what.removeprefix("hf-hub:")
    if "." not in what:
        import timm

        tags = timm.list_pretrained(f"{what}.*") or timm.list_pretrained(f"{what[:4]}*")[:20]
        raise unknown("timm model", what, tags, "Give the name with its tag, as in timm:resnet50.a1_in1k.")
    return f"timm/{what}"


def _local_folder(repo: str) -> Path | None:
    candidates = (Path(repo).expanduser(), places.project() / repo, places.checkpoints() / repo)
    return next((folder.absolute() for folder in candidates if folder.is_dir()), None)


_hub_folder = functools.cache(hub_folder)  # Ask the hub once in a process.


def _folder(name: str, scheme: str, repo: str) -> Path:
    if folder := _local_folder(repo):
        return folder
    if repo.startswith((".", "/", "~")) or repo.count("/") > 1:
        raise AetlabError(f"Cannot get model '{name}': there is no folder {Path(repo).absolute()}.")
    try:
        return _hub_folder(repo, FAMILIES[scheme].weights)
    except AetlabError as error:
        raise AetlabError(
            f"Cannot get model '{name}' ({error}). Download the files of https://huggingface.co/{repo} "
            f"and put them in {places.checkpoints() / repo}."
        ) from None


def _files(folder: Path, scheme: str) -> tuple[Path, ...]:
    weights = next((found for pattern in FAMILIES[scheme].weights if (found := sorted(folder.glob(pattern)))), None)
    if not weights:
        raise AetlabError(f"{folder} holds no weights: expected {' or '.join(FAMILIES[scheme].weights)}.")
    return (*weights, *sorted(p for p in folder.iterdir() if p.suffix in (".json", ".txt", ".model", ".jinja")))


def _file(name: str, file: str) -> Path:
    for path in (Path(file).expanduser(), places.project() / file):
        if path.is_file():
            return path.absolute()
    raise AetlabError(f"Cannot get model '{name}': there is no file {Path(file).absolute()}.")


def _fused_checkpoint(name: str, file: str) -> Path:
    if name not in NAMED:
        return _file(name, file)
    if (path := places.checkpoints() / file).is_file():
        return path
    try:
        return hub_file(FUSED_REPO, file)
    except AetlabError as error:
        original = file.removeprefix("albef_").replace("flickr", "flickr30k")
        other = f", or {original} from https://github.com/salesforce/ALBEF," if name.startswith("albef") else ""
        raise AetlabError(
            f"Cannot get model '{name}' ({error}). Download {file} from https://huggingface.co/{FUSED_REPO}"
            f"{other} and save it as {path}."
        ) from None


def _open_clip_tag(name: str, what: str) -> Located:
    import open_clip

    given, _, tag = what.partition("/")
    architecture = given.removesuffix("-gelu")
    if architecture not in open_clip.list_models():
        raise unknown("open_clip architecture", architecture, open_clip.list_models())
    path, settings = Path(tag).expanduser(), open_clip.get_pretrained_cfg(architecture, tag)
    if not settings and not path.is_file():
        tags = open_clip.list_pretrained_tags_by_model(architecture)
        raise unknown(f"tag of {architecture}", tag, tags, "Or give the path of a checkpoint as the tag.")
    if not settings and f"{given}-quickgelu" in open_clip.list_models():
        raise AetlabError(
            f"{tag} does not say which activation it was trained with, and the wrong one changes every result. Write "
            f"open_clip:{given}-quickgelu/{tag} if it comes from OpenAI's model, or else open_clip:{given}-gelu/{tag}."
        )
    if settings and not (repo := settings["hf_hub"].strip("/")).count("/") > 1 and _local_folder(repo):
        return locate(f"open_clip:hf-hub:{repo}")
    try:
        path = Path(open_clip.download_pretrained(settings)) if settings else path.absolute()
    except Exception as error:
        repo = settings["hf_hub"].strip("/")
        raise AetlabError(
            f"Cannot get model '{name}' ({first_line(error)}). Download the files of "
            f"https://huggingface.co/{repo} and put them in {places.checkpoints() / repo}."
        ) from None
    return Located("clip", (architecture, tag if settings else str(path)), (path,))
