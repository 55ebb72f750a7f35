"""The settings that name a model: a hub id or a local folder."""

import re
from pathlib import Path

from pydantic import BaseModel, ValidationInfo, field_validator

from kprof.plan.settings import from_config_folder
from kprof.plan.sources import Source

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


class ModelChoice(BaseModel):
    model: str  # Once validated, a folder starts with "." or "/", which no hub id does.
    revision: str | None = None
    trust_remote_code: bool = False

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
