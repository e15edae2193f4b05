"""Builds Horovod for the torch in .venv/, and keeps the wheel for every later clone."""

import os
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path

from tools.shell import PYTHON, BuildError, evaluate, run, say, user_cache

VERSION = "0.28.1"

# (file, old, new). Horovod asks for C++14, while torch's headers need C++20. The bundled Gloo goes to C++17,
# or a constexpr member is defined twice at link time.
PATCHES = [
    ("CMakeLists.txt", "CMAKE_CXX_STANDARD 14", "CMAKE_CXX_STANDARD 17"),
    ("horovod/torch/CMakeLists.txt", "CMAKE_CXX_STANDARD 14", "CMAKE_CXX_STANDARD 20"),
    # PyPI's torch is a CUDA build everywhere, so an nvcc on PATH does not mean that there is a GPU.
    ("cmake/Modules/FindPytorch.cmake", "CUDA_HOME is not None", "CUDA_HOME is not None and torch.cuda.is_available()"),
]

SWITCHES = ["WITH_PYTORCH", "WITH_GLOO", "WITHOUT_MPI", "WITHOUT_TENSORFLOW", "WITHOUT_MXNET"]

# Whatever makes one machine's wheel useless to another environment.
_TARGET = """
import sys, sysconfig, torch
from torch.utils.cpp_extension import CUDA_HOME
device = "gpu" if CUDA_HOME and torch.cuda.is_available() else "cpu"
print("torch", torch.__version__, sys.implementation.cache_tag, sysconfig.get_platform(), device, sep="-")
"""


def wheel() -> Path:
    """The wheel for this environment, built now unless an earlier run left it."""
    folder = user_cache() / f"horovod-{VERSION}-{evaluate(_TARGET)}"
    if not any(folder.glob("*.whl")):
        say(f"Compiling Horovod {VERSION}. This takes minutes, once: the wheel is kept in {folder}")
        folder.mkdir(parents=True, exist_ok=True)
        # Not inside that folder: a path with the "+" of torch's version puts the extension in the wrong place.
        with tempfile.TemporaryDirectory() as work:
            built = _compile(Path(work))
            # By a rename, so that the wheel appears whole or not at all.
            Path(shutil.copy(built, folder / f"{os.getpid()}.partial")).replace(folder / built.name)
    return next(folder.glob("*.whl"))


def patch(source: Path) -> None:
    for name, old, new in PATCHES:
        text = (source / name).read_text()
        if old not in text:
            raise BuildError(f"Horovod's {name} lacks {old!r}, so this is not the source of Horovod {VERSION}.")
        (source / name).write_text(text.replace(old, new))


def _compile(work: Path) -> Path:
    # Without isolation, since the extension must be compiled against the very torch that will load it.
    options = ["--quiet", "--no-deps", "--no-build-isolation"]
    run(PYTHON, "-m", "pip", "download", *options, "--no-binary=horovod", f"horovod=={VERSION}", cwd=work)
    with tarfile.open(work / f"horovod-{VERSION}.tar.gz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(work)
    source = work / f"horovod-{VERSION}"
    patch(source)
    # A compiler that reads torch's headers takes over 1 GB.
    jobs = min(os.cpu_count() or 1, 8)
    env = {f"HOROVOD_{switch}": "1" for switch in SWITCHES} | {"MAKEFLAGS": f"-j{jobs}"}
    run(PYTHON, "-m", "pip", "wheel", *options, "--wheel-dir", work, source, cwd=work, env=env)
    built = next(work.glob("*.whl"))
    with zipfile.ZipFile(built) as archive:
        if not any(name.startswith("horovod/torch/mpi_lib") for name in archive.namelist()):
            raise BuildError(f"Horovod built in {work} lacks its torch extension. Set TMPDIR to a plain path.")
    return built
