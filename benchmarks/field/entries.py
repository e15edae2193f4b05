"""The workloads, who takes part in each and with which settings, and the targets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Setting = dict[str, Any]
Result = dict[str, Any]
"""One contender's figures on one workload, as they are saved."""

OURS, LIMIT, TORCH, PETASTORM = "spark_ml_data", "the limit", "torch DataLoader", "petastorm"
TABLE, RAW_TABLE = "its table", "its table, raw"
COMPACT = 1.25
_THREADS = {"workers": 0, "threads": 2}


@dataclass(frozen=True)
class Entry:
    name: str
    format: str
    loader: str
    store: str
    layout: str
    shuffles: str
    settings: list[Setting]
    """The first is used. `--tune` tries them all."""
    role: Literal["ours", "peer", "yardstick"] = "peer"


class Target(NamedTuple):
    against: str
    ratio: float
    among: Callable[[Result], bool]
    """The fastest of these counts."""
    ours: str = TABLE


class Workload(NamedTuple):
    title: str
    dataset: str
    entries: list[Entry]
    targets: list[Target]


def _workers(first: int, **more: Any) -> list[Setting]:
    settings = [{"workers": count, **more} for count in dict.fromkeys([first, 0, 2, 3, 4])]
    return [*settings, {"workers": first or 2, "prefetch": 6, **more}]


def _pools(first: int, **more: Any) -> list[Setting]:
    return [{"pool": "thread", "workers": count, **more} for count in dict.fromkeys([first, 2, 3, 4])]


def _ours(store: str = OURS, format: str = TABLE, layout: str = "") -> Entry:
    role = "ours" if store == OURS else "yardstick"
    return Entry(OURS, format, "our_read.loader", store, layout, "rows, in windows of 512 MiB", [{}], role)


def _ray(format: str, store: str, layout: str) -> Entry:
    settings = [{"prefetch": blocks} for blocks in (1, 2, 4)]
    return Entry("Ray Data", format, "ray_loader.loader", store, layout, "files, and rows inside each", settings)


def _peers(layout: str, first: Setting, *names: str) -> list[Entry]:
    """Those that run in the DataLoader's workers, on the same samples."""
    peers = {
        "pack": (TORCH, "one mapped file", "torch_loader.mapped", "all rows"),
        "mosaic": ("Mosaic Streaming", "MDS", "mosaic_loader.loader", "all rows"),
        "litdata": ("LitData", "chunks", "litdata_loader.loader", "chunks, and runs of 256 rows inside each"),
        "webdataset": ("WebDataset", "tar", "webdataset_loader.loader", "shards, and a buffer of rows"),
        "datasets": ("HF datasets", "Arrow", "datasets_loader.loader", "all rows"),
        "delta": ("deltatorch", "Delta", "deltatorch_loader.loader", "rows, inside a file only"),
    }
    others = _workers(2) if layout in ("rows", "blocks") else [*_workers(2), _THREADS, {"workers": 0, "threads": 3}]
    settings, entries = [first, *(setting for setting in others if setting != first)], []
    for store in names or peers:
        name, files, loader, shuffles = peers[store]
        if layout == "blocks":
            shuffles = f"{shuffles.replace('rows', 'blocks')}; the user's code mixes 64 blocks"
        entries.append(Entry(name, f"{files}, {layout}", loader, store, layout, shuffles, settings))
    return entries


def _stereo() -> list[Entry]:
    decoders = [*_workers(2, decoder="imagecodecs"), {"workers": 3, "decoder": "opencv"}]
    pools = [*_pools(4), {"pool": "process", "workers": 2}]
    return [
        _ours(),
        Entry(TORCH, "source files", "torch_loader.files", "files", "", "all rows", decoders),
        Entry(PETASTORM, "its PNG codec", "petastorm_read.stereo", "petastorm", "", "row groups of a few rows", pools),
        Entry(
            PETASTORM,
            "Parquet, zstd",
            "petastorm_read.samples",
            "delta",
            "zstd",
            "files, and rows inside each",
            _pools(4),
        ),
        _ray("Parquet, zstd", "delta", "zstd"),
        *_peers("zstd", _THREADS, "pack", "mosaic", "litdata", "webdataset", "datasets"),
        *_peers("zstd", {"workers": 2, "prefetch": 6}, "delta"),
        _ours(OURS, RAW_TABLE, "raw"),
        *_peers("raw", _THREADS, "pack", "datasets"),
        *_peers("raw", {"workers": 0}, "litdata"),
    ]


