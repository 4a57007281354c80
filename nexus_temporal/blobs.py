"""The blob store: bytes addressed by their SHA-256, in a folder or on S3. Every call blocks."""

import hashlib
import hmac
import re
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol, TypeVar

from nexus_temporal.cipher import Cipher
from nexus_temporal.disk import sync
from nexus_temporal.errors import FrameworkError, InputError

_BATCH_BYTES = 32 * 2**20
_BATCH_BLOBS = 1024
_THREADS = 32

T = TypeVar("T")


class BlobStoreError(FrameworkError):
    """The store could not be read or written."""

    failure_kind = "lost"
    fatal = True


class MissingBlobError(BlobStoreError):
    """The store has no intact blob with this digest."""

    retryable = False


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def in_parallel(action: Callable[[T], object], items: Collection[T]) -> None:
    """Overlap the waits for a disk or a server."""
    if len(items) == 1:
        action(*items)
        return
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(action, items))


class _Backend(Protocol):
    failures: tuple[type[Exception], ...]

    def has(self, name: str) -> bool: ...

    def read(self, name: str) -> bytes:
        """Raises FileNotFoundError if there is no such blob."""

    def write(self, blobs: Mapping[str, bytes]) -> None:
        """Durably store those that are absent, each whole or not at all."""


class BlobStore:
    """Safe to share between threads and processes. Make one with `open_store`."""

    def __init__(self, location: str, backend: _Backend, key: bytes | None) -> None:
        self.location = location
        self._backend = backend
        self._key = key
        self._cipher = Cipher(key) if key is not None else None

    def put(self, data: bytes) -> str:
        """Store `data` durably, unless it is there, and return its digest."""
        return self.put_many([data])[0]

    def put_many(self, blobs: Iterable[bytes]) -> list[str]:
        """`put` for each, in bounded memory and with shared waits. They are stored in no set order."""
        digests = []
        batch: dict[str, bytes] = {}
        size = 0
        for data in blobs:
            digests.append(digest_of(data))
            batch[self._name(digests[-1])] = self._cipher.seal(data) if self._cipher else data
            size += len(data)
            if size >= _BATCH_BYTES or len(batch) >= _BATCH_BLOBS:
                self._write(batch)
                batch, size = {}, 0
        if batch:
            self._write(batch)
        return digests

    def get(self, digest: str) -> bytes:
        with self._explained():
            try:
                data = self._backend.read(self._name(digest))
            except FileNotFoundError:
                raise MissingBlobError(
                    f"The blob {digest} is not in {self.location}. "
                    "Give every worker and client the same --blob-store and --key-file."
                ) from None
        damaged = MissingBlobError(f"The blob {digest} in {self.location} is damaged.")
        try:
            data = self._cipher.open(data) if self._cipher else data
        except InputError:  # its name came from our key, so the key is not at fault
            raise damaged from None
        if digest_of(data) != digest:
            raise damaged
        return data

    def has(self, digest: str) -> bool:
        with self._explained():
            return self._backend.has(self._name(digest))

    def _write(self, batch: Mapping[str, bytes]) -> None:
        with self._explained():
            self._backend.write(batch)

    def _name(self, digest: str) -> str:
        if not re.fullmatch(r"[0-9a-f]{64}", digest):
            raise MissingBlobError(f"{digest!r} is not a blob's digest, which is 64 hexadecimal digits.")
        # A keyed name reveals nothing of the contents, and another key's copy never passes for ours.
        name = hmac.digest(self._key, f"blob {digest}".encode(), "sha256").hex() if self._key else digest
        return f"{name[:2]}/{name[2:]}"

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except self._backend.failures as error:
            reason = str(error).partition("\n")[0]
            raise BlobStoreError(f"Cannot use the blob store {self.location}: {reason}") from None


class _Folder:
    failures: tuple[type[Exception], ...] = (OSError,)

    def __init__(self, root: Path) -> None:
        self._root = root
        if not root.is_dir():
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            sync(root.parent)

    def has(self, name: str) -> bool:
        return (self._root / name).exists()

    def read(self, name: str) -> bytes:
        return (self._root / name).read_bytes()

    def write(self, blobs: Mapping[str, bytes]) -> None:
        folders = {(self._root / name).parent for name in blobs}
        for folder in folders:
            folder.mkdir(exist_ok=True)
        in_parallel(lambda name: self._add(self._root / name, blobs[name]), blobs)
        # Also for blobs that were present: their writer may have died before this line.
        in_parallel(sync, folders)
        sync(self._root)

    @staticmethod
    def _add(path: Path, data: bytes) -> None:
        if path.exists():
            return
        draft = path.with_name(f".{uuid.uuid4().hex}")
        try:
            draft.write_bytes(data)
            sync(draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


class _Bucket:
    def __init__(self, url: str) -> None:
        from obstore.exceptions import BaseError
        from obstore.store import S3Store

        self.failures: tuple[type[Exception], ...] = (OSError, BaseError)
        try:
            # Plain HTTP is used only where AWS_ENDPOINT_URL itself says http://.
            self._store = S3Store.from_url(url, client_options={"allow_http": True})
        except (BaseError, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"{url}: {reason}. Write the blob store as s3://BUCKET/PREFIX.") from None

    def has(self, name: str) -> bool:
        try:
            self._store.head(name)
        except FileNotFoundError:
            return False
        return True

    def read(self, name: str) -> bytes:
        return bytes(self._store.get(name).bytes())

    def write(self, blobs: Mapping[str, bytes]) -> None:
        in_parallel(lambda name: self.has(name) or self._store.put(name, blobs[name]), blobs)


def open_store(location: str, key: bytes | None = None) -> BlobStore:
    """Open a folder, or `s3://bucket/prefix` with the AWS_* variables. With a key, blobs are encrypted."""
    if re.match(r"s3://[^/]", location):
        return BlobStore(location, _Bucket(location), key)
    if "://" in location or not location:
        raise InputError(f"{location!r} is not a blob store. Give a folder, or s3://BUCKET/PREFIX.")
    root = Path(location).expanduser().absolute()
    try:
        return BlobStore(str(root), _Folder(root), key)
    except OSError as error:
        raise InputError(f"{location}: cannot keep blobs in this folder: {error.strerror}.") from None
