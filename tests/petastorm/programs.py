"""Programs as petastorm's users write them. They run as they are, and with `spark_ml_data.` put into each import.

Real petastorm runs it as `programs.py FOLDER SAMPLES`. FOLDER holds what this package wrote, and gets the results.
"""

import datetime
import inspect
import pickle
import sys
import warnings
from decimal import Decimal
from pathlib import Path

import numpy as np
import tensorflow as tf
import torch
from petastorm import NoDataAvailableError, TransformSpec, make_batch_reader, make_reader
from petastorm.codecs import CompressedImageCodec, CompressedNdarrayCodec, NdarrayCodec, ScalarCodec
from petastorm.etl.dataset_metadata import get_schema_from_dataset_url, materialize_dataset
from petastorm.ngram import NGram
from petastorm.predicates import in_intersection, in_lambda, in_negate, in_pseudorandom_split, in_reduce, in_set
from petastorm.pytorch import BatchedDataLoader, DataLoader, InMemBatchedDataLoader
from petastorm.spark import SparkDatasetConverter, make_spark_converter
from petastorm.tf_utils import make_petastorm_dataset
from petastorm.transform import edit_field
from petastorm.unischema import Unischema, UnischemaField, dict_to_spark_row
from petastorm.weighted_sampling_reader import WeightedSamplingReader
from pyspark.ml.linalg import Vectors
from pyspark.sql import SparkSession
from pyspark.sql import types as T

ROWS = 40
IN_ORDER = {"shuffle_row_groups": False, "reader_pool_type": "dummy"}
SCHEMA = Unischema(
    "Everything",
    [
        UnischemaField("id", np.int64, (), ScalarCodec(T.LongType()), False),
        UnischemaField("time", np.int32, (), ScalarCodec(T.IntegerType()), False),
        UnischemaField("small", np.uint8, ()),
        UnischemaField("wide", np.uint16, ()),
        UnischemaField("odd", np.bool_, ()),
        UnischemaField("large", np.float32, (), ScalarCodec(T.FloatType()), False),
        UnischemaField("name", np.str_, (), ScalarCodec(T.StringType()), False),
        UnischemaField("price", Decimal, (), ScalarCodec(T.DecimalType(8, 3)), False),
        UnischemaField("maybe", np.int32, (), ScalarCodec(T.IntegerType()), True),
        UnischemaField("rgb", np.uint8, (6, 8, 3), CompressedImageCodec("png"), False),
        UnischemaField("rgb16", np.uint16, (4, 5, 3), CompressedImageCodec("png"), False),
        UnischemaField("grey", np.uint8, (None, None), CompressedImageCodec("png"), True),
        UnischemaField("photo", np.uint8, (16, 16, 3), CompressedImageCodec("jpeg", 95), False),
        UnischemaField("bitmap", np.uint8, (3, 5, 3), CompressedImageCodec("bmp"), False),
        UnischemaField("matrix", np.float32, (2, 3), NdarrayCodec(), False),
        UnischemaField("boxes", np.float64, (None, 4), NdarrayCodec(), False),
        UnischemaField("packed", np.uint32, (5,), CompressedNdarrayCodec(), False),
        UnischemaField("tags", np.str_, (None,), NdarrayCodec(), False),
        UnischemaField("part", np.str_, (), ScalarCodec(T.StringType()), False),
    ],
)
TENSORS = ["id", "small", "wide", "odd", "large", "rgb", "rgb16", "matrix", "packed"]
NUMBERS = ["id", "x", "flag", "few", "features"]


