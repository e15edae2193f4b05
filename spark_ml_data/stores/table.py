"""Writing one of our Parquet tables: stage the files, move them in, publish a manifest."""

import contextlib
import logging
import os
import re
import secrets
import socket
import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from types import TracebackType
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.fs as pafs

from spark_ml_data.schema.fields import Field
from spark_ml_data.stores.base import Store, fingerprint_of
from spark_ml_data.stores.census import Census, for_sources
from spark_ml_data.stores.classes import adopted, named
from spark_ml_data.stores.footers import DataFile
from spark_ml_data.stores.index import Index, build_index
from spark_ml_data.stores.listing import DELTA_FOLDER, OWN_FOLDER, entries, kind_of, name_some, visible_files
from spark_ml_data.stores.locations import Location, locate
from spark_ml_data.stores.manifest import Manifest, manifest_name, manifest_numbers
from spark_ml_data.stores.opening import open_manifest
from spark_ml_data.stores.parquet import ParquetStore
from spark_ml_data.stores.publish import publish, remove_file, remove_folder, write_file
from spark_ml_data.stores.retries import in_parallel
from spark_ml_data.stores.snapshot import Marker, Snapshot, part_name, take_snapshot, write_of
from spark_ml_data.stores.survey import kinds_in, surveyed
from spark_ml_data.stores.views import by_source

MODES = ("error", "overwrite", "append")
HEARTBEAT_SECONDS = 30.0
DEAD_SECONDS = 600.0

_SPARK_PART = re.compile(r"([^/]+=[^/]*/)*part[-.][^/]+")
_log = logging.getLogger(__name__)


