"""The paper's two test sets, from the Hugging Face hub."""

import zipfile
from pathlib import Path, PurePosixPath

from aetlab.data.images import SUFFIXES
from aetlab.support import places
from aetlab.support.errors import AetlabError
from aetlab.support.files import write_whole
from aetlab.support.hashing import digest
from aetlab.support.hub import downloaded, first_line, hub_file

# Repository, annotations, photos.
HUB_SETS = {
    "flickr30k": ("nlphuji/flickr_1k_test_image_text_retrieval", "test_1k_flickr.csv", "images_flickr_1k_test.zip"),
    "coco": (
        "nlphuji/mscoco_2014_5k_test_image_text_retrieval",
        "test_5k_mscoco_2014.csv",
        "images_mscoco_2014_5k_test.zip",
    ),
}


def missing_files(name: object) -> list[str]:
    """What `load_data(name)` would download."""
    if not isinstance(name, str) or name not in HUB_SETS or (places.data() / name).exists() or Path(name).exists():
        return []
    repo, *files = HUB_SETS[name]
    return [f"datasets/{repo}/{file}" for file in files if not downloaded(repo, file, "dataset")]


def download(name: str) -> tuple[Path, Path]:
    """The set's annotation file and its folder of photos."""
    repo, table, archive = HUB_SETS[name]
    try:
        paths = [hub_file(repo, file, "dataset") for file in (table, archive)]
    except AetlabError as error:
        raise AetlabError(
            f"Cannot download {name} ({error}). Get {table} and {archive} from "
            f"https://huggingface.co/datasets/{repo} and put them in {places.data() / name}."
        ) from None
    return paths[0], unpack(paths[1])


def unpack(archive: Path) -> Path:
    """Unpack the photos into the cache, once. Their folders are dropped, so no name can lead outside."""
    stat = archive.stat()
    folder = places.downloads() / "photos" / digest(str(archive.resolve()), stat.st_size, stat.st_mtime_ns)[:16]
    try:
        with zipfile.ZipFile(archive) as photos:
            for member in photos.infolist():
                path = folder / PurePosixPath(member.filename.replace("\\", "/")).name
                is_photo = path.suffix.lower() in SUFFIXES and not path.name.startswith(".")
                if is_photo and not (path.exists() and path.stat().st_size == member.file_size):
                    write_whole(path, photos.read(member))
    except zipfile.BadZipFile as error:
        raise AetlabError(f"{archive} is damaged ({first_line(error)}). Download it again.") from None
    return folder
