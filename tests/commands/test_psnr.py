import json

import pytest
from PIL import Image

from exportproof.cli import main


@pytest.fixture
def psnr(tmp_path, capsys):
    def run(first, second, *flags):
        """Each folder's pictures by file name: a grey level, or a level and a size."""
        for folder, pictures in (("a", first), ("b", second)):
            (tmp_path / folder).mkdir(exist_ok=True)
            (tmp_path / folder / ".DS_Store").write_bytes(b"\0")
            for name, picture in pictures.items():
                level, size = picture if isinstance(picture, tuple) else (picture, (4, 4))
                Image.new("L", size, level).save(tmp_path / folder / name)
        status = main(["psnr", str(tmp_path / "a"), str(tmp_path / "b"), *flags])
        return status, "".join(capsys.readouterr())

    return run


def test_psnr_is_reported_for_each_matching_name(psnr):
    first = {"dark.png": 10, "light.png": 200, "same.png": 7}
    status, text = psnr(first, {"dark.bmp": 20, "light.png": 0, "same.png": 7}, "--json")
    wanted = {"dark": 28.1308, "light": 2.1102, "same": None}
    assert (status, json.loads(text)["psnr_db"]) == (0, pytest.approx(wanted, abs=1e-4))


@pytest.mark.parametrize(("floor", "status"), [("28.1", 0), ("28.2", 1), ("nan", 2)])
def test_floor_decides_the_exit_status(psnr, floor, status):
    assert psnr({"x.png": 10}, {"x.png": 20}, "--min-db", floor)[0] == status


@pytest.mark.parametrize(("flags", "status"), [([], 0), (["--min-db", "1"], 1)])
def test_unmatched_and_differently_sized_images_are_listed_and_miss_a_floor(psnr, flags, status):
    first = {"same.png": 1, "lost.png": 1, "wide.png": 1}
    result, text = psnr(first, {"same.png": 1, "new.png": 1, "wide.png": (1, (8, 4))}, *flags)
    lines = {line.split()[0]: line for line in text.splitlines()}
    assert result == status
    assert lines["same"].endswith("identical") and lines["wide"].endswith("4×4 and 8×4")
    assert lines["lost"].endswith("/a") and lines["new"].endswith("/b")


def test_nothing_compared_is_no_pass(psnr):
    assert psnr({"x.png": 1}, {"y.png": 1})[0] == 1


def test_two_files_of_one_stem_are_both_compared(psnr):
    _, text = psnr({"x.png": 1, "x.bmp": 2}, {"x.png": 1, "x.bmp": 9}, "--json")
    assert set(json.loads(text)["psnr_db"]) == {"x.png", "x.bmp"}


def test_damaged_image_and_folder_given_twice_are_refused(psnr, tmp_path, capsys):
    (tmp_path / "b").mkdir()
    (tmp_path / "b/x.png").write_text("no picture")
    status, text = psnr({"x.png": 1}, {})
    assert status == 2 and "x.png is damaged" in text
    assert main(["psnr", str(tmp_path / "a"), str(tmp_path / "a")]) == 2
    assert "given twice" in capsys.readouterr().err
