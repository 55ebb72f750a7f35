"""`kind: module` with `model`, on tiny models of several families."""

import json

import numpy as np
import pytest
import transformers

from kprof.errors import ConfigError, KprofError
from kprof.kinds.replay import pretrained
from kprof.kinds.replay.settings import ModuleSettings
from kprof.models.download import resolve
from kprof.plan.config import load_config
from tests.project import ROOT
from tests.steps import task_of

BERT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
TEXT, VISION = {**BERT, "vocab_size": 64}, {**BERT, "image_size": 16, "patch_size": 8}
SIDES = {
    f"{side}_{key}": value
    for side in ("encoder", "decoder")
    for key, value in {"layers": 1, "attention_heads": 2, "ffn_dim": 32}.items()
}
TOKENS = {"vocab_size": 64, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
BART = {**SIDES, **TOKENS, "d_model": 16, "decoder_start_token_id": 1}
SOUND = {"conv_dim": [8], "conv_stride": [2000], "conv_kernel": [2000], "num_conv_pos_embedding_groups": 2}
IDS, DECODER, PIXELS = (
    {"input_ids": [2, 128]},
    {"decoder_input_ids": [2, 32]},
    {"pixel_values": [2, 3, 16, 16]},
)
FAMILIES = {
    "BertModel": (TEXT, IDS),
    "RobertaForMaskedLM": (TEXT, IDS),
    "BartForSequenceClassification": (BART, IDS),
    "T5ForConditionalGeneration": ({"d_model": 16, "d_ff": 32, "num_layers": 1, **TOKENS}, IDS | DECODER),
    "ViTForImageClassification": (VISION, PIXELS),
    "WhisperForConditionalGeneration": (
        {**BART, "max_source_positions": 10},
        {"input_features": [2, 80, 20]} | DECODER,
    ),
    "Wav2Vec2ForCTC": ({**TEXT, **SOUND}, {"input_values": [2, 160_000]}),
    "CLIPModel": ({"text_config": TEXT | TOKENS, "vision_config": VISION}, PIXELS | {"input_ids": [2, 77]}),
}


def save(folder, name, config=None):
    model = getattr(transformers, name)
    model(model.config_class(**config or FAMILIES[name][0])).save_pretrained(folder)
    return folder


def profile(folder, device="cpu", **settings):
    written = {"model": str(folder), "replays": 1, "warmup": 0, **settings}
    return pretrained.profile(task_of("module", device, folder, **written))


def flops(found, kind):
    return sum(span.flops for span in found.spans if (span.phase, span.layer_kind) == ("eager", kind))


@pytest.mark.parametrize("name", FAMILIES)
def test_a_config_and_weights_are_enough(tmp_path, name):
    found = profile(save(tmp_path, name), batch=2)
    forward = found.facts.forward
    assert (forward.model_class, forward.shapes, forward.made_from) == (
        name,
        FAMILIES[name][1],
        ["its config"],
    )
    assert min(flops(found, "attention"), flops(found, "ffn")) > 0
    assert "norm" in {span.layer_kind for span in found.spans}
    if name.startswith("Bart"):  # Its head picks rows by their tokens' values.
        assert "data-dependent" in found.facts.failure
    else:
        assert (found.facts.agreement.identical, found.facts.unlabelled) == (True, None)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_an_encoders_flops_are_those_of_a_hand_count(tmp_path, device):
    found = profile(save(tmp_path, "BertModel"), device, context=10, dtype="bf16")
    assert flops(found, "ffn") == 2 * (2 * 10 * 2 * 16 * 32)
    assert flops(found, "attention") == 2 * (2 * 10 * 4 * 16 * 16 + 4 * 10 * 10 * 16)
    assert (found.dtype, found.facts.failure, found.facts.unlabelled) == ("bfloat16", None, None)


def test_a_processor_makes_the_image_and_its_text_and_is_part_of_the_models_version(tmp_path):
    import tokenizers

    config = {"text_config": {**TEXT, "model_type": "llama"}, "vision_config": VISION, "image_token_index": 1}
    save(tmp_path, "LlavaForConditionalGeneration", config)
    assert [warning.code for warning in profile(tmp_path, context=4).warnings] == ["made_up"]
    source = ModuleSettings.model_validate({"model": "."}, context={"folder": tmp_path}).sources()[0]
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "<image>": 1}, "a"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, extra_special_tokens=["<image>"])
    images = transformers.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=16)
    transformers.LlavaProcessor(images, tokenizer, patch_size=8).save_pretrained(tmp_path)
    assert "processor_config.json" in resolve(source).files
    shapes = profile(tmp_path, context=4).facts.forward.shapes
    assert (shapes["input_ids"], shapes["pixel_values"]) == ([1, 4 + 4], [1, 3, 16, 16])


