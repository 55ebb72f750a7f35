"""The part of the page that says which tuned files are ready, and how to make a program use them."""

import shlex

from kprof.kinds.sweep.facts import SweepFacts
from kprof.kinds.sweep.servers import SGLANG, VLLM, ServedOp, shipped_folder
from kprof.kinds.sweep.tuned import (
    TunedFile,
    file_group,
    listed,
    timed_op,
    tuned_files,
    tuned_folder,
    tuned_warnings,
)
from kprof.records.run import JobView
from kprof.report.parts import CodeBlock, Finding, Section
from kprof.tuning.winners import WINNERS_FILE

# For an MoE, and for a dense matmul.
_FLAGS = {
    VLLM: ("--moe-backend triton", "--linear-backend triton"),
    SGLANG: ("--moe-runner-backend triton", "--fp8-gemm-backend triton"),
}
_PACKAGE = (
    """$(python -c 'import importlib.util as u; print(u.find_spec("{}").submodule_search_locations[0])')"""
)
_TRITON = """$(python -c 'import triton; print(triton.__version__.replace(".", "_"))')"""


def tuned_file_section(job: JobView[SweepFacts]) -> Section:
    served = _served_section(job)
    return Section(served.findings, blocks=[*winners_blocks(job), *served.blocks])


def winners_blocks(job: JobView[SweepFacts]) -> list[CodeBlock]:
    if not job.facts.winners:
        return []
    names = ", ".join(dict.fromkeys(winner.key.kernel for winner in job.facts.winners))
    code = f"import kprof\n\nkprof.use_tuned({str((job.folder / 'tuned').resolve())!r})"
    note = f"After this call, the autotuner of {names} takes its winner on this GPU, and benchmarks nothing."
    files = {WINNERS_FILE: str(tuned_folder(job) / WINNERS_FILE)}
    return [CodeBlock("Stored winners", code, note, job.anchor("winners"), files=files)]


def _served_section(job: JobView[SweepFacts]) -> Section:
    if not (sweeps := file_group(job)) or not (op := timed_op(job.facts)):
        return Section()
    if why := op.why_unnamed():
        return Section([Finding(f"No tuned file was written: {why}.", job.anchor("top"))])
    files, warnings, anchor = tuned_files(job, sweeps), tuned_warnings(sweeps), job.anchor("tuned")
    verdicts: dict[tuple[str, str], list[str]] = {}
    for file in files:
        verdicts.setdefault((file.path.name, "; ".join(why for why, _ in file.faults)), []).append(
            file.server
        )
    sentences = [
        f"`{name}` is {'not ' * bool(why)}ready for {' and '.join(servers)}{': ' * bool(why)}{why}."
        for (name, why), servers in verdicts.items()
    ]
    ready = [file for file in files if not file.faults]
    steps = [step for file in files for _, step in file.faults]
    steps += [step for file in ready if (step := _flag_step(file.server, op, job.facts))]
    steps += ["Widen `space` or raise `budget` to gain there."] * (bool(warnings) and bool(ready))
    tokens = listed([result.facts.shape["tokens"] for result in sweeps])
    notes = [f"Swept at tokens={tokens}. The file beside it names the timed kernel."]
    notes += [_merge_note(file) for file in files if file.merged]
    if op.dtype == "int8_w8a8" and not op.dense:
        notes.append("vLLM's name for it does not say int8, so set the folder for this model only.")
    code = (
        "\n\n".join(_commands(job, file, op) for file in ready) or "# Not ready: it could slow a server down."
    )
    links = {f"{file.server}: {file.path.name}": str(file.path) for file in files}
    title = "Tuned matmul file" if op.dense else "Tuned MoE file"
    block = CodeBlock(title, code, " ".join(notes), anchor, warnings, links, folded=False)
    finding = Finding(" ".join([*sentences, *warnings]), anchor, " ".join(dict.fromkeys(steps)) or None)
    return Section([finding], blocks=[block])


def _merge_note(file: TunedFile) -> str:
    kept = f", whose config stays at tokens={listed(file.kept)}: no winner was shown to beat it"
    return f"It is merged with the file that {file.server} ships{kept if file.kept else ''}."


def _flag_step(server: str, op: ServedOp, facts: SweepFacts) -> str | None:
    """None where the server runs its Triton kernel unasked."""
    hopper_block_fp8 = op.block == (128, 128) and facts.target.architecture == "sm_90"
    alone = facts.shape.get("expert_shards", 1) == 1
    if str(op.dtype).startswith("int8") or (server == VLLM and not op.dense and hopper_block_fp8 and alone):
        return None
    return (
        f"Start {server} with `{_FLAGS[server][op.dense]}`, or it may pick another kernel and not read "
        "the file, and compare its speed with and without."
    )


def _commands(job: JobView[SweepFacts], file: TunedFile, op: ServedOp) -> str:
    path = (job.folder / file.path).resolve()
    source, package = shlex.quote(str(path)), _PACKAGE.format(file.server.lower())
    shipped = f'"{package}/{shipped_folder(file.server, op)}"'
    if op.dense:
        return f"# {file.server} reads dense files only from its own package.\ncp -b {source} {shipped}"
    if file.server == VLLM:
        return f"# vLLM\nexport VLLM_TUNED_CONFIG_FOLDER={shlex.quote(str(path.parent))}"
    return (
        "# SGLANG_MOE_CONFIG_DIR hides every file that SGLang ships, so they are copied there first.\n"
        'export SGLANG_MOE_CONFIG_DIR="$PWD/sglang-moe"\n'
        f'own="$SGLANG_MOE_CONFIG_DIR/configs/triton_{_TRITON}"\n'
        f'mkdir -p "$own" && cp -rn {shipped} "$SGLANG_MOE_CONFIG_DIR"\n'
        f'cp {source} "$own"'
    )
