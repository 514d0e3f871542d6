"""Real processes are stopped, killed and starved. The next run must finish with the same files and little redone."""

import importlib
import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import aetlab
from aetlab import AetlabError
from aetlab.cli import main
from aetlab.store.entries import Store

IMAGES = 8
# A model with no library to import, and an attack that notes each image that it starts on.
PLUGIN = """
import os, sys, time, torch, aetlab

class Net(torch.nn.Module):
    frame = aetlab.Frame(32)
    def encode_image(self, images):
        return torch.nn.functional.avg_pool2d(images, 8).flatten(1) - 0.5
    def encode_text(self, captions):
        return torch.tensor([list(c.encode().ljust(48)[:48]) for c in captions]) - 90.0

def slow(model, images, captions, *, draws, eps):
    with open("started", "a") as log:
        log.write(f"{os.getpid()}\\n" * len(images))
    time.sleep(0.15)
    return images + eps * draws.normal(3, 32, 32).sign(), captions

def run(out, **where):
    with aetlab.cluster(**where):
        aetlab.evaluate(aetlab.attack("demo", Net(), slow, limit=8, batch_size=1, out=out), Net())
"""


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "faulty.py").write_text(PLUGIN)


def start(out="run", where="", **options):
    code = f"import faulty; faulty.run('{out}', {where})"
    return subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE, text=True, **options)


def finish(process):
    _, errors = process.communicate(timeout=180)
    assert process.returncode == 0, errors


def started():
    return Path("started").read_text().split() if Path("started").exists() else []


def wait_for_images(count, process):
    while len(started()) < count:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)


def files(out="run"):
    paths = [*Path(out).glob("images/*"), Path(out, "pairs.json"), Path(out, "results.csv")]
    return {path.name: path.read_bytes() for path in paths}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    (folder / "faulty.py").write_text(PLUGIN)
    finish(start(cwd=folder, env={**os.environ, "AETLAB_CACHE": str(folder / "cache")}))
    return files(folder / "run")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_resumes(how, undisturbed):
    process = start(preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_for_images(4, process)
    process.send_signal(how)
    process.communicate()
    assert process.returncode != 0
    finish(start())
    assert files() == undisturbed
    assert len(started()) <= IMAGES + 1


def test_a_full_disk_is_named_and_costs_only_the_image_in_hand(undisturbed):
    process = start()
    wait_for_images(4, process)
    if not hasattr(resource, "prlimit"):
        process.kill()
        pytest.skip("Only Linux can take the room away from a running process.")
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (500, 500))
    assert "Cannot write" in process.communicate()[1]
    assert not list(Store().root.rglob("*.partial"))
    finish(start())
    assert files() == undisturbed
    assert len(started()) <= IMAGES + 1


def test_two_runs_share_one_store_and_a_truncated_file_is_redone(undisturbed):
    for process in [start("a"), start("b")]:
        finish(process)
    assert files("a") == files("b") == undisturbed
    Path("started").unlink()
    os.truncate(next(Store().root.glob("stages/*/*.npz")), 100)
    finish(start())
    assert files() == undisturbed
    assert len(started()) == 1


def test_a_dead_workers_images_go_to_another(undisturbed):
    process = start(where="workers=2")
    wait_for_images(3, process)
    os.kill(int(started()[-1]), signal.SIGKILL)
    finish(process)
    assert files() == undisturbed
    assert len(started()) <= IMAGES + 1
    assert str(process.pid) not in started()


def test_one_worker_two_workers_and_the_plain_loop_agree(attack, empty_store):
    def results(out):
        aetlab.evaluate(attack("sa-aet", limit=6, out=out), ["tiny-albef"])
        return files(out)

    plain = results("plain")
    for workers in (1, 2):
        empty_store()
        passes = aetlab.load_model("tiny-clip").passes + aetlab.load_model("tiny-albef").passes
        with aetlab.cluster(workers):
            assert results(f"on-{workers}") == plain
        assert aetlab.load_model("tiny-clip").passes + aetlab.load_model("tiny-albef").passes == passes


def test_joining_a_running_cluster():
    import distributed

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "n_workers": 1, "processes": False}
    with (
        distributed.LocalCluster(threads_per_worker=2, protocol="tcp", **local) as cluster,
        pytest.raises(AetlabError, match="--nthreads 1"),
        aetlab.cluster(scheduler=cluster.scheduler_address),
    ):
        aetlab.attack("demo", "tiny-clip", "pgd")
    with distributed.LocalCluster(threads_per_worker=1, protocol="tcp", **local) as cluster:
        arguments = (
            f"attack demo --source tiny-clip --attack pgd --limit 2 --out run --scheduler {cluster.scheduler_address}"
        )
        assert main(arguments.split()) == 0
        assert cluster.workers[0].state.executed_count >= 2
    assert len(json.loads(Path("run/pairs.json").read_text())) == 2


def test_the_store_shows_its_size_and_clears_only_itself(attack, capsys):
    attack("pgd", out="run")
    (kept := Store().root.parent / "mine.txt").write_text("not the store's")
    assert main(["store", "--clear"]) == 0
    assert any(line.split()[:3] == ["images", "3", "files"] for line in capsys.readouterr().out.splitlines())
    assert not Store().root.exists()
    assert kept.exists()
    assert len(aetlab.evaluate("run", "tiny-clip").queries) == 18


def test_a_worker_gets_its_cores_although_the_script_imported_torch_first():
    Path("script.py").write_text(
        "import torch, aetlab, faulty\n"
        "def count(model, images, captions):\n"
        "    open('threads', 'w').write(str(torch.get_num_threads()))\n"
        "    return images\n"
        "if __name__ == '__main__':\n"
        "    torch.set_num_threads(3)\n"
        "    with aetlab.cluster(workers=1):\n"
        "        aetlab.attack('demo', faulty.Net(), count, limit=1)\n"
    )
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, check=True)
    assert Path("threads").read_text() == "3"
    assert "dashboard" not in done.stderr


def test_a_second_command_waits_for_the_folder(undisturbed):
    first = start()
    wait_for_images(1, first)
    first.send_signal(signal.SIGSTOP)
    second = start()
    try:
        assert "Waiting for another command" in second.stderr.readline()
    finally:
        first.send_signal(signal.SIGCONT)
    finish(first)
    finish(second)
    assert files() == undisturbed


def test_ctrl_c_waits_for_an_import_to_finish(attack, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    Path("slow_library.py").write_text("import signal, time\nsignal.raise_signal(signal.SIGINT)\ntime.sleep(0.1)\n")

    def importing(model, images, captions):
        importlib.import_module("slow_library")
        for _ in range(500):
            time.sleep(0.01)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        attack(importing)
    signal.signal(signal.SIGINT, before)
    assert sys.modules.pop("slow_library", None)


def test_a_result_from_another_node_is_found_although_nfs_remembers_its_absence(attack, monkeypatch):
    absent, read_bytes, scandir = set(), Path.read_bytes, os.scandir

    def remembering(path):
        if path in absent or not path.exists():
            absent.add(path)
            raise FileNotFoundError(path)
        return read_bytes(path)

    def forgetting(folder):
        absent.difference_update({path for path in absent if path.parent == Path(folder)})
        return scandir(folder)

    monkeypatch.setattr(Path, "read_bytes", remembering)
    monkeypatch.setattr(os, "scandir", forgetting)
    assert len(aetlab.evaluate(attack("pgd"), "tiny-clip").queries) == 18