def edited(folder, **keys):
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | keys))
    return folder


def test_a_convolution_that_is_named_after_its_norm_is_no_norm(tmp_path):
    found = profile(save(tmp_path, "Wav2Vec2ForCTC"), audio_seconds=1)
    assert (flops(found, "norm"), flops(found, "conv")) == (0, 2 * 16_000 * 8)


def test_a_head_without_weights_is_left_out_but_no_layer_is(tmp_path):
    edited(save(tmp_path, "MPNetModel", TEXT), architectures=["MPNetForMaskedLM"])
    found = profile(tmp_path, context=4)
    assert (found.facts.forward.model_class, flops(found, "head")) == ("MPNetModel", 0)
    edited(tmp_path, num_hidden_layers=3)
    with pytest.raises(KprofError, match=r"lacks \d+ weights"):
        profile(tmp_path)


def test_a_vocabulary_that_needs_other_files_is_not_loaded(tmp_path):
    save(tmp_path, "MarianMTModel", BART)
    (tmp_path / "vocab.json").write_text('{"<unk>": 0}')
    assert profile(tmp_path, context=4).facts.forward.made_from == ["its config"]


def test_saved_tokens_of_any_length_replace_the_tokenizers(tmp_path):
    save(tmp_path, "BertModel")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    transformers.BertTokenizer({word: n for n, word in enumerate(words)}).save_pretrained(tmp_path)
    assert profile(tmp_path, context=7).facts.forward.shapes == {
        "input_ids": [1, 7],
        "token_type_ids": [1, 7],
    }
    np.savez(tmp_path / "saved.npz", input_ids=np.ones((1, 5), np.int64))
    assert profile(tmp_path, input="saved.npz").facts.forward.shapes == {"input_ids": [1, 5]}
    with pytest.raises(KprofError, match=r"input_ids.*1x5.*1x7.*`context`"):
        profile(tmp_path, input="saved.npz", context=7)


def test_a_missing_library_is_not_blamed_on_the_model(tmp_path, monkeypatch):
    def needs_timm(*args, **kwargs):
        raise ImportError("it requires the timm library")

    save(tmp_path, "BertModel")
    monkeypatch.setattr(transformers.BertModel, "from_pretrained", needs_timm)
    with pytest.raises(KprofError, match=r"timm library.*Install"):
        profile(tmp_path)


def test_what_cannot_be_run_says_what_to_do(tmp_path):
    with pytest.raises(KprofError, match="`context` does not apply"):
        profile(save(tmp_path / "vit", "ViTForImageClassification"), context=8)
    with pytest.raises(KprofError, match="has 512 positions"):
        profile(save(tmp_path / "bert", "BertModel"), context=513)
    with pytest.raises(KprofError, match=r"takes no text, image or audio.*`source`"):
        profile(save(tmp_path / "series", "PatchTSTModel", {"d_model": 8, "num_hidden_layers": 1}))
    with pytest.raises(KprofError, match=r"is a Unheard.*`source`"):
        profile(edited(tmp_path / "bert", architectures=["Unheard"]))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("", "exactly one of"),
        ("model: a/b, source: m.py:f", "exactly one of"),
        ("source: m.py:f, batch: 2", "`batch`"),
    ],
)
def test_it_takes_a_model_or_a_source(tmp_path, keys, message):
    (tmp_path / "c.yaml").write_text(f"experiments: [{{name: a, kind: module, {keys}}}]")
    with pytest.raises(ConfigError, match=message):
        load_config(tmp_path / "c.yaml")


def test_sizes_are_axes_only_where_they_are_set():
    named, own = (
        load_config(ROOT / f"config/examples/{name}.yaml").jobs for name in ("any_model", "my_module")
    )
    assert named[1].label == "embeddings[batch=8,context=128]"
    assert list(own[0].settings.axis_values()) == ["backend", "dtype", "threads"]