class TableWrite:
    """A context in which Spark writes to `staging_url`. The table changes at `commit`, all at once, or not at all."""

    def __init__(
        self,
        url: str | os.PathLike[str] | Location,
        *,
        mode: str = "error",
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if mode not in MODES:
            raise ValueError(f"mode is {mode!r}. Use 'error', 'overwrite' or 'append'.")
        self.location = locate(url, storage_options)
        self.existing: Store | None = None
        """When appending, the table as it was on entering."""
        self._mode = mode
        self._marker = Marker(secrets.token_hex(8), fingerprint_of(socket.gethostname())[:8], os.getpid())
        self._own = self.location / OWN_FOLDER
        self.staging = self._own / f"staging-{self._marker.write}"
        self.staging_url = self.staging.spark_url
        self._ended = threading.Event()
        self._heartbeat = threading.Thread(target=self._beat, name="spark-ml-data-heartbeat", daemon=True)

    def __enter__(self) -> Self:
        kind = kind_of(self.location)
        if kind == pafs.FileType.File:
            raise FileExistsError(f"{self.location} is a file, and a table is a folder. Choose another output.")
        self._is_new = kind == pafs.FileType.NotFound
        self._base = self._look().manifest
        if self._mode == "append" and self._base:
            self.existing = open_manifest(self.location, self._base)
        self._touch()
        self._heartbeat.start()
        return self

    def commit(
        self,
        fields: Mapping[str, Field | None],
        *,
        source_column: str | None = None,
        unique: str | None = None,
        census: Census | None = None,
    ) -> None:
        """Makes the staged files the table, or part of it. `fields` and `census` are of the staged rows alone.

        `unique` names a column of keys, to refuse rows that another writer has appended since this one began.
        """
        staged = self._index_staged(fields, source_column, census or {})
        if self.existing and not staged.blocks.size:
            self._retire_dead_writes()
            return
        files = [DataFile(part_name(self._marker.write, n), file.size) for n, file in enumerate(staged.files)]
        added = replace(staged, files=tuple(files))
        # A conflict shows here, before any file lies where Spark would read it.
        self._next_manifest(self._look(), added)

        def move(number: int) -> None:
            source, target = self.staging / staged.files[number].path, self.location / files[number].path
            self.location.filesystem.move(source.path, target.path)

        list(in_parallel(self.location, move, range(len(files))))
        while True:
            snapshot = self._look()
            if snapshot.manifest and files[0] in snapshot.manifest.index.files:
                return  # An object store's rename is a copy and a delete, and only the delete failed.
            manifest = self._next_manifest(snapshot, added)
            if unique and self._mode == "append" and snapshot.manifest:
                self._refuse_duplicates(snapshot.manifest.index, added, unique)
            if publish(self.location, manifest, self._marker.write):
                return

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self._ended.set()
        self._heartbeat.join()
        try:
            self._clean_up()
        except (OSError, ValueError) as failure:
            _log.warning("could not tidy %s, which the next write will do: %s", self.location, failure)

    def _retire_dead_writes(self) -> None:
        snapshot = self._look()
        if (last := snapshot.manifest) and (dead := self._dead_writes(snapshot)):
            manifest = replace(last, number=last.number + 1, retired=(*last.retired, *dead))
            publish(self.location, manifest, self._marker.write)

    def _look(self) -> Snapshot:
        """The table as it is now, if this mode may write to it."""
        where = self.location
        if kind_of(where / DELTA_FOLDER) != pafs.FileType.NotFound:
            raise FileExistsError(f"{where} is a Delta table. Use format='delta', or choose another output.")
        snapshot = take_snapshot(where)
        # Spark's own output is a table too, but a folder that merely has some Parquet files in it is not.
        foreign = [file.path for file in snapshot.unlisted if not _SPARK_PART.fullmatch(file.path)]
        if snapshot.manifest is None:
            foreign += [file.path for file in snapshot.others]
        if foreign:
            raise FileExistsError(
                f"{where} holds files that are not a table: {name_some(foreign)}. Move them away, or choose a new or "
                "empty folder."
            )
        if self._mode == "append" and snapshot.unlisted and not snapshot.manifest:
            raise FileExistsError(
                f"{where} is Parquet that spark-ml-data did not write, so it cannot append to it. Write the new "
                "rows elsewhere, and join the two with spark_ml_data.union."
            )
        if self._mode == "error" and (snapshot.manifest or snapshot.unlisted):
            raise FileExistsError(
                f"{where} already holds a table. Use mode='overwrite' or 'append', or another output."
            )
        if self._mode == "append":
            snapshot.check(where)
        return snapshot

    def _index_staged(self, fields: Mapping[str, Field | None], source_column: str | None, census: Census) -> Index:
        files = visible_files(self.staging)
        if not files:
            raise FileNotFoundError(
                f"Spark wrote no file to {self.staging}. On a cluster, the output must be a place that the driver and "
                "all executors share."
            )
        if nested := [file.path for file in files if "/" in file.path]:
            raise ValueError(f"{self.staging} has files in folders ({name_some(nested)}). Write without partitionBy.")
        base = self._base.index if self._base and self.existing else None
        index = build_index(self.staging, files, source_column=source_column or (base.source_column if base else None))
        if base and not base.source_column and not source_column:
            index = index.as_one_source(base.sources[0])
        elif index.source_column is None:
            index = index.as_one_source(self.location.name.removesuffix(".parquet"))
        store = ParquetStore(self.staging, index, "")
        census = for_sources(census, by_source(store).sources)
        inherited = kinds_in(base.schema, index.schema) if base else {}
        schema = surveyed(store, index.samples, {**inherited, **fields})
        schema = named(schema, store, vouched=[name for name, field in fields.items() if field and field.names])
        return replace(index, schema=adopted(schema, self.existing) if self.existing else schema, census=census)

    def _next_manifest(self, snapshot: Snapshot, added: Index) -> Manifest:
        last = snapshot.manifest
        if last and self._marker.write in last.retired:
            raise OSError(
                f"another writer of {self.location} took this write for dead, and removed its files. Run it again."
            )
        retired = [*(last.retired if last else ()), *self._dead_writes(snapshot)]
        replaced = [file.identity for file in snapshot.leftovers if last and file.identity in last.replaced]
        if last and self._mode == "append":
            if last.index.source_column != added.source_column:
                raise ValueError(
                    f"{self.location} has source_column={last.index.source_column!r}, but the new rows have "
                    f"{added.source_column!r}. Append with the table's."
                )
            added = last.index.extended(added, between=(str(self.location), "the new rows"))
        else:
            retired += [write for file in (last.index.files if last else ()) if (write := write_of(file.path))]
            replaced += [file.identity for file in snapshot.unlisted]
        number = last.number + 1 if last else 1
        return Manifest(number=number, index=added, retired=tuple(dict.fromkeys(retired)), replaced=tuple(replaced))

    def _dead_writes(self, snapshot: Snapshot) -> list[str]:
        """A wrong guess is safe: a write that finds itself retired fails, and does not commit files that are gone."""
        now = next((marker.touched for marker in snapshot.markers if marker.write == self._marker.write), time.time())
        return [
            marker.write
            for marker in snapshot.markers
            if now - marker.touched > DEAD_SECONDS or (marker.host == self._marker.host and not _is_alive(marker.pid))
        ]

    def _refuse_duplicates(self, current: Index, added: Index, column: str) -> None:
        known = {file.path for file in self._base.index.files} if self._base else set()
        recent = np.flatnonzero(np.array([file.path not in known for file in current.files])[current.blocks[0]])
        if not len(recent) or not added.blocks.size or column not in current.schema.names:
            return
        ours = ParquetStore(self.location, added, "").scan(np.arange(added.blocks.shape[1]), [column])
        theirs = pa.concat_tables(ParquetStore(self.location, current, "").scan(recent, [column]))[0]
        both = theirs.filter(pc.is_in(theirs, pa.concat_tables(ours)[0].combine_chunks()))
        if len(both):
            raise FileExistsError(
                f"another writer has just added {len(both):,} of the same rows to {self.location}, such as "
                f"{column} {both[0].as_py()!r}. Nothing was added twice. Append again to add any that are left."
            )

    def _clean_up(self) -> None:
        """Removes what the newest manifest shows to be garbage, so it is right even if a commit's outcome was lost."""
        remove_folder(self.staging)
        snapshot = take_snapshot(self.location)
        last = snapshot.manifest
        over = {self._marker.write, *(last.retired if last else ())}
        replaced = set(last.replaced if last else ())
        garbage = [file.path for file in snapshot.leftovers if write_of(file.path) in over or file.identity in replaced]
        list(in_parallel(self.location, lambda path: remove_file(self.location / path), garbage))
        for marker in snapshot.markers:
            if marker.write in over:
                remove_folder(self._own / f"staging-{marker.write}")
                remove_file(self._own / marker.name)
        for number in manifest_numbers(entries(self._own)):
            if last and number < last.number:
                remove_file(self._own / manifest_name(number))
        if last is None and self.location.is_local:
            with contextlib.suppress(OSError):  # Not empty: another writer is at work.
                os.rmdir(self._own.path)
                if self._is_new:
                    os.rmdir(self.location.path)

    def _touch(self) -> None:
        self._own.filesystem.create_dir(self._own.path)
        write_file(self._own / self._marker.name, b"")

    def _beat(self) -> None:
        while not self._ended.wait(HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError):
                self._touch()


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True
