"""The settings that name a model: a hub id, a local folder or a GGUF file."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationInfo, field_validator, model_validator

from kprof.plan.settings import from_config_folder
from kprof.plan.sources import Source

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


class ModelChoice(BaseModel):
    # Once validated, a folder starts with "." or "/", which no hub id does.
    model: str = Field(
        description="A Hugging Face id, or a folder. A folder wins over an id of the same spelling. `llm` "
        "and `ffn` also take a GGUF file."
    )
    revision: str | None = Field(
        None, description="A branch, tag or commit of a hub model. By default, the main branch."
    )
    trust_remote_code: bool = Field(
        False, description="Lets `llm` and `module` fetch and run the model's own Python files."
    )

    @field_validator("model")
    @classmethod
    def _folder_or_hub_id(cls, model: str, info: ValidationInfo) -> str:
        if not model.strip():
            raise ValueError("expected a hub id or a folder")
        path = from_config_folder(model, info)
        if _HUB_ID.fullmatch(model) and not Path(path).exists():
            return model
        return path if path.startswith((".", "/")) else f"./{path}"

    @field_validator("revision")
    @classmethod
    def _only_on_the_hub(cls, revision: str | None, info: ValidationInfo) -> str | None:
        if revision and not _HUB_ID.fullmatch(model := info.data.get("model", "unknown")):
            raise ValueError(f"applies to hub models, and {model} is a local path")
        return revision

    def model_source(self, config_only: bool = False, format_hint: str = "") -> Source:
        hub = bool(_HUB_ID.fullmatch(self.model))
        return Source(
            self.model, hub, True, self.revision, self.trust_remote_code, config_only, format_hint=format_hint
        )


class GgufChoice(ModelChoice):
    """For a kind that also reads GGUF files."""

    file: Annotated[str, Field(min_length=1)] | None = Field(
        None,
        description="Picks the GGUF file in a folder or hub repository: a name, a glob, or an ending such "
        "as `Q4_K_M`.",
    )

    @model_validator(mode="before")
    @classmethod
    def _gguf_is_a_path(cls, values: Any) -> Any:
        """`models/mine.gguf` has the form of a hub id, and must not be looked for there if it is missing."""
        model = values.get("model") if isinstance(values, dict) and not values.get("file") else None
        if isinstance(model, str) and model.lower().endswith(".gguf") and model[0] not in "~/":
            return {**values, "model": f"./{model}"}
        return values

    @field_validator("file")
    @classmethod
    def _among_several(cls, file: str | None, info: ValidationInfo) -> str | None:
        if file and Path(model := info.data.get("model", "")).is_file():
            raise ValueError(f"picks a GGUF file of a hub repository or a folder, and {model} is a file")
        return file


def is_gguf(path: Path) -> bool:
    """By its suffix, even if it is missing, or by its content: Ollama's files have no suffix."""
    if path.suffix.lower() == ".gguf":
        return not path.is_dir()
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"GGUF"
