import pytest

from exportproof.cases.reading import read_cases
from exportproof.errors import ExportproofError

STRAYS = (
    ".DS_Store ._a.wav Thumbs.db desktop.ini README README.md CREDIT.txt __MACOSX/._a.png "
    ".ipynb_checkpoints/a.npz notes/todo.txt"
)


def fill(folder, names):
    for name in names.split():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"never decoded")
    return folder


@pytest.mark.parametrize(
    ("kind", "names"),
    [("audio", "a.WAV b.mp3"), ("image", "a.png b.JPG"), ("tensors", "a.npz b.npz")],
)
def test_folder_gives_its_files_by_name_without_strays(tmp_path, kind, names):
    cases = read_cases(fill(tmp_path, f"{names} {STRAYS}"))
    assert [case.name for case in cases] == ["a", "b"]
    assert [getattr(case, kind) for case in cases] == [tmp_path / name for name in names.split()]


def test_single_file_is_one_case(tmp_path):
    (case,) = read_cases(fill(tmp_path, "a.flac b.flac") / "b.flac")
    assert (case.name, case.files) == ("b", [tmp_path / "b.flac"])


def test_files_with_one_stem_get_distinct_names(tmp_path):
    cases = read_cases(fill(tmp_path, "a.flac a.wav a-2.wav"))
    assert {case.name: case.audio.name for case in cases} == {
        "a-2": "a-2.wav",
        "a": "a.flac",
        "a-3": "a.wav",
    }


def test_decomposed_accents_change_neither_name_nor_order(tmp_path):
    assert [case.name for case in read_cases(fill(tmp_path, "e\u0301.wav f.wav"))] == ["f", "é"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("a.wav b.png", "mixes kinds of case, such as a.wav and b.png"),
        ("a.wav b.m4a", "b.m4a.*does not decode.*Convert it to WAV.*ffmpeg"),
        ("a.jpg b.HEIC", "b.HEIC.*Convert it to PNG"),
        ("a.npz b.npy", "mixes kinds of case"),
        ("a.npz b.pt", "b.pt.*nothing is unpickled.*numpy.savez"),
        ("a.png cats/b.png", "cats/b.png is in a subfolder"),
        ("cats/a.png dogs/b.png dogs/old/c.png", "dogs/old/c.png is in a subfolder"),
        ("cats/a.png dogs/b.heic", "b.heic.*Convert it to PNG"),
        ("train/a.png test/b.png", 'several splits. Set `split` to one of "test", "train"'),
        ("assets/logo.png data/test.parquet", "both media, in assets, and Parquet"),
        (STRAYS, "has no cases"),
    ],
)
def test_folder_that_would_lose_a_case_is_refused(tmp_path, names, message):
    with pytest.raises(ExportproofError, match=message):
        read_cases(fill(tmp_path, names))


def test_media_without_a_suffix_is_no_stray(tmp_path):
    (fill(tmp_path, "a.wav") / "take2").write_bytes(b"RIFF....WAVE")
    with pytest.raises(ExportproofError, match="take2 holds audio or an image"):
        read_cases(tmp_path)


def test_broken_link_is_no_stray(tmp_path):
    (fill(tmp_path, "a.wav") / "b.wav").symlink_to("gone.wav")
    with pytest.raises(ExportproofError, match=r"b\.wav is a broken link"):
        read_cases(tmp_path)
