import ast
import json
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from PIL import Image

# Only the tests against reference numbers may download anything.
if not os.environ.get("AETLAB_TEST_DATA"):
    os.environ["HF_HUB_OFFLINE"] = "1"

import aetlab
from aetlab.attacks.choosing import configured
from aetlab.models.names import task_by_name
from aetlab.support import places

settings.register_profile(
    "quick", max_examples=20, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def on_the_cpu(request, monkeypatch):
    """Tests that make tensors of their own need the CPU. Those marked `any_device` use a GPU if there is one."""
    if not request.node.get_closest_marker("any_device"):
        monkeypatch.setenv("AETLAB_DEVICE", "cpu")


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    for variable in ("CACHE", "CHECKPOINTS", "DATA", "OUT"):
        monkeypatch.setenv(f"AETLAB_{variable}", str(tmp_path / f"aetlab-{variable.lower()}"))
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))


@pytest.fixture
def empty_store(tmp_path_factory, monkeypatch):
    return lambda: monkeypatch.setenv("AETLAB_CACHE", str(tmp_path_factory.mktemp("store")))


@pytest.fixture(scope="session")
def demo():
    return aetlab.load_data("demo")


@pytest.fixture(scope="session")
def demo_report(tmp_path_factory):
    """Today's notebooks, on the scores that ship for all of them."""
    return aetlab.reproduce("demo", out=tmp_path_factory.mktemp("report"), replay=True)


@pytest.fixture
def attack(demo):
    """`aetlab.attack` with tiny models and few steps."""

    def run(name, source="tiny-clip", data=demo, **options):
        task = task_by_name(source) if isinstance(source, str) else None
        small = {"masked_lm": "tiny-bert", "foreground_model": "tiny-dino", "steps": 3}
        quick = {key: value for key, value in small.items() if key in configured(name).for_task(task).settings}
        return aetlab.attack(data, source, name, **{"limit": 3, **quick, **options})

    return run


def defined_in(number):
    """A notebook's imports, functions and classes, with none of its work done."""
    (path,) = places.shipped("notebooks").glob(f"{number}_*.ipynb")
    cells = ["".join(cell["source"]) for cell in json.loads(path.read_text())["cells"] if cell["cell_type"] == "code"]
    kinds = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)
    kept = [node for node in ast.parse("\n".join(cells)).body if isinstance(node, kinds)]
    exec(compile(ast.Module(kept, []), path.name, "exec"), namespace := {"__name__": "__main__"})
    return SimpleNamespace(**namespace)


def run_notebook(number, **given):
    """In this process, with `given` set after its parameters cell. Returns its variables."""
    (path,), variables = places.shipped("notebooks").glob(f"{number}_*.ipynb"), {"__name__": "__main__"}
    for cell in json.loads(path.read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), variables)
            variables |= given if "parameters" in cell["metadata"].get("tags", ()) else {}
    return variables


SMALL = {"sources": "tiny-clip", "targets": "tiny-siglip", "masked_lm": "tiny-bert", "limit": 2, "steps": 1}


def noise_image(seed, size=(80, 60)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8))


CAPTIONS = {
    "a.jpg": ["A red cat, on a table.", 'A "small" cup of coffee'],
    "b.jpg": ["A white rocket at dusk"],
    "c.jpg": ["Grey stones; a path", "Old coins", "A café by a lake"],
}


@pytest.fixture
def photos(tmp_path) -> Path:
    """A folder with three photos and an annotation file."""
    folder = tmp_path / "photos"
    (folder / "images").mkdir(parents=True)
    for seed, name in enumerate(CAPTIONS):
        noise_image(seed).save(folder / "images" / name)
    entries = [{"image": f"images/{name}", "caption": captions} for name, captions in CAPTIONS.items()]
    (folder / "test.json").write_text(json.dumps(entries))
    return folder
