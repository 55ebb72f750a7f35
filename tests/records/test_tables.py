import csv

import pytest

from tests.records.samples import ceiling, llm_result, probe, write_reports


def rows(reports, table):
    with (reports / "tables" / f"{table}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_rates_equal_a_count_by_hand(tmp_path):
    _, decode = rows(write_reports(tmp_path, {"a": llm_result()}), "timings")
    expected = {
        "median_ms": 20,
        "tokens_per_s": 50,
        "gb_per_s": 50,
        "bandwidth_share": 0.5,
        "ceiling_tokens_per_s": 100,
        "bytes_per_expert": 112.5e6,
        "expert_bytes_per_token": 900e6,
        "moe_gb_per_s": 904 / 13,
    }
    assert {name: float(decode[name]) for name in expected} == pytest.approx(expected)


def test_the_ceiling_is_the_best_of_any_backend_on_that_device(tmp_path):
    other = probe("mlx", [ceiling(200e9, backend="mlx"), ceiling(900e9, backend="mlx", device="metal")])
    _, decode = rows(write_reports(tmp_path, {"a": llm_result()}, [probe(), other]), "timings")
    assert float(decode["bandwidth_share"]) == 0.25


def test_what_is_not_known_is_empty(tmp_path):
    prefill, _ = rows(write_reports(tmp_path, {"a": llm_result()}, []), "timings")
    assert {prefill[name] for name in ("ci_low_ms", "p99_ms", "bandwidth_share", "moe_gb_per_s")} == {""}


def test_text_is_never_a_formula_and_a_negative_time_stays_a_number(tmp_path):
    breakdown = rows(write_reports(tmp_path, {"=1+1": llm_result(attention_ms=(2,) * 4)}), "breakdown")
    assert (breakdown[-1]["job"], breakdown[-1]["self_ms"]) == ("'=1+1", "-1.0")


def test_a_failure_keeps_its_reason_and_a_clean_log(tmp_path):
    reports = write_reports(tmp_path, {"a": "\x1b[31m1%\r99%\nkprof: failed: it broke\n"})
    [job] = rows(reports, "jobs")
    assert (job["status"], job["reason"], job["result"]) == ("failed", "it broke", "")
    assert [log.read_text() for log in (reports / "logs").iterdir()] == ["99%\nkprof: failed: it broke\n"]
