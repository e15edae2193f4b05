"""Giving each manifest number to one writer, with no lock and no conditional write.

It needs only that a listing shows what has been written, which holds on disks, HDFS, S3, GCS and Azure.
"""

import contextlib
import os
import time

from spark_ml_data.stores.listing import OWN_FOLDER, entries
from spark_ml_data.stores.locations import Location
from spark_ml_data.stores.manifest import Manifest, manifest_name, manifest_numbers

STALE_CLAIM_SECONDS = 10.0
_POLL_SECONDS = 0.05


def publish(root: Location, manifest: Manifest, write: str) -> bool:
    """Whether `manifest` became the table's next. If not, look at the table again and make a new one."""
    own = root / OWN_FOLDER
    prefix = f"claim-{manifest.number:08d}-"
    claim = own / (prefix + write)
    stored = manifest.to_bytes()
    try:
        write_file(claim, stored)
        if not _is_alone(own, manifest.number, prefix, claim):
            return False
        own.filesystem.move(claim.path, (own / manifest_name(manifest.number)).path)
    except FileNotFoundError:  # A rival took us for dead and removed the claim.
        return False
    finally:
        remove_file(claim)
    return True


def _is_alone(own: Location, number: int, prefix: str, claim: Location) -> bool:
    """Of two claimants at least one sees the other, and nobody goes on while it sees a rival."""
    first_seen: dict[str, float] = {}
    clear_looks = 0
    # A listing that overlaps a rival's rename may show neither name, but then the next shows the manifest.
    while clear_looks < 2:
        found = entries(own)
        if any(published >= number for published in manifest_numbers(found)):
            return False
        rivals = [entry.base_name for entry in found if entry.base_name.startswith(prefix)]
        rivals = [name for name in rivals if name != claim.name]
        clear_looks = 0 if rivals else clear_looks + 1
        if rivals and min(rivals) < claim.name:
            remove_file(claim)
        for rival in rivals:
            if time.monotonic() - first_seen.setdefault(rival, time.monotonic()) > STALE_CLAIM_SECONDS:
                remove_file(own / rival)
        if rivals:
            time.sleep(_POLL_SECONDS)
    return any(entry.base_name == claim.name for entry in found)


def write_file(location: Location, data: bytes) -> None:
    with location.filesystem.open_output_stream(location.path, compression=None) as stream:
        stream.write(data)
    if location.is_local and data:
        # Some mounts cannot sync; elsewhere this keeps a power cut from leaving an empty file under a final name.
        with open(location.path, "rb") as file, contextlib.suppress(OSError):
            os.fsync(file.fileno())


def remove_file(location: Location) -> None:
    with contextlib.suppress(FileNotFoundError):
        location.filesystem.delete_file(location.path)


def remove_folder(location: Location) -> None:
    with contextlib.suppress(FileNotFoundError):
        location.filesystem.delete_dir(location.path)
