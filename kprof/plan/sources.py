"""A job's inputs: a model on the hub or in a folder, or any other file that it depends on."""

import re
from dataclasses import astuple, dataclass, field, replace
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

from kprof.plan.fingerprint import digest
from kprof.plan.folders import files_below

_MODEL_FILES = ("*.json", "*.safetensors", "*.bin", "*.model", "*.tiktoken", "*.txt", "*.py", "*.gguf")
CONFIG_FILES = ("config.json", "hf_quant_config.json")  # All that is read of a model without its weights.
SPLIT = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)


def gguf_splits(name: str) -> list[str]:
    """All the files of a GGUF model, from the name of any one of them."""
    split = SPLIT.search(name)
    if not split or not 1 <= int(split[1]) <= int(split[2]):
        return [name]
    return [SPLIT.sub(f"-{number:05}-of-{split[2]}", name) for number in range(1, int(split[2]) + 1)]


@dataclass(frozen=True)
class Source:
    location: str  # A hub id, or a path from the working directory.
    hub: bool = False
    model: bool = False  # Checked for being a whole model.
    revision: str | None = None
    remote_code: bool = False  # Whether the repository's Python files are fetched too.
    config_only: bool = False  # Of a model: its sizes are wanted, and not its weights.
    diffusers: bool = False  # Of a model: a denoiser, by itself or in a pipeline's subfolder.
    gguf: str | None = None  # Of a model: the GGUF file that it is, or which of those that it holds.
    # What to write instead, if the model's weights are in another format. It makes no other source.
    format_hint: str = field(default="", compare=False)

    def local_files(self) -> dict[str, Path]:
        root = Path(self.location)
        if not root.is_dir():
            names = gguf_splits(root.name) if self.gguf else [root.name]
            return {name: path for name in names if (path := root.parent / name).exists()}
        if self.gguf:
            paths = [p for p in (*root.glob("*"), *root.glob("*/*")) if p.suffix.lower() == ".gguf"]
        elif self.config_only:
            paths = [root / name for name in CONFIG_FILES]
        elif self.model:
            below = root.glob("*/*") if self.diffusers else ()
            paths = [
                p
                for p in (*root.iterdir(), *below)
                if any(fnmatch(p.name, pattern) for pattern in _MODEL_FILES)
            ]
        else:
            paths = list(files_below(root))
        return {str(path.relative_to(root)): path for path in sorted(paths) if path.is_file()}

    @property
    def key(self) -> str:
        """Names the manifest. A touched file gets a new one with the same content hash: no job reruns."""
        return _key(self)

    def changed_files(self) -> list[str]:
        """Since its key was first asked for."""
        changed = {name for name, _ in _stamps(self).items() ^ _stamps.__wrapped__(self).items()}
        root = Path(self.location)
        return sorted(str((root if root.is_dir() else root.parent) / name) for name in changed)


@cache  # A file that changes in the middle of a run must not move that run's paths.
def _stamps(source: Source) -> dict[str, tuple[int, int, int]]:
    stats = {} if source.hub else {name: path.stat() for name, path in source.local_files().items()}
    return {name: (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats.items()}


@cache
def _key(source: Source) -> str:
    return digest(astuple(replace(source, format_hint="")), _stamps(source))
