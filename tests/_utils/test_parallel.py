import time

import numpy as np
import pytest

from skfacebayes._utils.parallel import map_ordered, map_parallel, read_cpu_quota


def test_map_ordered_stays_near_its_consumer():
    items = iter(range(1000))
    results = map_ordered(abs, items, 2)
    assert [next(results), next(results)] == [0, 1]
    assert next(items) < 10


@pytest.mark.parametrize("failing", [0, 1, 2, 3])
def test_map_parallel_keeps_order_and_stops_at_an_error_in_any_thread(failing):
    assert map_parallel(str, range(50), 3) == list(map(str, range(50)))
    started = []

    def run_job(item):
        started.append(item)
        time.sleep(0.005)
        return 1 / (item - failing)

    with pytest.raises(ZeroDivisionError):
        map_parallel(run_job, range(1000), 3)
    assert len(started) < 500


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, np.inf),
        ("0::/jobs/7", {"jobs/7/cpu.max": "300000 100000"}, 3),
        ("0::/jobs/7", {"jobs/7/cpu.max": "max 1000", "jobs/cpu.max": "500 1000"}, 1),
        ("0::/jobs/7", {"jobs/8/cpu.max": "1000 1000"}, np.inf),
        (
            "3:memory:/a\n2:cpu,cpuacct:/job\n0::/",
            {"cpu/job/cpu.cfs_quota_us": "4000", "cpu/job/cpu.cfs_period_us": "1000"},
            4,
        ),
        (
            "2:cpu:/outside/the/container",
            {"cpu/cpu.cfs_quota_us": "2000", "cpu/cpu.cfs_period_us": "1000"},
            2,
        ),
    ],
)
def test_the_quota_of_a_cgroup_or_its_parents(tmp_path, membership, files, expected):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {**texts, "proc/self/cgroup": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert read_cpu_quota(tmp_path) == expected


def test_no_cgroups_give_no_quota(tmp_path):
    assert read_cpu_quota(tmp_path) == np.inf
