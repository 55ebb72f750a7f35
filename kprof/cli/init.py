"""`kprof init`: a first config, and the schema that gives an editor completion for it."""

from pathlib import Path

from kprof.cli.run import CONFIG_NAMES
from kprof.errors import KprofError

_SCHEMA = Path("kprof.schema.json")


def init() -> None:
    """Write a commented kprof.yaml here, and its JSON Schema."""
    from kprof.plan.schema import SCHEMA_TITLE, schema_text
    from kprof.records.store import write_atomically

    config = Path(CONFIG_NAMES[0])
    if _SCHEMA.exists() and not (_SCHEMA.is_file() and SCHEMA_TITLE.encode() in _SCHEMA.read_bytes()):
        raise KprofError(f"{_SCHEMA} is in the way, and kprof did not write it: move it")
    write_atomically(_SCHEMA, schema_text())
    if config.exists() or config.is_symlink():
        raise KprofError(f"{config} is already here, and was left as it is. {_SCHEMA} is up to date.")
    write_atomically(config, Path(__file__).with_name("starter.yaml").read_text(encoding="utf-8"))
    print(f"Wrote {config} and {_SCHEMA}. `kprof run` runs it, and `kprof doctor` says what works here.")
