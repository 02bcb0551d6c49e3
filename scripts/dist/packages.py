"""Lays out the wheel and the npm packages."""

from __future__ import annotations

import base64
import hashlib
import json
import re
import shutil
import stat
import subprocess
import sys
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import python_client
import typescript_client
from description import Description

ROOT = Path(__file__).resolve().parents[2]
SUMMARY = "Hands a coding agent's workspace to another machine, and takes it back to any moment"
LICENCE = "MIT OR Apache-2.0"
README = ROOT / "docs/clients.md"


@dataclass
class Platform:
    """Where a program runs, in npm's words and in a wheel's tags."""

    os: str
    cpu: str
    libc: str | None
    tags: list[str]

    @staticmethod
    def of(program: bytes) -> Platform:
        mach_o, elf = program[:8].hex(), program[:4].hex() + program[18:20].hex()
        if mach_o == "cffaedfe0c000001":
            return Platform("darwin", "arm64", None, ["macosx_11_0_arm64"])
        if mach_o == "cffaedfe07000001":
            return Platform("darwin", "x64", None, ["macosx_10_12_x86_64"])
        machines = {"7f454c463e00": ("x64", "x86_64"), "7f454c46b700": ("arm64", "aarch64")}
        if elf not in machines:
            sys.exit("dist.sh: the program must be for Linux or macOS, on x86-64 or ARM64")
        cpu, machine = machines[elf]
        # The loader's path comes right after the headers, and a static program has none.
        if b"/ld-musl-" in program[:4096]:
            return Platform("linux", cpu, "musl", [f"musllinux_1_2_{machine}"])
        if b"/ld-linux-" in program[:4096]:
            needed = max(int(minor) for minor in re.findall(rb"\0GLIBC_2\.(\d+)", program))
            return Platform("linux", cpu, "glibc", [f"manylinux_2_{needed}_{machine}"])
        return Platform(
            "linux", cpu, None, [f"manylinux_2_17_{machine}", f"musllinux_1_1_{machine}"]
        )


def _licences(program: Path | None = None) -> dict[str, bytes]:
    notices = sorted(program.parent.glob("notices/*")) if program else []
    return {
        **{file.name: file.read_bytes() for file in sorted(ROOT.glob("LICENSE-*"))},
        **{f"notices/{file.name}": file.read_bytes() for file in notices},
    }


def wheel(program: Path, description: Description, out: Path) -> Path:
    binary, stem = program.read_bytes(), f"leftoff-{description.version}"
    tags, info, script = (
        Platform.of(binary).tags,
        f"{stem}.dist-info",
        f"{stem}.data/scripts/leftoff",
    )
    licences = _licences(program)
    metadata = [
        "Metadata-Version: 2.4",
        "Name: leftoff",
        f"Version: {description.version}",
        f"Summary: {SUMMARY}",
        f"License-Expression: {LICENCE}",
        *(f"License-File: {name}" for name in licences),
        "Requires-Python: >=3.9",
        "Classifier: Typing :: Typed",
        "Description-Content-Type: text/markdown",
        "",
        README.read_text("utf-8"),
    ]
    about = ["Wheel-Version: 1.0", "Generator: dist.sh", "Root-Is-Purelib: false"]
    about += [f"Tag: py3-none-{tag}" for tag in tags]
    written = sorted(ROOT.glob("clients/python/leftoff/*.py"))
    generated = {**python_client.modules(description), "py.typed": ""}
    files = {
        **{f"leftoff/{file.name}": file.read_bytes() for file in written},
        **{f"leftoff/{name}": text.encode() for name, text in generated.items()},
        script: binary,
        **{f"{info}/licenses/{name}": text for name, text in licences.items()},
        f"{info}/METADATA": "\n".join(metadata).encode(),
        f"{info}/WHEEL": "\n".join([*about, ""]).encode(),
    }
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()

    path = out / f"{stem}-py3-none-{'.'.join(tags)}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (stat.S_IFREG | (0o755 if name == script else 0o644)) << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return path


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


def npm_program(program: Path, description: Description, work: Path, out: Path) -> Path:
    binary = program.read_bytes()
    platform = Platform.of(binary)
    _write(work, {"leftoff": binary, **_licences(program)})
    (work / "leftoff").chmod(0o755)
    manifest = {
        "name": f"leftoff-{platform.os}-{platform.cpu}",
        "os": [platform.os],
        "cpu": [platform.cpu],
        **({"libc": [platform.libc]} if platform.libc else {}),
        "preferUnplugged": True,
    }
    return _pack(manifest, description, work, out)


def npm_client(description: Description, work: Path, out: Path) -> Path:
    source = ROOT / "clients/typescript"
    for folder in ("src", "bin"):
        shutil.copytree(source / folder, work / folder)
    shutil.copy(source / "tsconfig.json", work)
    generated = typescript_client.modules(description)
    _write(work / "src", {name: text.encode() for name, text in generated.items()})
    _write(work, {"README.md": README.read_bytes(), "package.json": b"{}", **_licences()})
    (work / "node_modules").symlink_to(source / "node_modules")
    subprocess.run([source / "node_modules/.bin/tsc", "-p", work], stdout=sys.stderr, check=True)

    # Only packages that were built, since npm would look for any other name in its registry.
    ending = f"-{description.version}.tgz"
    programs = [file.name.removesuffix(ending) for file in sorted(out.glob(f"leftoff-*-*{ending}"))]
    manifest = {
        "name": "leftoff",
        "main": "lib/index.js",
        "types": "lib/index.d.ts",
        "bin": {"leftoff": "bin/leftoff"},
        "files": ["bin", "lib", "LICENSE-*"],
        "engines": {"node": ">=18"},
        "optionalDependencies": dict.fromkeys(programs, description.version),
    }
    return _pack(manifest, description, work, out)


def _write(folder: Path, files: dict[str, bytes]) -> None:
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def _pack(manifest: Mapping[str, object], description: Description, work: Path, out: Path) -> Path:
    common = {"version": description.version, "description": SUMMARY, "license": LICENCE}
    (work / "package.json").write_text(json.dumps({**manifest, **common}, indent=2) + "\n")
    command = ["npm", "pack", "--loglevel=error", f"--pack-destination={out}"]
    return out / subprocess.check_output(command, cwd=work, text=True).strip()
