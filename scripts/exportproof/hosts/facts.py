"""The record of this machine."""

import contextlib
import platform
from importlib import metadata
from pathlib import Path

import psutil

from exportproof.hosts.git import git
from exportproof.hosts.identity import cpu_facts, cpu_flags, identity, sysctl
from exportproof.records.hosts import Host
from exportproof.registry import RUNTIMES

PACKAGES = (
    "exportproof",
    "numpy",
    "transformers",
    "onnx",
    "onnxruntime-ep-mlx",
    *(name for runtime in RUNTIMES.values() for name in runtime.packages[:1]),
)
# Each under its name in /proc/cpuinfo, with the sysctl that tells of it on macOS.
INSTRUCTION_SETS = {
    "avx2": "hw.optional.avx2_0",
    "fma": "hw.optional.fma",
    "f16c": "hw.optional.f16c",
    "avx512f": "hw.optional.avx512f",
    "avx_vnni": None,
    "avx512_vnni": None,
    "avx512_bf16": None,
    "avx512_fp16": None,
    "amx_int8": None,
    "amx_bf16": None,
    "asimd": "hw.optional.neon",
    "asimdhp": "hw.optional.arm.FEAT_FP16",
    "asimddp": "hw.optional.arm.FEAT_DotProd",
    "i8mm": "hw.optional.arm.FEAT_I8MM",
    "bf16": "hw.optional.arm.FEAT_BF16",
    "sve": None,
    "sve2": None,
    "sme": "hw.optional.arm.FEAT_SME",
    "sme2": "hw.optional.arm.FEAT_SME2",
}


def describe_host(project: Path) -> Host:
    kind = identity()
    commit = git(project, "rev-parse", "--verify", "HEAD")
    changes = git(project, "status", "--porcelain", "--untracked-files=no") if commit else None
    return Host(
        id=kind.id,
        os=kind.os,
        architecture=kind.architecture,
        cpu=kind.cpu,
        accelerator=kind.accelerator,
        os_version=_os_version(),
        physical_cores=psutil.cpu_count(logical=False),
        logical_cores=psutil.cpu_count(),
        instruction_sets=instruction_sets(),
        memory_bytes=psutil.virtual_memory().total,
        python=platform.python_version(),
        packages=_versions(),
        git_commit=commit,
        git_dirty=None if changes is None else bool(changes),
    )


def instruction_sets() -> tuple[str, ...]:
    if platform.system() == "Darwin":
        return tuple(name for name, key in INSTRUCTION_SETS.items() if key and sysctl(key) == "1")
    flags = cpu_flags(cpu_facts())
    return tuple(name for name in INSTRUCTION_SETS if name in flags)


def _os_version() -> str:
    if platform.system() == "Darwin":
        return f"macOS {platform.mac_ver()[0]} ({sysctl('kern.osversion')})"
    # The rest of a kernel's release is its builder's to choose, and can name a machine.
    kernel = f"{platform.system()} {platform.release().partition('-')[0]}"
    try:
        return f"{platform.freedesktop_os_release()['PRETTY_NAME']}, {kernel}"
    except OSError:
        return kernel


def _versions() -> dict[str, str]:
    versions = {}
    for name in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
