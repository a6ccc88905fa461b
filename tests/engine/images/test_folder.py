import json
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from engine.errors import UserError
from engine.images import ImageFolder
from engine.images.identity import format1_content
from tests.dicoms import NAME, dicom, save


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return ImageFolder(root)


@pytest.mark.parametrize(
    ("image_id", "found"),
    [
        ("a", "a.PNG"),
        ("a.PNG", "a.PNG"),
        ("1.2.3", "1.2.3.dcm"),
        ("1.2.4", "1.2.4"),
        ("1.2", None),
        ("b", "x/y/b.jpg"),
        ("b.jpg", "x/y/b.jpg"),
        ("b.png", None),
        ("x/y/b", "x/y/b.jpg"),
        ("y", "x/y"),
        ("c.png", "c.png"),
        ("d", "d.Jpeg"),
        ("*", None),
        ("n" * 500, None),
    ],
)
def test_lookup(tmp_path, image_id, found):
    names = "a.PNG", "a.json", "x/a.png", "1.2.3.dcm", "1.2.4", "x/y/b.jpg", "c.png", "c.png.png", "d.Jpeg"
    path = touch(tmp_path, *names).find(image_id)
    assert path.samefile(tmp_path / found) if found else path is None


@pytest.mark.parametrize("names", [("a.png", "a.dcm"), ("x/a.png", "y/a.png"), ("a/1.dcm", "a.png")])
def test_ambiguous_ids_are_refused(tmp_path, names):
    with pytest.raises(UserError, match="could be any of 2"):
        touch(tmp_path, *names).path("a")


def test_files_come_and_go(tmp_path):
    folder = touch(tmp_path, "x/a.png")
    for path in tmp_path, tmp_path / "x":
        os.utime(path, (0, 0))
    with pytest.raises(UserError, match="'b' is not in the image folder"):
        folder.path("b")
    for name in "x/b.png", "x/c.png", "d.png", "new/e.png":
        touch(tmp_path, name)
        assert folder.path(name[-5]) == tmp_path / name
    (tmp_path / "x/a.png").rename(tmp_path / "new/a.png")
    assert folder.path("a") == tmp_path / "new/a.png"


@pytest.fixture(scope="module")
def fenced(tmp_path_factory):
    base = tmp_path_factory.mktemp("fence")
    touch(base, "secret.png", "images.png", "images/in/a.png")
    if os.name != "nt":  # where links need no privilege
        (base / "images/link").symlink_to(base)
    return ImageFolder(base / "images")


@given(st.lists(st.sampled_from(["..", ".", "/", "\\", "in", "link/", "secret", ".png", "\0", "C:"]), max_size=6))
@example(["../secret"])
@example(["in/../../secret.png"])
@example(["link/secret"])
@example(["in/.."])
def test_no_id_leads_outside(fenced, parts):
    assert fenced.find(str(fenced.root.parent / "secret")) is None
    path = fenced.find("".join(parts))
    assert path is None or path.parent.resolve().is_relative_to(fenced.root)


def test_pseudonyms_come_first_and_hide_file_names(tmp_path):
    images, file = tmp_path / "images", tmp_path / "study/private/pseudonyms.json"
    save(images / f"{NAME}.dcm", dicom(np.ones((4, 6), np.uint8)))
    touch(images, "p1.png", f"{NAME}-broken.png", "../secret.png")
    folder = ImageFolder(images, tmp_path / "study")
    assert folder.patient(NAME) == NAME
    paths = {"p1": f"{NAME}.dcm", "p2": f"{NAME}-broken.png", "p3": f"{NAME}-gone.png", "p4": "../secret.png"}
    file.parent.mkdir(parents=True)
    entries = {k: {"path": v, "patient": "q", "content": format1_content(images / v)} for k, v in paths.items()}
    file.write_text(json.dumps({"key": "00", "images": entries}))
    assert (
        folder.open("p1").size_px,
        folder.patient("p1"),
    ) == ((6, 4), "q")
    for image_id in "p2", "p3", "p4":
        with pytest.raises(UserError, match=image_id) as raised:
            folder.open(image_id)
        assert NAME not in str(raised.value)
    file.write_text("{")
    with pytest.raises(UserError, match="damaged"):
        ImageFolder(images, tmp_path / "study").open("p1")


def test_importing_loads_no_decoder():
    code = "import sys, engine.images; sys.exit(bool({'pydicom', 'PIL', 'cv2'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
