"""The hub's two retrieval sets, on a local copy of their layout."""

import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd
import pytest
from huggingface_hub import constants, hf_hub_download

from aetlab import AetlabError, load_data
from aetlab.data.hub import HUB_SETS, missing_files
from aetlab.support import places
from aetlab.support.hub import hub_file, hub_folder
from conftest import CAPTIONS
from test_data import EXPECTED, content


def hub_files(name, photos):
    _, table, archive = HUB_SETS[name]
    rows = pd.DataFrame({"raw": map(json.dumps, CAPTIONS.values()), "split": "test", "filename": list(CAPTIONS)})
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as file:
        for image in CAPTIONS:
            file.write(photos / "images" / image, f"{archive[:-4]}/{image}")
            file.writestr(f"__MACOSX/._{image}", "")
    rows = rows.assign(filepath="val2014") if name == "coco" else rows
    return {table: rows.to_csv(index=False).encode(), archive: zipped.getvalue()}


@pytest.fixture
def hub(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            body = server.files[self.path.rpartition("/")[2]]
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            self.send_response(206 if start else 200)
            for header in {"Content-Length": len(body) - start, "ETag": "one", "X-Repo-Commit": "0" * 40}.items():
                self.send_header(*header)
            self.end_headers()
            if self.command == "GET":
                server.requests.append((self.path.rpartition(".")[2], start))
                self.wfile.write(body[start:])

        do_GET = do_HEAD

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, address = [], f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(places.cache() / "hub"))
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("name", HUB_SETS)
def test_a_set_is_downloaded_once_and_resumes(name, hub, photos, monkeypatch):
    from huggingface_hub import file_download

    hub.files, real = hub_files(name, photos), file_download.http_get

    def interrupted(url, out, **options):
        real(url, out, **options)
        if url.endswith(".zip"):
            out.truncate(1000)
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(file_download, "http_get", interrupted)
        load_data(name)
    assert len(missing_files(name)) == 1
    assert content(load_data(name)) == content(load_data(name)) == EXPECTED
    assert hub.requests == [("csv", 0), ("zip", 0), ("zip", 1000)]


@pytest.mark.parametrize("name", HUB_SETS)
def test_without_the_hub_the_files_go_under_data(name, photos, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(places.cache() / "hub"))
    with pytest.raises(AetlabError, match=f"put them in .*aetlab-data/{name}"):
        load_data(name)
    (places.data() / name).mkdir(parents=True)
    for file, data in hub_files(name, photos).items():
        (places.data() / name / file).write_bytes(data)
    assert content(load_data(name)) == EXPECTED
    assert load_data(name).name == name


@pytest.mark.parametrize("is_folder", [False, True])
def test_a_timeout_of_decades_does_not_stop_a_download(is_folder, hub, monkeypatch):
    hub.files = {"model.safetensors": b"weights"}
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    monkeypatch.setattr(  # The local hub has no listings.
        "huggingface_hub.snapshot_download", lambda repo, **_: Path(hf_hub_download(repo, *hub.files)).parent
    )
    folder = hub_folder("a/b", ("*.safetensors",)) if is_folder else hub_file("a/b", *hub.files).parent
    assert (folder / "model.safetensors").read_bytes() == b"weights"
