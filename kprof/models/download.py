"""Fetches a hub model into the Hugging Face cache, or checks local files, and records their version."""

import contextlib
import hashlib
import re
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from kprof.errors import KprofError, first_line
from kprof.models import checkpoint
from kprof.plan.sources import CONFIG_FILES, Source
from kprof.records.manifest import Manifest


def fetch(source: Source, output: Path) -> None:
    resolve(source).write(output)


def resolve(source: Source) -> Manifest:
    try:
        return _fetch_hub(source) if source.hub else _hash_local(source)
    except checkpoint.OtherFormat as error:
        raise KprofError(", or ".join(filter(None, (str(error), source.format_hint)))) from None


def hub_contents(repo: str) -> tuple[list[str], dict[str, Any]]:
    """The names of its files, and its config.json if it has one."""
    with _hub_errors(repo, None):
        commit, names = _list_files(repo, None)
        config = _hub_file(repo, commit, "config.json") if "config.json" in names else None
        return names, checkpoint.read_json(config) if config else {}


def model_folder(manifest: Manifest) -> Path:
    """Where the model's files are. One that has left the cache is fetched again, at the same commit."""
    if manifest.commit is None:
        return Path(manifest.location)
    with _hub_errors(manifest.location, manifest.commit):
        paths = {name: _hub_file(manifest.location, manifest.commit, name) for name in manifest.files}
    name, path = next(iter(paths.items()))
    return path.parents[name.count("/")]


def model_files(manifest: Manifest) -> list[Path]:
    """In the manifest's order. Its location may itself be one of them."""
    folder = model_folder(manifest)
    return [(folder if folder.is_dir() else folder.parent) / name for name in manifest.files]


def _check(path: Path, gguf: bool = False) -> None:
    if gguf or path.suffix.lower() == ".gguf":
        from kprof.models.gguf_file import read_header  # It needs the `gguf` extra.

        read_header(path)
    elif path.suffix == ".json":
        checkpoint.read_json(path)
    elif path.suffix == ".safetensors":
        checkpoint.read_safetensors(path)


def _needed(source: Source, names: Collection[str], path_of: Callable[[str], Path]) -> list[str]:
    if source.gguf:
        return checkpoint.gguf_files(source.location, source.gguf, names)
    if source.config_only and "config.json" in names:
        return [name for name in CONFIG_FILES if name in names]
    if source.diffusers:
        return checkpoint.denoiser_files(source.location, names, path_of)
    return checkpoint.needed_files(source.location, names, path_of, source.remote_code)


def _hash_local(source: Source) -> Manifest:
    files = source.local_files()
    if source.model:
        if source.gguf and not Path(source.location).exists():
            raise KprofError(
                f"there is no file or folder {source.location} (relative paths start at the config's "
                "folder). For a GGUF file on the hub, write `model: owner/name` and name it under `file`"
            )
        if not source.gguf and not Path(source.location).is_dir():
            raise KprofError(
                f"model {source.location} is not a folder. Name the folder that holds config.json, "
                "from the config file's own folder, or a hub id such as 'owner/name'"
            )
        try:
            files = {name: files[name] for name in _needed(source, files, files.__getitem__)}
            for path in files.values():
                _check(path, bool(source.gguf))
        except checkpoint.DamagedFile as error:
            raise KprofError(
                f"model {source.location} is incomplete: {error}. Download or copy it again"
            ) from None
    total = hashlib.sha256()
    for name, path in sorted(files.items()):
        with path.open("rb") as file:
            total.update(f"{name}\0{hashlib.file_digest(file, 'sha256').hexdigest()}\0".encode())
    sizes = {name: path.stat().st_size for name, path in files.items()}
    return Manifest(location=source.location, sha256=total.hexdigest(), files=sizes)


