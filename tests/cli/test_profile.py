"""`kprof profile`: what it takes a model for, which files it writes, and its screen."""

import io
import json
import shutil
import sys

import pytest
import yaml
from typer.testing import CliRunner

from kprof.cli import app, main, profile_config
from kprof.cli.recognise import model_name, recognise
from kprof.errors import KprofError
from kprof.pipeline.folder import locked
from tests.project import ROOT, kprof


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def model(folder, config, *names):
    for name in ("config.json",) * (config is not None) + names:
        (folder / "m" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "m" / name).write_text(json.dumps(config))
    return model_name("m")


def named(architecture, **more):
    return {"architectures": [architecture], **more}


@pytest.mark.parametrize(
    ("config", "names", "expected"),
    [
        (named("LlamaForCausalLM"), ["model.safetensors", "also.gguf"], ("llm", "torch")),
        (named("GPT2LMHeadModel"), [], ("llm", "torch")),
        (named("Qwen3ForCausalLM", quantization={"bits": 4}), [], ("llm", "mlx")),
        (named("Gemma3ForConditionalGeneration", text_config={}), [], ("llm", "torch")),
        (named("ChatGLMModel", auto_map={"AutoModelForCausalLM": "m.M"}), [], ("llm", "torch")),
        (named("WhisperForConditionalGeneration", is_encoder_decoder=True), [], ("module", "torch")),
        (named("BertForMaskedLM"), [], ("module", "torch")),
        (named("CLIPModel", text_config={}, vision_config={}), [], ("module", "torch")),
        ({"_diffusers_version": "0.4"}, [], ("diffusion", "torch")),
        (None, ["model_index.json", "unet/config.json"], ("diffusion", "torch")),
        (named("LlamaForCausalLM"), ["a-Q4_K_M.gguf", "mmproj.gguf"], ("llm", "llama.cpp")),
    ],
)
def test_a_folder_is_known_by_its_files(here, monkeypatch, config, names, expected):
    monkeypatch.setattr("sys.platform", "linux")
    assert recognise(model(here, config, *(names or ["model.safetensors"])), None) == expected


def test_a_gguf_file_is_known_by_its_content_or_its_tag(here):
    (here / "sha256-ab").write_bytes(b"GGUF\3")
    assert recognise(model_name("sha256-ab"), None) == ("llm", "llama.cpp")
    assert recognise(model_name("https://hf.co/owner/name:Q4_K_M"), None) == ("llm", "llama.cpp")
    assert model_name("https://huggingface.co/owner/name/") == "owner/name"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["./absent"], "there is no file or folder ./absent"),
        (["models/absent.gguf"], "there is no file or folder models/absent.gguf"),
        (["m/notes"], "has no config.json"),
        (["m/unfinished"], "has no weights"),
        ([""], "MODEL is empty"),
        (["m/config.json"], "name the folder that holds config.json"),
        (["m", "--backend", "trch"], "--backend: 'trch' is not a backend. Did you mean 'torch'"),
        (["m", "--context", "0"], "--context: should be greater than 0"),
        (["m", "--kind", "diffusion", "--context", "8"], "--context does not apply"),
        (["m", "--kind", "sweep"], "--kind: 'sweep' is not valid"),
        (["m", "--kind", "module", "--backend", "mlx"], "cannot run here: a `model` runs only on torch"),
        (["m", "--backend", "llama.cpp"], "holds several GGUF files: name ./m/FILE, of"),
        (["m/a.gguf", "--backend", "torch"], "is a GGUF file, which torch does not run"),
    ],
)
def test_a_mistake_names_its_cause_and_writes_nothing(here, arguments, words):
    model(here, named("LlamaForCausalLM"), "model.safetensors", "a.gguf", "b.gguf")
    for folder in ("notes", "unfinished"):
        (here / "m" / folder).mkdir()
    shutil.copy(here / "m/config.json", here / "m/unfinished")
    with pytest.raises(KprofError) as caught:
        CliRunner().invoke(app, ["profile", *arguments], catch_exceptions=False)
    assert words in str(caught.value)
    assert [path.name for path in here.iterdir()] == ["m"]


