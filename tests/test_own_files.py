"""Labels, photos and other programs' output, as users have them."""

import io
import json
import struct

import numpy as np
import pytest
from PIL import Image, ImageCms
from torchvision import transforms

import aetlab
from aetlab import AetlabError
from aetlab.data import viewing
from aetlab.data.images import Photo
from aetlab.models import tiny
from aetlab.support import places
from conftest import CAPTIONS, noise_image


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("dev_dataset.csv", "ImageId,URL,x1,TrueLabel,TargetClass\na,u,0,1,7\nb,u,0,850,7\n"),
        (
            "LOC_val_solution.csv",
            "ImageId,PredictionString\na,n01440764 1 2 3 4 n01440764 5 6 7 8 \nb,n04398044 1 2 3 4",
        ),
        ("val.txt", "images/a.jpg 0\n\nimages/b.jpg  849\n"),
    ],
)
def test_imagenets_usual_label_files_are_read(name, text, photos):
    (photos / name).write_text(text)
    examples = aetlab.load_data(photos / name).examples
    assert [(each.photo.path.name, each.label) for each in examples] == [("a.jpg", 0), ("b.jpg", 849)]


def test_an_unknown_header_is_refused_with_its_columns(photos):
    (photos / "x.csv").write_text("My set\nPicture;Kind\nfirst;3\n")
    with pytest.raises(AetlabError, match=r"columns seen are \['Picture', 'Kind'\]"):
        aetlab.load_data(photos / "x.csv")


def test_a_photo_is_found_by_a_unique_name_whatever_its_folder(photos):
    (photos / "x.csv").write_text("filename,raw\nval2014/a.jpg,a cat\n")
    assert aetlab.load_data(photos / "x.csv").examples[0].photo.path == photos / "images/a.jpg"
    (photos / "x.csv").write_text("filename,raw\nimages/a.jpg,a cat\nothers/a.jpg,a dog\n")
    with pytest.raises(AetlabError, match=r"others/a\.jpg not found"):
        aetlab.load_data(photos / "x.csv")


def test_a_small_set_gets_the_projection_of_a_large_one(attack, caplog):
    assert attack("sa-aet", data="demo", corpus_share=0.1).record["projection_keeps"] == [31, 32]
    assert "spans only" not in caplog.text
    assert attack("sa-aet", corpus_share=0.1, projection="released").record["projection_keeps"][0] < 16
    assert attack("sa-aet", corpus_share=1).record["settings"]["projection"] == "released"


def test_a_text_tower_narrower_than_its_features_is_not_taken_for_a_small_corpus(attack, caplog):
    narrow = tiny.build("tiny-clip")  # As CLIP ResNet-50, whose 1,024 features come from a width of 512.
    narrow.network.text_projection.data[:, 16:] = 0
    record = attack("sa-aet", narrow, corpus_share=1).record
    assert (record["settings"]["projection"], record["projection_keeps"]) == ("released", [31, 32])
    assert "spans only" not in caplog.text


def other_tools_images(photos, folder, prepare):
    folder.mkdir()
    for name in list(CAPTIONS)[:2]:
        clean = np.asarray(prepare(Image.open(photos / "images" / name))).astype(int)
        changed = clean + np.random.default_rng(0).choice([-8, 8], clean.shape)
        Image.fromarray(changed.clip(0, 255).astype(np.uint8)).save(folder / name.replace(".jpg", ".png"))
    return folder


def test_a_bare_folder_of_another_tools_images_is_scored(photos, tmp_path):
    prepare = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224)])
    queries = aetlab.evaluate(
        other_tools_images(photos, tmp_path / "theirs", prepare), "tiny-clip", data=photos
    ).queries
    assert list(queries["image"]) == [0, 1, 0, 0, 1]
    assert (queries["margin_text_only"] == queries["margin_clean"]).all()
    assert 0 < (queries["margin_both"] - queries["margin_clean"]).abs().max() < 0.05