def _fetch_hub(source: Source) -> Manifest:
    repo = source.location
    with _hub_errors(repo, source.revision):
        commit, names = _list_files(repo, source.revision)
        needed = _needed(source, names, lambda name: _hub_file(repo, commit, name))
        files = {}
        for number, name in enumerate(needed, 1):
            print(f"{repo} at {commit[:10]}: file {number} of {len(needed)}, {name}")
            files[name] = _hub_file(repo, commit, name).stat().st_size
        _remember_revision(repo, source.revision, needed[0])
    return Manifest(location=repo, commit=commit, files=files)


def _list_files(repo: str, revision: str | None) -> tuple[str, list[str]]:
    """The commit and its file names: from the hub, or from the cache if the hub cannot be reached."""
    import huggingface_hub as hub

    try:
        info = hub.model_info(repo, revision=revision, timeout=30)
    except Exception as error:  # The hub's client has changed its HTTP library, and so its errors, twice.
        if 400 <= _status(error) < 429:
            raise
        try:  # With no pattern to match, a snapshot that has only some of the files will do.
            cached = hub.snapshot_download(repo, revision=revision, allow_patterns=[], local_files_only=True)
        except FileNotFoundError:
            raise error from None
        folder = Path(cached)
        print(f"The hub cannot be reached ({type(error).__name__}): using the cached copy of {repo}")
        return folder.name, [str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()]
    return str(info.sha), [sibling.rfilename for sibling in info.siblings or []]


def _hub_file(repo: str, commit: str, name: str) -> Path:
    import huggingface_hub as hub
    from huggingface_hub.utils.tqdm import tqdm

    class PipeProgressBar(tqdm):
        """The hub's bar hides itself from a pipe, and this process's output reaches the terminal by one."""

        def __init__(self, **options: object) -> None:
            super().__init__(**{**options, "disable": False, "mininterval": 1})  # type: ignore[no-untyped-call]

    download = partial(hub.hf_hub_download, repo, name, revision=commit, tqdm_class=PipeProgressBar)
    path = Path(download())  # Given a commit, it returns a cached file without asking the hub.
    try:
        _check(path)
    except checkpoint.DamagedFile as error:
        print(f"{error}: fetching it again")
        path = Path(download(force_download=True))
        _check(path)
    return path


def _remember_revision(repo: str, revision: str | None, name: str) -> None:
    """Files fetched by commit leave no branch name in the cache, and offline use needs that name."""
    import huggingface_hub as hub

    if not re.fullmatch("[0-9a-f]{40}", revision or "") and not hub.constants.HF_HUB_OFFLINE:
        with contextlib.suppress(Exception):  # Everything needed is already here.
            hub.hf_hub_download(repo, name, revision=revision)


def _status(error: BaseException) -> int:
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    return int(getattr(response, "status_code", 0))


@contextlib.contextmanager
def _hub_errors(repo: str, revision: str | None) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except checkpoint.DamagedFile as error:
        raise KprofError(
            f"model {repo} is incomplete: {error}. Run again while online to fetch the rest"
        ) from None
    except KprofError:
        raise
    except errors.GatedRepoError:
        raise KprofError(
            f"model {repo} is gated: request access at https://huggingface.co/{repo}, "
            "then run `hf auth login` or set HF_TOKEN"
        ) from None
    except errors.RevisionNotFoundError:
        raise KprofError(
            f"model {repo} has no revision '{revision}': give a branch, tag or commit of it"
        ) from None
    except Exception as error:
        if isinstance(error, errors.RepositoryNotFoundError) or _status(error) in (401, 403, 404):
            raise KprofError(
                f"model {repo} is not a folder beside the config, and the hub does not serve it "
                f"(HTTP {_status(error)}): check the name; "
                "if it is private, run `hf auth login` or set HF_TOKEN"
            ) from None
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise KprofError(
            f"model {repo} is not fully cached and could not be fetched ({cause}). Check the network, "
            "HF_HUB_OFFLINE and free disk space, then run again: finished files are kept"
        ) from None