def row_of(id):
    rng = np.random.default_rng(id)
    row = {
        "id": id,
        "time": id + 5 * (id // 7),
        "small": np.uint8(200 + id),
        "wide": np.uint16(60_000 + id),
        "odd": np.bool_(id % 2),
        "large": np.float32(id * 1e7),
        "name": f"näme {id}",
        "price": Decimal(id * 25) / 10,
        "rgb": rng.integers(0, 256, (6, 8, 3), np.uint8),
        "rgb16": rng.integers(0, 65536, (4, 5, 3), np.uint16),
        "photo": np.full((16, 16, 3), (250, 5 * id, 10), np.uint8),
        "bitmap": rng.integers(0, 256, (3, 5, 3), np.uint8),
        "matrix": np.asfortranarray(rng.integers(0, 99, (2, 3)), np.float32),
        "boxes": np.arange(4.0 * (id % 3)).reshape(-1, 4),
        "packed": np.arange(5, dtype=np.uint32) + np.uint32(4_000_000_000 + id),
        "tags": np.array([f"t{id % 4}", "any"][: 1 + id % 2]),
        "part": f"p{id // 10}",
    }
    return row | ({"maybe": id, "grey": rng.integers(0, 256, (1 + id % 4, 3), np.uint8)} if id % 3 else {})


def write(spark, url):
    with materialize_dataset(spark, url, SCHEMA, row_group_size_mb=1):
        rows = spark.sparkContext.parallelize(range(ROWS), 1).map(row_of).map(lambda x: dict_to_spark_row(SCHEMA, x))
        table = spark.createDataFrame(rows, SCHEMA.as_spark_schema())
        table.sortWithinPartitions("part", "id").write.mode("overwrite").partitionBy("part").parquet(url)


def frame(spark):
    rows = [
        (id, id / 3, id % 2 == 0, [id / 7, 1.0], vector, f"n{id}", datetime.datetime(2020, 1, 2, 3, id), Decimal(id))
        for id in range(ROWS)
        for vector in [Vectors.dense(id, 0.1, 2) if id % 2 else Vectors.sparse(3, {1: id / 9})]
    ]
    return spark.createDataFrame(rows, [*NUMBERS, "name", "when", "price"]).coalesce(1)


def plain(value):
    """A value with its types and shapes, in a form that both environments can unpickle and compare."""
    if hasattr(value, "_asdict"):
        return {"namedtuple": plain(value._asdict())}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, torch.Tensor | tf.Tensor):
        return [str(value.dtype), plain(np.asarray(value))]
    if isinstance(value, np.ndarray | np.generic):
        return [isinstance(value, np.ndarray), value.dtype.str, value.shape, repr(value.tolist())]
    return repr(value)


def rows(url, *args, **options):
    with make_reader(url, *args, **IN_ORDER | options) as reader:
        return list(reader)


def ids(url, fields=("id",), **options):
    return [row.id for row in rows(url, list(fields), **options)]


def whole(url):
    """A batch reader's columns, however they were cut into row groups."""
    with make_batch_reader(url, **IN_ORDER) as reader:
        groups = [group._asdict() for group in reader]
    return {name: np.concatenate([group[name] for group in groups]) for name in groups[0]}


def refusal(call):
    try:
        call()
    except (ValueError, RuntimeError, OSError, NoDataAvailableError) as error:
        return next(base.__name__ for base in type(error).__mro__ if base.__name__ != "FileNotFoundError")
    return "accepted"


def loaded(loader, url, *args, fields=TENSORS, **options):
    with make_reader(url, fields, **IN_ORDER) as reader:
        return list(loader(reader, *args, **options))


def chosen(url, field, predicate):
    return ids(url, ["id", field, "name"], predicate=predicate)


def transformed(url):
    def change(row):
        return {"id": row["id"], "rgb": row["rgb"][::2] / np.float32(255), "double": int(row["id"]) * 2}

    edits = [edit_field("rgb", np.float32, (3, 8, 3)), ("double", np.int64, (), False)]
    spec = TransformSpec(change, edits, removed_fields=["name"])
    with make_reader(url, [SCHEMA.rgb, SCHEMA.id, SCHEMA.name], transform_spec=spec, **IN_ORDER) as reader:
        return list(reader.schema.fields), list(DataLoader(reader, 16))


def with_torch_values(url):
    def change(row):
        return {"rgb": torch.from_numpy(row["rgb"]).permute(2, 0, 1) > 99, "id": [int(row["id"]), 0.5]}

    with make_reader(url, ["id", "rgb"], transform_spec=TransformSpec(change), **IN_ORDER) as reader:
        return list(DataLoader(reader, 16))


def twice(url):
    with make_reader(url, ["id"], **IN_ORDER) as reader:
        first, early = next(reader), refusal(reader.reset)
        rest, ended = list(reader), reader.last_row_consumed
        reader.reset()
        again = list(reader)
    return first, early, rest, ended, again, refusal(lambda: next(reader))