def _photos() -> list[Entry]:
    return [
        _ours(),
        Entry(TORCH, "source files", "torch_loader.files", "files", "", "all rows", _workers(3)),
        Entry(
            PETASTORM,
            "Parquet, JPEG",
            "petastorm_read.samples",
            "delta",
            "JPEG",
            "files, and rows inside each",
            _pools(3),
        ),
        _ray("Parquet, JPEG", "delta", "JPEG"),
        *_peers("JPEG", {"workers": 3}, "mosaic", "litdata", "webdataset", "datasets", "delta"),
    ]


def _table(queue: int) -> list[Entry]:
    """`queue` is a little more than a row group."""
    gathers = [{"workers": count, "batches": batches} for count in (0, 2) for batches in (16, 1)]
    threads = [{"threads": True}, {"threads": False}]
    by_petastorm = ("petastorm_read.tabular", "files", "")
    return [
        _ours(),
        Entry(TORCH, "mapped .npy", "torch_loader.arrays", "npy", "rows", "all rows", gathers),
        Entry(PETASTORM, "Parquet, queue", *by_petastorm, "files, and a buffer of rows", _pools(4, queue=queue)),
        Entry(PETASTORM, "Parquet", *by_petastorm, "files, and rows inside each", _pools(3)),
        _ray("Parquet", "files", ""),
        *_peers("rows", {"workers": 3}, "mosaic"),
        *_peers("rows", {"workers": 0}, "litdata"),
        *_peers("blocks", {"workers": 0}, "mosaic", "litdata", "webdataset", "datasets", "delta"),
        Entry(
            "bare pyarrow loop",
            "Parquet",
            "tabular_rows.bare_loop",
            "files",
            "",
            "rows, inside a file only",
            threads,
            "yardstick",
        ),
        _ours("files", "the peers' Parquet"),
    ]


def _named(name: str, ratio: float, format: str | None = None) -> Target:
    against = f"{name} ({format})" if format else name
    return Target(against, ratio, lambda result: result["name"] == name and format in (None, result["format"]))


def _is_compact_peer(result: Result) -> bool:
    return result["role"] == "peer" and result["size"] <= COMPACT * result["source_size"]


_ALL = Target("the best peer", 1, lambda result: result["role"] == "peer")
_ALL_ON_RAW = _ALL._replace(against="the best peer, ours being raw too", ours=RAW_TABLE)
_COMPACT = Target(f"the best peer within {COMPACT}x the source's size", 1, _is_compact_peer)
WORKLOADS = {
    "crops": Workload(
        "Stereo crops: 256 x 512 of four fields, in batches of 8",
        "stereo",
        _stereo(),
        [
            _named(TORCH, 10, "source files"),
            _COMPACT._replace(ratio=3),
            _named(LIMIT, 0.8),
            _named(PETASTORM, 8, "its PNG codec"),
        ],
    ),
    "frames": Workload(
        "Whole frames: four fields, in batches of 8",
        "stereo",
        _stereo(),
        [_COMPACT, _ALL_ON_RAW, _named(TORCH, 3, "source files")],
    ),
    "photos": Workload(
        "JPEG, resized: about 375 x 500 to 224 x 224, in batches of 64", "photos", _photos(), [_ALL, _named(TORCH, 1.3)]
    ),
    "photo-crops": Workload(
        "JPEG, cropped: 224 x 224 of the same, in batches of 64", "photos", _photos(), [_ALL, _named(TORCH, 1.3)]
    ),
    "tabular": Workload(
        "Tabular rows: 40 numeric columns, in batches of 1,024",
        "numbers",
        _table(150_000),
        [_ALL, _named(PETASTORM, 5, "Parquet, queue"), _named("bare pyarrow loop", 0.75)],
    ),
    "embeddings": Workload("Embeddings: 768 floats, in batches of 1,024", "embeddings", _table(9_600), [_ALL]),
}
