"""Makes a transformers model's inputs: with its own processor where it has one, and else from its config."""

import inspect
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from kprof.errors import KprofError
from kprof.kinds.replay.settings import SIZES, ModuleSettings
from kprof.records.warning import ResultWarning

TOKENS, DECODER_TOKENS, IMAGE_SIZE, AUDIO_SECONDS = 128, 32, 224, 10
_SAMPLING_RATE = 16_000
_TEXT = "The ferry left the harbour at dawn, and the town woke slowly behind it. "
_TOKENIZERS = {"tokenizer.json", "vocab.json", "vocab.txt", "spiece.model", "tokenizer.model"}
_PROCESSORS = {"preprocessor_config.json", "processor_config.json"}


class ModelInputs:
    """What `forward` takes decides which are made. No row is padded, so none needs an attention mask."""

    def __init__(self, model: Any, folder: Path, files: Collection[str], settings: ModuleSettings) -> None:
        self.origins: list[str] = []
        self.warnings: list[ResultWarning] = []
        self._config, self._folder, self._files, self._settings = model.config, folder, set(files), settings
        self._random, self._batch = np.random.default_rng(settings.seed), settings.batch or 1
        self._takes = set(inspect.signature(model.forward).parameters)
        self.encoder_decoder = "decoder_input_ids" in self._takes and bool(model.config.is_encoder_decoder)
        self._classifies = type(model).__name__.endswith(("SequenceClassification", "QuestionAnswering"))
        self._used = {"batch"}
        self.inputs = self._make()
        if not self.inputs and not settings.input:
            raise ValueError(f"{type(model).__name__} takes no text, image or audio")
        for key in (key for key in SIZES if getattr(settings, key) and key not in self._used):
            raise KprofError(
                f"`{key}` does not apply to model {settings.model}: leave it out. "
                f"Its inputs follow {', '.join(sorted(self._used))}"
            )

    def _make(self) -> dict[str, torch.Tensor]:
        inputs: dict[str, Any] = {}
        # Such a model puts its image's or audio's features in the place of some of its text's tokens.
        in_text = any(getattr(self._config, f"{kind}_token_id", None) for kind in ("image", "audio"))
        if in_text:
            inputs = self._prompt()
        else:
            inputs |= self._images() if "pixel_values" in self._takes else {}
            inputs |= self._audio() if self._takes & {"input_features", "input_values"} else {}
            inputs |= self._text() if "input_ids" in self._takes else {}
        # A classifier gives its decoder the encoder's own text.
        if self.encoder_decoder and not self._classifies:
            own_key = "input_ids" in inputs or self._settings.decoder_context
            config = self._config.get_text_config(decoder=True)
            length = self._length("decoder_context" if own_key else "context", DECODER_TOKENS, config)
            inputs["decoder_input_ids"] = self._tokens(length, config)
        return {name: value for name, value in inputs.items() if isinstance(value, torch.Tensor)}

    def _text(self) -> dict[str, Any]:
        config = self._config if self._config.is_encoder_decoder else self._config.get_text_config()
        config = getattr(config, "encoder", config)
        length = self._length("context", TOKENS, config)
        # Other vocabularies need more files and libraries, such as Marian's source.spm and sentencepiece.
        # A user's saved tokens would not fit the `token_type_ids` of this text.
        if "tokenizer.json" not in self._files or self._settings.input:
            return {"input_ids": self._tokens(length, config)}
        tokenizer = self._load(transformers.AutoTokenizer, "its tokenizer")
        made = tokenizer(
            [_TEXT * length] * self._batch, truncation=True, max_length=length, return_tensors="pt"
        )
        return {name: made[name] for name in made if name in self._takes and name != "attention_mask"}

    def _tokens(self, length: int, config: Any) -> torch.Tensor:
        self._from("its config")
        tokens = torch.from_numpy(self._random.integers(config.vocab_size, size=(self._batch, length)))
        # Some heads pool at the end token, and need as many in each row.
        if isinstance(end := getattr(config, "eos_token_id", None), int) and end < config.vocab_size:
            tokens[tokens == end] = (end + 1) % config.vocab_size
            tokens[:, -1] = end
        return tokens

    def _length(self, key: str, default: int, config: Any) -> int:
        limit = getattr(config, "max_target_positions", None) or getattr(config, "max_position_embeddings", 0)
        length = int(self._size(key) or (min(default, limit) if limit and limit > 0 else default))
        if limit and 0 < limit < length:
            raise KprofError(f"`{key}` is {length}, and model {self._settings.model} has {limit} positions")
        return length

    def _images(self) -> dict[str, Any]:
        config = getattr(self._config, "vision_config", getattr(self._config, "encoder", self._config))
        wanted, frames = self._size("image_size"), getattr(config, "num_frames", None)
        size = wanted or getattr(config, "image_size", None) or IMAGE_SIZE
        sides = tuple(size) if isinstance(size, list | tuple) else (size, size)
        channels = getattr(config, "num_channels", 3)
        if self._files & _PROCESSORS and not wanted and not frames and channels == 3:
            processor = self._load(transformers.AutoImageProcessor, "its image processor")
            return dict(processor(self._pictures(sides), return_tensors="pt"))
        self._from("its config")
        inputs = {"pixel_values": self._noise(*([frames] if frames else []), channels, *sides)}
        if (
            wanted
            and "interpolate_pos_encoding" in self._takes
            and wanted != getattr(config, "image_size", 0)
        ):
            raise KprofError(
                f"`image_size` is {wanted}, and model {self._settings.model} has positions for another size: "
                "leave it out, or write a `source` that passes `interpolate_pos_encoding=True`"
            )
        return inputs

    def _audio(self) -> dict[str, Any]:
        config = getattr(self._config, "encoder", self._config)
        if self._files & _PROCESSORS:
            extractor = self._load(transformers.AutoFeatureExtractor, "its feature extractor")
            rate = extractor.sampling_rate
            sound = self._noise(int(rate * (self._size("audio_seconds") or AUDIO_SECONDS))) / 10
            made = extractor(list(sound.numpy()), sampling_rate=rate, return_tensors="pt")
            return {name: made[name] for name in made if name != "attention_mask"}
        self._from("its config")
        if "input_features" in self._takes:  # Whisper's convolutions halve the frames.
            return {"input_features": self._noise(config.num_mel_bins, 2 * config.max_source_positions)}
        if hasattr(config, "num_mel_bins"):
            return {"input_values": self._noise(config.max_length, config.num_mel_bins)}
        return {
            "input_values": self._noise(int(_SAMPLING_RATE * (self._size("audio_seconds") or AUDIO_SECONDS)))
        }

    def _prompt(self) -> dict[str, Any]:
        """An image and then text. Only the processor knows how many tokens stand for the image."""
        if not (self._files & _PROCESSORS and self._files & _TOKENIZERS and "pixel_values" in self._takes):
            message = "only text was given to this multimodal model, so its other encoders did not run"
            next_step = "Put an image model's processor files in its folder, or write a `source`."
            self.warnings.append(ResultWarning("made_up", message, next_step))
            return self._text()
        processor = self._load(transformers.AutoProcessor, "its processor")
        length = self._length("context", TOKENS, self._config.get_text_config())
        tokens = processor.tokenizer(_TEXT * length, add_special_tokens=False)["input_ids"][:length]
        marker = getattr(processor, "boi_token", None) or processor.image_token
        text = f"{marker} {processor.tokenizer.decode(tokens)}"
        images = [[image] for image in self._pictures((self._size("image_size") or IMAGE_SIZE,) * 2)]
        return dict(processor(images=images, text=[text] * self._batch, return_tensors="pt"))

    def _pictures(self, sides: tuple[int, ...]) -> list[Any]:
        return list(self._random.integers(256, size=(self._batch, *sides, 3), dtype=np.uint8))

    def _noise(self, *shape: int) -> torch.Tensor:
        return torch.from_numpy(self._random.standard_normal((self._batch, *shape), dtype=np.float32))

    def _size(self, key: str) -> Any:
        self._used.add(key)
        return getattr(self._settings, key)

    def _load(self, auto: Any, origin: str) -> Any:
        self._from(origin)
        return auto.from_pretrained(self._folder, trust_remote_code=self._settings.trust_remote_code)

    def _from(self, origin: str) -> None:
        if origin not in self.origins:
            self.origins.append(origin)
