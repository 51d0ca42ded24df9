import io
import os
import tarfile
import tempfile
from pathlib import Path

import pytest

from exportproof.evidence.archive import TOP
from exportproof.privacy import private_part, without_secrets
from tests.report.examples import TOKEN, exportproof


def names(bundle):
    with tarfile.open(bundle) as archive:
        return [name.removeprefix(f"{TOP}/") for name in archive.getnames()]


def test_a_bundle_has_the_same_bytes_from_any_copy_and_verifies(finished, moved, tmp_path, capsys):
    os.utime(moved.results / "summary.json", (1, 1))
    (moved.results / "summary.md").chmod(0o600)
    one, other, again = (tmp_path / f"{name} bundle.tar.gz" for name in "abc")
    for source, target in ((finished.results, one), (moved.results, other), (one, again)):
        assert exportproof(capsys, "bundle", source, "-o", target)[0] == 0
    assert one.read_bytes() == other.read_bytes() == again.read_bytes()
    status, said = exportproof(capsys, "verify", one)
    assert status == 0
    assert "The weights are not included" in said
    assert not [n for n in names(one) if n.endswith((".onnx", ".safetensors", ".log", ".jsonl"))]


def test_a_bundle_with_weights_verifies_unpacked_and_misses_a_lost_one(finished, tmp_path, capsys):
    bundle = tmp_path / "all.tar.gz"
    exportproof(capsys, "bundle", finished.results, "--weights", "-o", bundle)
    with tarfile.open(bundle) as archive:
        archive.extractall(
            tmp_path / "unpacked", **{"filter": "data"} if hasattr(tarfile, "data_filter") else {}
        )
    status, said = exportproof(capsys, "verify", tmp_path / "unpacked")
    assert (status, "not included" in said) == (0, False)
    (tmp_path / "unpacked" / TOP / "net/artifacts/good/model.onnx").unlink()
    assert exportproof(capsys, "verify", tmp_path / "unpacked")[0] == 1


def test_a_bundle_replaces_only_an_earlier_bundle(moved, tmp_path, capsys):
    earlier, link, repacked = (tmp_path / f"{name}.tar.gz" for name in ("a", "link", "repacked"))
    for _ in range(2):
        assert exportproof(capsys, "bundle", moved.results, "-o", earlier)[0] == 0
    link.symlink_to(earlier)
    with tarfile.open(repacked, "w:gz") as archive:
        archive.add(moved.config, f"{TOP}/notes.yaml")
    for target in (moved.config, moved.results / "summary.json", link, repacked):
        before = target.read_bytes()
        status, said = exportproof(capsys, "bundle", moved.results, "--weights", "-o", target)
        assert (status, str(target) in said, target.read_bytes()) == (2, True, before)


def test_bundles_and_merged_results_leave_the_users_files_out(moved, tmp_path, capsys):
    for name in ("net/artifacts/good/mine.onnx", "net/checkpoint/mine.pt", "tables/mine.md"):
        moved.write(f"results/{name}", "mine")
    bundle, merged = tmp_path / "b.tar.gz", tmp_path / "merged"
    assert exportproof(capsys, "bundle", moved.results, "--weights", "-o", bundle)[0] == 0
    assert exportproof(capsys, "merge", moved.results, moved.results, "-o", merged)[0] == 0
    assert "net/artifacts/good/model.onnx" in names(bundle)
    assert [name for name in names(bundle) if "mine" in name] == list(merged.rglob("mine*")) == []


def test_damaged_results_are_not_bundled_and_a_damaged_bundle_is_refused(moved, tmp_path, capsys):
    bundle = tmp_path / "b.tar.gz"
    exportproof(capsys, "bundle", moved.results, "-o", bundle)
    content = bundle.read_bytes()
    for damaged in (content[:-200], content[:-6] + bytes([content[-6] ^ 1]) + content[-5:]):
        bundle.write_bytes(damaged)
        assert "is damaged" in exportproof(capsys, "verify", bundle)[1]
    bundle.unlink()
    (moved.results / "summary.md").write_text("All is well.")
    status, said = exportproof(capsys, "bundle", moved.results, "-o", bundle)
    assert (status, bundle.exists()) == (2, False)
    assert "summary.md: has changed" in said


@pytest.mark.parametrize(
    ("name", "kind", "target"),
    [
        ("../escaped", tarfile.REGTYPE, ""),
        (f"{TOP}/../../escaped", tarfile.REGTYPE, ""),
        ("{home}/escaped", tarfile.REGTYPE, ""),
        (f"{TOP}/link", tarfile.SYMTYPE, "{home}"),
        (f"{TOP}/link", tarfile.LNKTYPE, "{home}/kept"),
        (f"{TOP}/link", tarfile.FIFOTYPE, ""),
    ],
)
def test_a_bundle_cannot_write_outside_its_folder(
    tmp_path, capsys, monkeypatch, name, kind, target
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (tmp_path / "kept").write_text("kept")
    member = tarfile.TarInfo(name.format(home=tmp_path))
    member.type, member.linkname = kind, target.format(home=tmp_path)
    with tarfile.open(tmp_path / "b.tar.gz", "w:gz") as archive:
        for entry in (member, *map(tarfile.TarInfo, (f"{TOP}/link/escaped", f"{TOP}/link"))):
            archive.addfile(entry, io.BytesIO())
    status, said = exportproof(capsys, "verify", tmp_path / "b.tar.gz")
    assert (status, "is refused" in said) == (2, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b.tar.gz", "kept"]
    assert (tmp_path / "kept").read_text() == "kept"


def test_a_secret_that_is_the_users_own_data_stops_a_bundle(
    finished, tmp_path, capsys, monkeypatch
):
    monkeypatch.setenv("HF_TOKEN", "<script>alert")  # a case is called so
    bundle = tmp_path / "b.tar.gz"
    status, said = exportproof(capsys, "bundle", finished.results, "-o", bundle)
    assert (status, bundle.exists()) == (2, False)
    assert "holds a Hugging Face token" in said
    assert exportproof(capsys, "bundle", finished.results, "-o", bundle, "--allow-private")[0] == 0


@pytest.mark.parametrize(
    ("message", "cleaned"),
    [
        ("no '/root/x.bin' in /root.", "no '~/x.bin' in ~."),
        ("file:///root/p/results/a and /root/p/b", "file://results/a and ./b"),
        (f"Bearer {TOKEN}", "Bearer hf_…"),
        ("/rooted, node /net/root/Add", "/rooted, node /net/root/Add"),
    ],
)
def test_messages_lose_tokens_and_whole_paths_only(monkeypatch, message, cleaned):
    monkeypatch.setenv("HOME", "/root")
    assert without_secrets(message, Path("/root/p/results"), Path("/root/p")) == cleaned
    assert bool(private_part(message)) == (message != cleaned)
    assert private_part(cleaned) is None
