"""Turning the files of one sample into cells."""

from collections.abc import Mapping, Sequence

from spark_ml_data.schema.fields import Field
from spark_ml_data.sources.config import Source
from spark_ml_data.sources.encodings import Encoded, encode_file
from spark_ml_data.sources.pairing import SKIP_REMEDY
from spark_ml_data.stores.locations import Location

MAX_FILE_BYTES = 1 << 30


def read_sample(source: Source, paths: Sequence[str | None], fields: Mapping[str, Field]) -> dict[str, Encoded]:
    """The cells by field. A ValueError means a bad sample; an OSError, that storage failed and may recover."""
    cells: dict[str, Encoded] = {}
    first = source.files[0].field
    for file, path in zip(source.files, paths, strict=True):
        if path is None:
            continue
        try:
            cell = cells[file.field] = encode_file(_read(source.root, path), fields[file.field], file.encoding)
            if cell.size != cells[first].size:
                raise ValueError(
                    f"it is {_size(cell)} (height x width), but {paths[0]} is {_size(cells[first])}. "
                    "Point the pattern at files of the same resolution."
                )
        except ValueError as error:
            raise ValueError(
                f"source {source.name!r}, field {file.field!r}: {path} under {source.root}: "
                f"{str(error).rstrip('.')}. To leave such samples out, use {SKIP_REMEDY}."
            ) from None
        except OSError as error:
            raise OSError(
                f"source {source.name!r}: cannot read {path} under {source.root}: {error}. "
                "Check that every executor may read it."
            ) from None
    return cells


def _read(root: Location, path: str) -> bytes:
    try:
        with root.filesystem.open_input_file(f"{root.path}/{path}") as file:
            if file.size() > MAX_FILE_BYTES:
                raise ValueError(f"it is larger than {MAX_FILE_BYTES >> 30} GiB, the limit for one file. Split it.")
            return file.read()
    except FileNotFoundError:
        raise ValueError("it is a broken link, or was removed after listing. Restore the file.") from None


def _size(cell: Encoded) -> str:
    return f"{cell.size[0]} x {cell.size[1]}"
