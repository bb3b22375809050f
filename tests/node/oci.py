"""Packs files into an OCI image of one layer, which is cached by their content."""

import hashlib
import json
import os
import platform
import shutil
import tarfile
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from portal.sandbox.programs import cache_directory

REGISTRY = "images.test"
MEDIA_TYPE = "application/vnd.oci.image.{}"
NAME = "io.containerd.image.name"
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
KEPT_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class Link:
    target: str


@dataclass(frozen=True)
class Image:
    archive: Path

    @property
    def reference(self):
        with tarfile.open(self.archive) as archive:
            return json.load(archive.extractfile("index.json"))["manifests"][0]["annotations"][NAME]


def build(name, files, config, finish=lambda root: None):
    """`files` gives each path in the image a Path to copy, a Link, or an executable's text."""
    cache = cache_directory() / "images"
    archive = cache / f"{name}-{_fingerprint(files, config)}.tar"
    if not archive.exists():
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder, "root")
            _lay_out(files, root)
            finish(root)
            _keep(_pack(name, root, config), archive)
    archive.touch()
    for other in cache.iterdir():
        if other.stat().st_mtime < time.time() - KEPT_SECONDS:
            other.unlink(missing_ok=True)
    return Image(archive)


def _fingerprint(files, config):
    recipes = [Path(__file__), Path(__file__).with_name("images.py")]
    digest = hashlib.sha256(json.dumps(config).encode())
    for path, source in [*enumerate(recipes), *sorted(files.items())]:
        content = source.read_bytes() if isinstance(source, Path) else repr(source).encode()
        digest.update(f"{path} {len(content)} ".encode() + content)
    return digest.hexdigest()[:16]


def _lay_out(files, root):
    for path, source in files.items():
        target = root / path.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        match source:
            case Link():
                target.symlink_to(source.target)
            case Path():
                shutil.copy(source, target)
            case str():
                target.write_text(source)
                target.chmod(0o755)
    (root / "tmp").mkdir()


def _for_everyone(entry):
    entry.uid = entry.gid = entry.mtime = 0
    entry.mode = 0o1777 if entry.name == "./tmp" else 0o755 if entry.mode & 0o100 else 0o644
    return entry


def _pack(name, root, config):
    layout = root.with_name("layout")
    (blobs := layout / "blobs" / "sha256").mkdir(parents=True)
    draft = root.with_name("draft")

    def store(kind, document=None):
        if document:
            draft.write_text(json.dumps(document))
        with draft.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        size = draft.rename(blobs / digest).stat().st_size
        return {"mediaType": MEDIA_TYPE.format(kind), "digest": f"sha256:{digest}", "size": size}

    with tarfile.open(draft, "w") as tar:
        tar.add(root, ".", filter=_for_everyone)
    layer = store("layer.v1.tar")
    description = {
        "os": "linux",
        "architecture": ARCHITECTURES[platform.machine()],
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    }
    parts = {"config": store("config.v1+json", description), "layers": [layer]}
    manifest = store("manifest.v1+json", {"schemaVersion": 2, **parts})
    manifest["annotations"] = {NAME: f"{REGISTRY}/{name}@{manifest['digest']}"}
    (layout / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [manifest]}))
    (layout / "oci-layout").write_text(json.dumps({"imageLayoutVersion": "1.0.0"}))
    with tarfile.open(draft, "w") as tar:
        for entry in layout.iterdir():
            tar.add(entry, entry.name)
    return draft


def _keep(packed, archive):
    """In one step, so that another run never reads half an archive."""
    archive.parent.mkdir(parents=True, exist_ok=True)
    partial = archive.with_suffix(f".{os.urandom(4).hex()}")
    shutil.move(packed, partial)
    partial.rename(archive)
