from kprof.kinds.sweep.paste import offered, triton_configs
from kprof.tuning.configs import Autotuned, ConfigRow


def test_a_config_with_the_code_of_a_wrong_one_is_not_offered():
    rows = [
        ConfigRow(config={"BLOCK": block, "num_warps": warps, "num_stages": warps // 2}, outcome="fits")
        for block in (64, 128)
        for warps in (4, 8)
    ]
    rows[0].outcome = "wrong"
    assert offered(rows[1:], rows) == rows[2:]


def test_each_list_names_its_kernel_and_each_config_its_own_hook():
    def row(parts, **hook):
        values = {"PARTS": "1"}
        tuners = [Autotuned(kernel="first", values=values), Autotuned(kernel="second", values=values, **hook)]
        return ConfigRow(config={"PARTS": parts}, outcome="fits", autotuned=tuners)

    assert triton_configs([row(1), row(4, pre_hook=True, pre_hook_name="clear")]).splitlines() == [
        "# For first",
        "configs_1 = [",
        "    triton.Config({'PARTS': 1}),",
        "    triton.Config({'PARTS': 4}),",
        "]",
        "# For second",
        "configs_2 = [",
        "    triton.Config({'PARTS': 1}),",
        "    triton.Config({'PARTS': 4}),  # Add its `pre_hook`, clear.",
        "]",
    ]