def test_a_crop_that_cannot_be_found_is_named_as_the_cause(photos, tmp_path):
    folder = other_tools_images(photos, tmp_path / "theirs", lambda image: image.crop((3, 5, 43, 45)))
    with pytest.raises(AetlabError, match="does not line up with any usual resize and crop"):
        aetlab.evaluate(folder, "tiny-clip", data=photos)


def wide_profile():
    """sRGB's profile under another name, with its red and green primaries exchanged."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"????").replace(b"gXYZ", b"rXYZ").replace(b"????", b"gXYZ")
    return swapped.replace("sRGB".encode("utf-16-be"), "Wide".encode("utf-16-be"))


def cmyk_profile():
    """A press on which each ink darkens all colours alike: L* falls from 100 with none to 0 with any one in full."""
    corners = [struct.pack("3B", 255 if corner == 0 else 0, 128, 128) for corner in range(16)]
    matrix = struct.pack(">9i", *(65536 * np.eye(3, dtype=int)).ravel())
    table = b"mft1" + bytes(4) + bytes([4, 3, 2, 0]) + matrix + bytes(range(256)) * 4 + b"".join(corners)
    table += bytes(range(256)) * 3
    header = struct.pack(">I4sI4s4s4s12x4s", 144 + len(table), b"none", 0x02100000, b"prtr", b"CMYK", b"Lab ", b"acsp")
    header = (header.ljust(68, b"\0") + struct.pack(">3i", 63190, 65536, 54061)).ljust(128, b"\0")
    return header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table


def test_colour_profiles_are_applied(tmp_path):
    Image.new("RGB", (8, 8), (200, 0, 0)).save(tmp_path / "wide.png", icc_profile=wide_profile())
    np.testing.assert_allclose(Photo.checked(tmp_path / "wide.png").open().getpixel((0, 0)), (0, 200, 0), atol=2)
    Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save(tmp_path / "press.tif", icc_profile=cmyk_profile())
    assert max(Photo.checked(tmp_path / "press.tif").open().getpixel((0, 0))) < 8  # Without the profile, cyan.


def test_tiffs_are_read_as_a_viewer_shows_them(tmp_path):
    (exif := Image.Exif())[274] = 6
    (upright := noise_image(0)).rotate(90, expand=True).save(tmp_path / "turned.tif", exif=exif)
    photo = Photo.checked(tmp_path / "turned.tif")
    assert photo.size == upright.size
    np.testing.assert_array_equal(photo.open(), upright)
    Image.fromarray(np.array([[0, 100, 255]], np.int32)).save(tmp_path / "deep.tif")
    np.testing.assert_array_equal(np.asarray(Photo.checked(tmp_path / "deep.tif").open())[0, :, 0], [0, 100, 255])


@pytest.fixture
def with_profile(photos):
    (exif := Image.Exif())[274] = 6
    noise_image(0).save(photos / "images/a.jpg", icc_profile=wide_profile(), exif=exif)
    return photos


def test_a_named_benchmark_is_read_as_its_authors_read_it(with_profile):
    places.data().mkdir()
    folder = with_profile.rename(places.data() / "flickr30k")
    theirs = Image.open(io.BytesIO((folder / "images/a.jpg").read_bytes())).convert("RGB")
    np.testing.assert_array_equal(aetlab.load_data("flickr30k").examples[0].photo.open(), theirs)
    assert aetlab.load_data(folder).examples[0].photo.size == theirs.size[::-1]
    run = aetlab.attack("flickr30k", "tiny-clip", "noise", out=folder.parent / "run")
    assert len(aetlab.evaluate(run.folder, "tiny-clip").queries) == 9


def test_a_run_from_before_colour_profiles_still_opens(with_profile, tmp_path):
    run = aetlab.attack(
        aetlab.load_data(with_profile, reading=viewing.UNMANAGED), "tiny-clip", "noise", out=tmp_path / "r"
    )
    record = json.loads((run.folder / "run.json").read_text())
    del record["data"]["reading"]
    (run.folder / "run.json").write_text(json.dumps(record))
    assert aetlab.load_data(with_profile).digest != record["data"]["digest"]
    assert len(aetlab.evaluate(run.folder, "tiny-clip").queries) == 9