@pytest.mark.parametrize(
    ("name", "words"),
    [("./a\x1b[2Jb", "there is no file or folder ./ab."), ("a" * 300, "File name too long")],
    ids=["escape", "long"],
)
def test_an_odd_name_gets_a_plain_message(here, monkeypatch, capsys, name, words):
    monkeypatch.setattr("sys.argv", ["kprof", "profile", name])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert words in capsys.readouterr().err


def test_a_terminal_without_unicode_costs_no_command_its_answer(monkeypatch):
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    monkeypatch.setattr("kprof.cli.app", lambda: print("3 µs"))
    main()
    assert terminal.buffer.getvalue() == b"3 ?s\n"


def test_variants_that_were_interrupted_are_chosen_again_for_the_new_budget(here, monkeypatch):
    name, ran = model(here, named("LlamaForCausalLM"), "model.safetensors"), []
    earlier = {"name": "m", "kind": "llm", "model": name, "variants": {"compiled": {"mode": "compiled"}}}
    profile_config.write_config(here / "kprof.yaml", f"kprof profile {name} --try", earlier)

    def run(path, *_, **__):
        ran.extend(yaml.safe_load(path.read_text())["experiments"])
        return 1

    monkeypatch.setattr(sys.modules["kprof.cli.profile"], "_run", run)
    CliRunner().invoke(app, ["profile", name, "--try", "--try-seconds", "30"], catch_exceptions=False)
    assert ["variants" in experiment for experiment in ran] == [False]


def test_only_an_untouched_config_of_its_own_is_replaced(here):
    def write(name):
        profile_config.write_config(path := profile_config.config_path(), name, {"name": name})
        return path.name

    assert [write("a"), write("b")] == ["kprof.yaml"] * 2
    for name, following in (("kprof", "kprof-profile"), ("kprof-profile", "kprof-profile-2")):
        edited = (path := here / f"{name}.yaml").read_text() + "  batch: 2\n"
        path.write_text(edited)
        assert (write("c"), path.read_text()) == (f"{following}.yaml", edited)
    (here / "kprof.yaml").rename(here / "config.yaml")  # `kprof run` would prefer a kprof.yaml to it.
    assert write("d") == "kprof-profile-2.yaml"


def test_the_config_of_a_run_that_is_under_way_is_not_replaced(here):
    profile_config.write_config(path := here / "kprof.yaml", "a", {"name": "a"})
    with locked(), pytest.raises(KprofError, match="another run is working"):
        profile_config.write_config(path, "b", {"name": "b"})
    assert profile_config.written(path) == ("a", {"name": "a"})


def test_one_screen_from_the_workflow_and_the_same_again_without_it(tmp_path, tiny, monkeypatch):
    shutil.copytree(ROOT / "tests/records/format_1", tmp_path / "reports")
    earlier = (tmp_path / "reports/run.json").read_text()
    command = ("profile", str(tiny("llama")), "--backend", "mlx", "--context", "4", "--threads", "1")
    command += ("--max-seconds", "0.1")
    output = kprof(tmp_path, *command, COLUMNS="80")
    assert len(output.splitlines()) <= 30
    [kept] = tmp_path.glob("results/.changed/*/run.json")
    assert (kept.read_text(), f"kept in {kept.parent.relative_to(tmp_path)}/" in output) == (earlier, True)
    [experiment] = yaml.safe_load((tmp_path / "kprof.yaml").read_text())["experiments"]
    assert (experiment["kind"], experiment["context"]) == ("llm", 4)

    note, again = kprof(tmp_path, *command, COLUMNS="80").split("\n", 1)
    assert note.startswith("Nothing to be done: `--remeasure`")
    assert output.endswith(again)
    assert again.endswith(f"Config: kprof.yaml\nReport: {tmp_path / 'reports/report.html'}\n")
    assert ("tokens/s" in again, "of the ceiling" in again) == (True, True)
    assert max(map(len, again.splitlines()[:-1])) <= 80
    assert len(list(tmp_path.glob(".snakemake/log/*"))) == 1

    asked = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        sys.modules["kprof.cli.profile"], "run_workflow", lambda *a, **_: asked.append(a) or 0
    )
    CliRunner().invoke(app, [*command, "--remeasure"], catch_exceptions=False)
    assert [remeasure for *_, remeasure in asked] == [True]
