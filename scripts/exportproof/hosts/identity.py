"""Which machine this is, as far as results can tell: its kind, never its name."""

import functools
import hashlib
import os
import platform
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Identity:
    os: str
    architecture: str
    cpu: str
    accelerator: str | None
    features: tuple[str, ...]  # cloud CPUs of different generations share one model name
    label: str  # EXPORTPROOF_HOST_LABEL, to tell apart two machines of one kind

    @property
    def id(self) -> str:
        words = re.findall(r"[a-z0-9]+", re.sub(r"\(.*?\)", "", self.label or self.cpu).lower())
        suffix = hashlib.sha256(repr(self).encode()).hexdigest()[:6]
        return "-".join([self.os.split()[0].lower(), *words[:3], suffix])


@functools.cache
def identity() -> Identity:
    label = os.environ.get("EXPORTPROOF_HOST_LABEL", "")
    if platform.system() == "Darwin":
        # Core ML ships with the OS, so its version is part of the runtime.
        cpu = sysctl("machdep.cpu.brand_string")
        accelerator = f"{cpu} GPU and Neural Engine" if platform.machine() == "arm64" else None
        system = f"macOS {platform.mac_ver()[0]}"
        return Identity(system, platform.machine(), cpu, accelerator, (), label)
    facts = cpu_facts()
    flags = cpu_flags(facts)
    features = sorted(f for f in flags if f.startswith(("avx", "amx", "fma", "asimd", "sve")))
    cpu = facts.get("model name") or f"{platform.machine()} {facts.get('CPU part', '')}".strip()
    return Identity(platform.system(), platform.machine(), cpu, _gpu(), tuple(features), label)


def cpu_facts() -> dict[str, str]:
    """The first processor's entry in /proc/cpuinfo."""
    try:
        first = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    except OSError:
        return {}
    pairs = (line.partition(":") for line in first.splitlines())
    return {name.strip(): value.strip() for name, _, value in pairs}


def cpu_flags(facts: dict[str, str]) -> list[str]:
    """x86 and Arm list them under different names."""
    return (facts.get("flags") or facts.get("Features", "")).split()


def sysctl(name: str) -> str:
    command = ["/usr/sbin/sysctl", "-n", name]
    return subprocess.run(command, capture_output=True, text=True, timeout=10).stdout.strip()


def _gpu() -> str | None:
    for card in sorted(Path("/proc/driver/nvidia/gpus").glob("*/information")):
        return card.read_text().splitlines()[0].partition(":")[2].strip()
    return None
