import socket
import subprocess

from exportproof.hosts import facts
from exportproof.records import files


def test_the_record_has_the_projects_commit_and_nothing_private(tmp_path):
    def git(*arguments):
        author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output(["git", *author, *arguments], cwd=tmp_path, text=True)

    git("init", "-q")
    assert facts.describe_host(tmp_path).git_commit is None
    (tmp_path / "config.yaml").write_text("a")
    git("add", ".")
    git("commit", "-qm", "Start", "--no-gpg-sign")
    record = facts.describe_host(tmp_path)
    assert (record.git_commit, record.git_dirty) == (git("rev-parse", "HEAD").strip(), False)
    assert record.logical_cores >= 1
    assert record.memory_bytes > 2**28
    assert "numpy" in record.packages
    text = files.encode(record).decode()
    assert f'"{socket.gethostname()}"' not in text
    assert str(tmp_path.parent) not in text

    (tmp_path / "config.yaml").write_text("b")
    assert facts.describe_host(tmp_path).git_dirty


def test_instruction_sets_are_read_on_x86_arm_and_a_faked_mac(monkeypatch):
    monkeypatch.setattr(facts.platform, "system", lambda: "Linux")
    monkeypatch.setattr(facts, "cpu_facts", lambda: {"flags": "sse amx_int8 avx2 avx512_vnni"})
    assert facts.instruction_sets() == ("avx2", "avx512_vnni", "amx_int8")
    monkeypatch.setattr(facts, "cpu_facts", lambda: {"Features": "fp asimd asimddp sve2"})
    assert facts.instruction_sets() == ("asimd", "asimddp", "sve2")

    answers = {"hw.optional.neon": "1", "hw.optional.arm.FEAT_SME": "0"}
    monkeypatch.setattr(facts.platform, "system", lambda: "Darwin")
    monkeypatch.setattr(facts, "sysctl", lambda name: answers.get(name, ""))
    assert facts.instruction_sets() == ("asimd",)
