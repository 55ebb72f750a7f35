from pathlib import Path

import pytest

from kprof.errors import ConfigError
from kprof.plan.config import load_config
from tests.project import ROOT

HEAD = "experiments:\n  - name: a\n    kind: llm\n    model: owner/model\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_and_load(text, path="my.yaml"):
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(Path(path)).jobs

    return write_and_load


def test_lists_are_axes_and_labels_do_not_depend_on_key_order(load):
    assert [job.label for job in load(HEAD + "    context: [8, 4k]\n    backend: [torch, mlx]\n")] == [
        "a[backend=torch,context=8]",
        "a[backend=torch,context=4096]",
        "a[backend=mlx,context=8]",
        "a[backend=mlx,context=4096]",
    ]


def test_a_combination_that_cannot_exist_is_skipped_with_a_reason(load):
    plain, compiled = load(HEAD + "    backend: mlx\n    mode: [eager, compiled]\n")
    assert plain.settings.skip_reason() is None
    assert "applies to torch, and not to mlx" in compiled.settings.skip_reason()


def test_paths_start_at_the_config_and_a_folder_wins_over_a_hub_id(load):
    Path("sub/owner/model").mkdir(parents=True)
    Path("sub/notes.txt").touch()
    [job] = load(HEAD + "    depends: notes.txt\n", "sub/my.yaml")
    assert [(s.location, s.hub) for s in job.settings.sources()] == [
        ("./sub/owner/model", False),
        ("sub/notes.txt", False),
    ]


def test_yaml_as_people_type_it(load):
    text = "\ufeff" + (HEAD + "    dtype: FP16\n    device: MPS\n    max_seconds: 1e1\n").replace(
        "\n", "\r\n"
    )
    [job] = load(text)
    assert (job.settings.dtype, job.settings.device, job.settings.max_seconds) == ("float16", "metal", 10)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (HEAD + "    contxt: 8\n", ["line 5", "experiments[0].contxt", "Did you mean 'context'"]),
        (HEAD + "    backend: [torch, mxl]\n", ["line 5", "backend", "Did you mean 'mlx'"]),
        (HEAD + "    dtype: bfloat61\n", ["dtype", "Did you mean 'bfloat16'"]),
        (HEAD + "    device: cdua\n", ["device", "Did you mean 'cuda'"]),
        (HEAD + "    quantize: 5\n", ["quantize", "Valid: 4, 8"]),
        (HEAD + "    context: 0\n", ["context", "greater than 0"]),
        (HEAD + "    batch: yes\n", ["batch", "expected a number"]),
        (HEAD + "    context: []\n", ["context", "empty list"]),
        (HEAD + "    context: {a: 1}\n", ["context", "integer"]),
        (HEAD + "    context: [8, 8]\n", ["a[context=8] twice"]),
        (HEAD + "    samples: [1, 2]\n", ["samples", "takes one value"]),
        (HEAD + "    max_seconds: .inf\n", ["max_seconds", "finite"]),
        (HEAD + "    revision: 1234\n", ["revision", "quotes"]),
        (HEAD + "    depends: gone.txt\n", ["depends", "no file gone.txt"]),
        (HEAD + "    model: b\n", ["line 5", "'model' is already set on line 4"]),
        (HEAD + f"    context: {list(range(1, 99))}\n    batch: {list(range(1, 99))}\n", ["9,604 jobs"]),
        (HEAD + HEAD.removeprefix("experiments:\n"), ["line 5", "two experiments are named 'a'"]),
        (HEAD.replace("llm", "lmm"), ["line 3", "kind", "Did you mean 'llm'"]),
        (HEAD.replace("kind", "knid"), ["knid", "Did you mean 'kind'"]),
        (HEAD.replace("    model: owner/model\n", ""), ["model", "is required"]),
        (HEAD.replace("name: a", "name:"), ["name", "is required"]),
        (HEAD.replace("owner/model", "./m\n    revision: main"), ["revision", "applies to hub models"]),
        (HEAD.replace("experiments", "experiment"), ["Did you mean 'experiments'"]),
        ("experiments: []", ["expected a list"]),
        ("experiments: [3]", ["expected a mapping"]),
        ("", ["expected a mapping"]),
        ("experiments:\n\t- a", ["line 2", "not valid YAML"]),
        (HEAD.encode("utf-16"), ["UTF-8"]),
    ],
)
def test_a_bad_config_names_file_key_and_fix(load, text, words):
    with pytest.raises(ConfigError) as caught:
        load(text)
    assert [word for word in ["my.yaml", *words] if word not in str(caught.value)] == [], caught.value


@pytest.mark.parametrize("path", sorted(ROOT.glob("config/**/*.yaml")), ids=lambda path: path.name)
def test_every_shipped_config_is_valid(path):
    assert load_config(path).jobs
