from kprof.kinds.kernel.tuned import winner
from kprof.records.machine import DeviceInfo
from tests.kinds.kernel.jobs import swept_result
from tests.tuning.stand_in import H100

A100 = DeviceInfo(id="cuda:1", name="NVIDIA A100", architecture="sm_80")


def chosen(sweeps, **shape):
    config, warnings = winner(sweeps, H100, shape)
    return config, [warning.code for warning in warnings]


def test_the_winner_on_this_gpu_at_the_nearest_shape_is_taken():
    sweeps = [
        swept_result({"B": 0}, {"n": 700}, A100),
        *(swept_result({"B": n}, {"n": n}) for n in (64, 4096)),
    ]
    assert chosen(sweeps, n=64) == ({"B": 64}, [])
    assert chosen(sweeps, n=700) == ({"B": 4096}, ["tuned_other_shape"])
    assert chosen(sweeps[:1], n=700) == ({"B": 0}, ["tuned_elsewhere"])


def test_another_dtype_is_further_than_any_size():
    sweeps = [swept_result({"B": n}, {"n": n, "dtype": d}) for n, d in ((8, "float32"), (4096, "float16"))]
    assert chosen(sweeps, n=8, dtype="float16")[0] == {"B": 4096}


def test_a_sweep_that_timed_nothing_has_no_winner_to_give():
    config, (warning,) = winner([swept_result(None, {})], H100, {})
    assert config is None
    assert "its target (h100) is not here" in warning.message
