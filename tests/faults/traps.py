"""Ways to stop a write at a chosen point. They wrap pyarrow and pyspark, so the product has no hook for them."""

import os
import re
import threading
import time
from pathlib import Path

import pyarrow.fs as pafs

from tests.faults.drivers import die


def watch_changes(notice):
    """Calls `notice(text)` before each change to a local file, and once a new file is open and still empty."""

    def watched(name):
        def change(self, *paths, **options):
            notice(" ".join([name, *paths]))
            result = getattr(super(Watched, self), name)(*paths, **options)
            if name == "open_output_stream":
                notice(f"opened {paths[0]}")
            return result

        return change

    names = ("create_dir", "open_output_stream", "move", "delete_file", "delete_dir")
    Watched = type("Watched", (pafs.LocalFileSystem,), {name: watched(name) for name in names})
    pafs.LocalFileSystem = Watched


def die_at_change(pattern):
    watch_changes(lambda text: re.search(pattern, text) and die())


def stage_of(schema):
    """Of a step that executors run in Python. `encoding` gives cells, or a report of the file that it wrote."""
    text = schema if isinstance(schema, str) else schema.simpleString()
    return "encoding" if "_report" in text else "listing" if "source" in text else None


def in_tasks(frame_class, stage, action, *, before=False):
    """Has each task of a stage call `action()` once it has given Spark its first rows. Returns what undoes that."""
    original = frame_class.mapInArrow

    def mapInArrow(frame, function, schema, *more, **options):
        def trapped(batches):
            if before:
                action()
            for number, batch in enumerate(function(batches)):
                yield batch
                if number == 0 and not before:
                    action()

        return original(frame, trapped if stage_of(schema) == stage else function, schema, *more, **options)

    frame_class.mapInArrow = mapInArrow
    return lambda: setattr(frame_class, "mapInArrow", original)


class Gate:
    """Holds the first task that comes to it, until it is opened."""

    def __init__(self, folder):
        Path(folder).mkdir()
        self._reached, self._opened = Path(folder, "reached"), Path(folder, "opened")

    @property
    def hold(self):
        """A function that executors can run without the tests on their path."""
        reached, opened = self._reached, self._opened

        def hold():
            try:
                reached.touch(exist_ok=False)
            except FileExistsError:
                return
            deadline = time.monotonic() + 120
            while not opened.exists() and time.monotonic() < deadline:
                time.sleep(0.02)

        return hold

    @property
    def is_reached(self):
        return self._reached.exists()

    def wait(self):
        until(lambda: self.is_reached)

    def then(self, action):
        threading.Thread(target=lambda: (self.wait(), action()), daemon=True).start()

    def open(self):
        self._opened.touch()


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def connect(address):
    """In a driver: a session of the tests' JVM."""
    from pyspark.sql.connect.session import SparkSession

    os.environ["SPARK_CONNECT_MODE_ENABLED"] = "1"
    return SparkSession(address)
