import os
from pathlib import Path

import pytest

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"


@pytest.fixture(scope="session")
def samples():
    """The folder of public sample files, which only CI insists on."""
    default = Path(__file__).resolve().parents[2] / "shared" / "samples"
    folder = Path(os.environ.get("SPARK_ML_DATA_SAMPLES", default)).resolve()
    if not folder.is_dir():
        reason = f"no sample files at {folder}; set SPARK_ML_DATA_SAMPLES"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return folder
