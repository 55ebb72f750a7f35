from kprof.backends import cpu
from kprof.measure import memory
from kprof.measure.ceilings import buffer_bytes


def files(root, texts):
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_the_tightest_cgroup_counts_and_its_page_cache_is_free(tmp_path):
    texts = {
        "proc/self/cgroup": "0::/job/step",
        "sys/fs/cgroup/job/step/memory.max": "max",
        "sys/fs/cgroup/job/memory.max": "8000",
        "sys/fs/cgroup/job/memory.stat": "inactive_anon 7\nanon 1000\nfile 6500",
        "sys/fs/cgroup/memory.max": "64000",
    }
    assert memory.cgroup_free_bytes(files(tmp_path, texts)) == (7000, 8000)


def test_cgroup_v1_in_a_container_that_sees_only_its_own_group(tmp_path):
    assert memory.cgroup_free_bytes(tmp_path) is None
    texts = {
        "proc/self/cgroup": "5:cpu:/docker/a\n4:memory:/docker/a",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": "8000",
        "sys/fs/cgroup/memory/memory.stat": "rss 1\ntotal_rss_huge 9\ntotal_rss 500",
    }
    assert memory.cgroup_free_bytes(files(tmp_path, texts)) == (7500, 8000)


def test_a_probes_buffer_fits_under_the_cgroups_limit(monkeypatch):
    monkeypatch.setattr(memory, "cgroup_free_bytes", lambda: (2**28, 2**29))
    assert buffer_bytes(cpu.HostDevice(cpu.info())) == 2**26
