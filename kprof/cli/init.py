"""`kprof init`: a first config, and the schema that gives an editor completion for it."""

from pathlib import Path

from kprof.cli.run import CONFIG_NAMES
from kprof.errors import KprofError

_SCHEMA = Path("kprof.schema.json")


def init() -> None:
    """Write a commented kprof.yaml here, and its JSON Schema."""
    from kprof.plan.schema import schema_text
    from kprof.records.store import write_atomically

    config = Path(CONFIG_NAMES[0])
    write_atomically(_SCHEMA, schema_text())
    if config.exists():
        raise KprofError(f"{config} is already here, and was left as it is. {_SCHEMA} is up to date.")
    write_atomically(config, Path(__file__).with_name("starter.yaml").read_text(encoding="utf-8"))
    print(f"Wrote {config} and {_SCHEMA}. `kprof run` runs it, and `kprof doctor` says what works here.")
