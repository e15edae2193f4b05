"""The checks that the comparison's figures rest on."""

import subprocess
import sys
import time
from contextlib import contextmanager
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

if sys.platform != "linux":
    pytest.skip("the field is measured with Linux's /proc", allow_module_level=True)

from benchmarks.contenders import digests, measuring, probes
from benchmarks.contenders.tasks import Table
from benchmarks.field import chart, report
from benchmarks.field.entries import RAW_TABLE, TABLE, WORKLOADS

NAMES = ["id", "image", "mask"]


def rows():
    images = torch.arange(4 * 6, dtype=torch.float32).reshape(4, 2, 3)
    return {"id": torch.arange(4), "image": images, "mask": [None, *torch.ones(3, 2, 3, dtype=torch.uint8)]}


def test_digests_do_not_depend_on_order_or_batches():
    order, batch = [2, 0, 3], rows()
    other = {"id": batch["id"][order], "image": list(batch["image"][order]), "mask": [batch["mask"][n] for n in order]}
    digests.require_equal(np.array(order), digests.of_rows(other, NAMES), digests.of_rows(batch, NAMES))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("image", lambda images: images.index_put((torch.tensor(3),) + (torch.tensor(1),) * 2, torch.tensor(0.0))),
        ("image", lambda images: images.reshape(4, 3, 2)),
        ("image", lambda images: images.view(torch.int32)),
        ("image", lambda images: images.mT.contiguous().mT),
        ("id", lambda ids: ids.int()),
        ("mask", lambda masks: [masks[1], *masks[1:]]),
    ],
    ids=["one value", "shape", "dtype", "strides", "narrowed", "an absent label"],
)
def test_a_differing_row_is_refused(name, change):
    batch = rows() | {name: change(rows()[name])}
    with pytest.raises(digests.WrongRows):
        digests.require_equal(np.arange(4), digests.of_rows(batch, NAMES), digests.of_rows(rows(), NAMES))


@pytest.mark.parametrize(
    ("ids", "value", "problem"),
    [([2, 0, 1], 0, None), ([2, 0, 1], 1, "3 of 3 rows differ"), ([0, 1, 1, 2], 0, "2 times"), ([0, 2], 0, "missing")],
)
def test_only_a_contender_with_the_right_rows_gets_a_rate(tmp_path, monkeypatch, ids, value, problem):
    @contextmanager
    def opener(task, data, ids, value):
        yield lambda: [{"id": torch.tensor([n]), "embedding": torch.full((1, 2), n + value)} for n in ids]

    monkeypatch.setattr(measuring, "_prepare", lambda *_: (opener, Table(workload="embeddings", source="")))
    folder = str(tmp_path / "digests")
    measuring.reference("", {}, folder, {"ids": [1, 2, 0], "value": 0}, folder)
    arguments = ("", {}, folder, [{"ids": ids, "value": value}], folder, 0, None)
    if problem:
        with pytest.raises(digests.WrongRows, match=problem):
            measuring.run(*arguments)
    else:
        assert measuring.run(*arguments)["checked"] == 3


def test_cpu_and_memory_count_the_processes_below():
    code = "import time\nheld = b'x' * 10**8\nwhile time.process_time() < 0.3: pass\nprint(flush=True)\ninput()"
    memory = probes.Memory()
    memory.sample()
    before, cpu, own = memory.private, probes.cpu_seconds(), time.process_time()
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        memory.sample()
        running = probes.cpu_seconds() - cpu - (time.process_time() - own)
        child.communicate(b"\n")
    ended = probes.cpu_seconds() - cpu - (time.process_time() - own)
    assert min(running, ended) > 0.2
    assert memory.private - before > 5 * 10**7


def test_pages_that_stay_mapped_are_not_called_evicted(tmp_path):
    (tmp_path / "data").write_bytes(b"x" * 2**20)
    mapped = np.memmap(tmp_path / "data", mode="r")
    assert mapped.all()
    assert not probes.evict(tmp_path)
    assert probes.cached_share(tmp_path) == 1


def result(name, rate, size, role="peer"):
    format = TABLE if role == "ours" else "a, <b>"
    return {"name": name, "format": format, "role": role, "warm": {"rate": rate}, "size": size, "source_size": 100}


RESULTS = [
    result("spark_ml_data", 900, 80, "ours"),
    result("slow", 100, 100),
    result("compact", 400, 125),
    result("compact", 2000, 126),
    {"name": "broken", "format": "", "role": "peer", "failure": "not installed"},
]


def test_a_target_is_judged_against_the_fastest_peer_that_it_admits():
    assert report.verdict(WORKLOADS["crops"].targets[1], RESULTS)[2:] == ["2.25x", "3x: MISSED"]
    assert report.verdict(WORKLOADS["crops"].targets[1], RESULTS[:2])[2:] == ["9.00x", "3x: met"]
    raw = result("spark_ml_data", 1000, 200, "ours") | {"format": RAW_TABLE}
    assert report.verdict(WORKLOADS["frames"].targets[0], [raw, *RESULTS])[2:] == ["2.25x", "1x: met"]
    assert report.verdict(WORKLOADS["frames"].targets[1], [*RESULTS, raw])[2:] == ["0.50x", "1x: MISSED"]
    assert report.verdict(WORKLOADS["frames"].targets[0], RESULTS[:1])[3] == "1x: not measured"


def test_the_chart_draws_bars_in_proportion():
    bars = ElementTree.fromstring(chart.svg({"crops": RESULTS})).findall("{*}rect")
    widths = [float(bar.get("width")) for bar in bars]
    assert [bar.get("class") for bar in bars] == ["peer large", "ours", "peer", "peer"]
    assert np.divide(widths, widths[0]) == pytest.approx([1, 0.45, 0.2, 0.05], abs=0.001)
