import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.stores.recordio import writers as w


@pytest.mark.slow
def test_two_ranks_train_from_uneven_files(tmp_path):
    x = np.random.default_rng(0).standard_normal((163, 2), np.float32)
    columns = x, x @ np.float32([[2], [-3]]), np.arange(163)
    files = {"fluid-snappy": (0, 100), "go-gzip": (100, 107), "pyrecordio-snappy": (107, 162), "go-none": (162, 163)}
    for dialect, (start, stop) in files.items():
        cuts = [slice(at, min(at + 6, stop)) for at in range(start, stop, 6)]
        records = [w.mini_batch(*(w.tensor(column[cut]) for column in columns)) for cut in cuts]
        (tmp_path / f"{dialect}.recordio").write_bytes(w.paddle(records, dialect))
    launcher = [Path(sys.executable).with_name("horovodrun"), "-np", "2", "-H", "localhost:2", "--gloo"]
    command = [*launcher, "--network-interface", "lo", sys.executable, Path(__file__).with_name("train.py"), tmp_path]
    subprocess.run(command, check=True, timeout=300, env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])})

    first, second = (json.loads((tmp_path / f"rank-{rank}.json").read_text()) for rank in range(2))
    for ours, theirs in zip(first["epochs"], second["epochs"], strict=True):
        assert len(ours) == len(theirs) == 11
        assert sorted(n for batch in ours + theirs for n in batch) == list(range(163))
    assert first["weights"] == second["weights"] == pytest.approx([2, -3], abs=0.01)
