"""Lists of `triton.Config` to paste into `@triton.autotune`."""

from collections.abc import Sequence
from typing import Any

from kprof.kernels.registry import COMPILE_OPTIONS
from kprof.tuning.configs import LAUNCH_OPTIONS, Autotuned, ConfigRow, config_key

_BY_NAME = ("num_warps", "num_stages", "num_ctas", "maxnreg")  # Other options go among the constants.
_NO_AUTOTUNER = Autotuned(values={})


def offered(rows: Sequence[ConfigRow], every_row: Sequence[ConfigRow]) -> list[ConfigRow]:
    """Without those that differ from a wrong config only in warps or stages: they have the same code."""

    def code(row: ConfigRow) -> str:
        return config_key({name: value for name, value in row.config.items() if name not in LAUNCH_OPTIONS})

    wrong = {code(row) for row in every_row if row.outcome == "wrong"}
    return [row for row in rows if code(row) not in wrong]


def triton_configs(rows: Sequence[ConfigRow], autotuned: Sequence[Autotuned] = (), launch: str = "") -> str:
    """One list for each of the launch's own autotuners, or one for `launch` if it has none.

    `autotuned` is for rows that do not say what their autotuners supplied. Warps and stages are always
    stated: `triton.Config` has defaults of its own, which were not tried.
    """
    supplied = [row.autotuned or list(autotuned) or [_NO_AUTOTUNER] for row in rows]
    several = any(len(each) > 1 for each in supplied)
    # By kernel, and by its turn among those of that name.
    lists: dict[tuple[str | None, int], list[str]] = {}
    for row, tuners in zip(rows, supplied, strict=True):
        for place, own in enumerate(tuners):
            config = {**row.options, **row.config}
            if several:
                config = {k: v for k, v in row.config.items() if k in (*own.values, *COMPILE_OPTIONS)}
            turn = sum(other.kernel == own.kernel for other in tuners[:place])
            lists.setdefault((own.kernel, turn), []).append(_line(own, config))
    texts = []
    for number, ((kernel, _), lines) in enumerate(lists.items(), 1):
        heading = f"# For {' '.join((kernel or launch).split())}\n" if kernel or launch else ""
        variable = f"configs_{number}" if several else "configs"
        texts.append(f"{heading}{variable} = [\n{''.join(dict.fromkeys(lines))}]")
    return "\n".join(texts)


def _line(own: Autotuned, config: dict[str, Any]) -> str:
    whole = own.values | {name: repr(value) for name, value in config.items()}
    constants = ", ".join(f"{name!r}: {value}" for name, value in whole.items() if name not in _BY_NAME)
    options = "".join(f", {name}={whole[name]}" for name in _BY_NAME if name in whole)
    named = own.pre_hook_name and own.pre_hook_name.isidentifier()
    hook = f"  # Add its `pre_hook`{f', {own.pre_hook_name}' if named else ''}." if own.pre_hook else ""
    return f"    triton.Config({{{constants}}}{options}),{hook}\n"