def windows(url, overlap):
    ngram = NGram({-1: [SCHEMA.id, "ma.*x"], 0: [SCHEMA.time], 1: ["id"]}, 3, SCHEMA.time, overlap)
    return rows(url, ngram)


def weighted(url):
    np.random.seed(3)
    readers = [make_reader(url, ["id"], cur_shard=shard, shard_count=2, **IN_ORDER) for shard in range(2)]
    with WeightedSamplingReader(readers, [3, 1]) as mixed:
        return list(mixed)


def in_tensorflow(make, url, fields):
    with make(url, fields, **IN_ORDER) as reader:
        dataset = make_petastorm_dataset(reader)
        return tf.nest.map_structure(lambda spec: spec.dtype.name, dataset.element_spec), list(dataset)


def described(url):
    schema = get_schema_from_dataset_url(url)
    codecs = [repr(field.codec and field.codec.spark_dtype()) for field in schema.fields.values()]
    return list(schema.fields.values()) == list(SCHEMA.fields.values()), schema.rgb.shape, codecs


def signatures(_):
    calls = [make_reader, make_batch_reader, make_spark_converter, TransformSpec, NGram, materialize_dataset]
    calls += [SparkDatasetConverter.make_torch_dataloader, SparkDatasetConverter.make_tf_dataset, UnischemaField]
    calls += [DataLoader, BatchedDataLoader, InMemBatchedDataLoader, WeightedSamplingReader, CompressedImageCodec]
    calls += [in_set, in_intersection, in_lambda, in_negate, in_reduce, in_pseudorandom_split, dict_to_spark_row]
    parameters = (inspect.signature(call).parameters.values() for call in calls)
    return [[(p.name, p.kind.name, getattr(p.default, "__name__", p.default)) for p in each] for each in parameters]


ON_A_DATASET = {
    "every field": lambda url: rows(url),
    "schema": described,
    "fields by pattern": lambda url: rows(url, ["rgb.*", SCHEMA.price]),
    "threads, two epochs": lambda url: sorted(ids(url, num_epochs=2, reader_pool_type="thread", shuffle_rows=True)),
    "shards": lambda url: [ids(url, cur_shard=shard, shard_count=2) for shard in range(2)],
    "drop partitions": lambda url: ids(url, shuffle_row_drop_partitions=3),
    "filters": lambda url: ids(url, filters=[("part", "in", {"p1", "p3"})]),
    "in_set": lambda url: chosen(url, "id", in_set({3, 17, 99}, "id")),
    "in_set on a partition": lambda url: chosen(url, "part", in_set({"p2"}, "part")),
    "in_intersection": lambda url: chosen(url, "tags", in_intersection(["t1", "t2"], "tags")),
    "in_lambda": lambda url: chosen(url, "rgb", in_lambda(["rgb", "id"], lambda a, b, c: a[0, 0, 0] > b + c, 90)),
    "in_reduce": lambda url: chosen(
        url, "odd", in_reduce([in_negate(in_set({True}, "odd")), in_set(range(9), "id")], all)
    ),
    "in_pseudorandom_split": lambda url: [
        chosen(url, field, in_pseudorandom_split([0.5, 0.2, 0.3], part, field))
        for field in ("id", "name", "large", "price", "part", "maybe")
        for part in range(3)
    ],
    "transform": transformed,
    "transform to tensors and lists": with_torch_values,
    "reset": twice,
    "NGram": lambda url: [windows(url, True), windows(url, False)],
    "WeightedSamplingReader": weighted,
    "DataLoader": lambda url: loaded(DataLoader, url, 16, fields=[*TENSORS, "price"]),
    "DataLoader, text": lambda url: [list(map(str, b["name"])) for b in loaded(DataLoader, url, 7, fields=["name"])],
    "collate_fn": lambda url: loaded(DataLoader, url, 16, collate_fn=lambda batch: batch),
    "BatchedDataLoader": lambda url: loaded(BatchedDataLoader, url, 16),
    "InMemBatchedDataLoader": lambda url: loaded(
        InMemBatchedDataLoader, url, 16, num_epochs=2, seed=5, rows_capacity=25, shuffle=True
    ),
    "TensorFlow": lambda url: in_tensorflow(make_reader, url, [*TENSORS, "name", "price", "boxes", "tags"]),
    "TensorFlow, NGram": lambda url: in_tensorflow(make_reader, url, NGram({0: ["id"], 1: ["time"]}, 1, "time")),
    "refusals": lambda url: [
        refusal(lambda options=options: make_reader(url, **options))
        for options in [
            {"cur_shard": 1},
            {"cur_shard": 0, "shard_count": 99},
            {"num_epochs": 0},
            {"schema_fields": ["nothing"]},
            {"reader_pool_type": "fibre"},
            {"cache_type": "cloud"},
        ]
    ],
    "signatures": signatures,
}


def from_torch(converter, **options):
    with converter.make_torch_dataloader(**{"num_epochs": 1, "schema_fields": NUMBERS} | IN_ORDER | options) as loader:
        return list(loader)


def from_tensorflow(converter):
    with converter.make_tf_dataset(batch_size=16, num_epochs=2, schema_fields=["(?!price).*"], **IN_ORDER) as dataset:
        return list(dataset)


def endless(converter):
    with converter.make_torch_dataloader(schema_fields=["id"], **IN_ORDER) as loader:
        return [batch for _, batch in zip(range(5), loader, strict=False)]


def with_pandas(converter):
    def change(table):
        table["image"] = table["id"].map(lambda id: np.full((3, 2, 2), id, np.float32))
        table["x"] = table["x"].astype(np.float64)
        return table[table["id"] % 5 > 0][["image", "x"]]

    edits = [("image", np.float32, (3, 2, 2), False), ("x", np.float64, (), False)]
    return from_torch(converter, transform_spec=TransformSpec(change, edits, selected_fields=["image", "x"]))


ON_A_CONVERTER = {
    "size": lambda converter: (len(converter), converter.dataset_size, len(converter.file_urls)),
    "columns": lambda converter: whole(converter.file_urls),
    "torch": from_torch,
    "torch, endless": endless,
    "torch, pandas transform": with_pandas,
    "torch, data_loader_fn": lambda converter: from_torch(converter, batch_size=7, data_loader_fn=BatchedDataLoader),
    "torch, pickled": lambda converter: from_torch(pickle.loads(pickle.dumps(converter)), num_epochs=2),
    "TensorFlow": from_tensorflow,
}


def attempt(program, argument):
    try:
        with warnings.catch_warnings(action="ignore"):
            return plain(program(argument))
    except Exception as error:
        return f"FAILED: {type(error).__name__}: {error}"


def run(spark, folder, samples):
    """Every program's result, on what real petastorm wrote to `folder` and on what this package did."""
    results = {}
    for writer in ("petastorm", "ours"):
        url = f"file://{folder}/{writer}"
        results |= {(writer, name): attempt(program, url) for name, program in ON_A_DATASET.items()}
    for dataset in sorted(Path(samples, "petastorm").iterdir()):
        results["sample", dataset.name] = attempt(rows, f"file://{dataset}")
    for table in ("cache", "png"):
        results["table", table] = attempt(whole, (Path(folder) / f"{table}.url").read_text())

    spark.conf.set(SparkDatasetConverter.PARENT_CACHE_DIR_URL_CONF, f"file://{folder}/caches")
    converter = make_spark_converter(frame(spark))
    results |= {("converter", name): attempt(program, converter) for name, program in ON_A_CONVERTER.items()}
    results["converter", "float64"] = attempt(from_torch, make_spark_converter(frame(spark), dtype="float64"))
    converter.delete()
    results["converter", "deleted"] = not Path(converter.cache_dir_url.removeprefix("file://")).exists()
    spark.conf.unset(SparkDatasetConverter.PARENT_CACHE_DIR_URL_CONF)
    return results


if __name__ == "__main__":
    import pyspark.serializers

    # Real petastorm needs two names that have since gone: for the sample datasets, and for WeightedSamplingReader.
    pyspark.serializers._restore = lambda name, fields, values: UnischemaField(*values)
    np.float = float
    settings = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1", "spark.sql.shuffle.partitions": "1"}
    with SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as session:
        write(session, f"file://{sys.argv[1]}/petastorm")
        Path(sys.argv[1], "results.pickle").write_bytes(pickle.dumps(run(session, *sys.argv[1:])))
