"""Encryption of payloads and blobs with one shared key."""

import base64
import contextlib
import hmac
import os
import tempfile
from contextvars import Context
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from nexus_temporal.disk import sync
from nexus_temporal.errors import InputError

KEY_BYTES = 32
NONCE_BYTES = 12
_HOW_TO_MAKE = "Make one with: (umask 077; openssl rand -base64 32 > FILE)"


class WrongKeyError(InputError):
    """Data could not be decrypted."""


class Cipher:
    """AES-256-GCM, with a nonce in front of each message."""

    def __init__(self, key: bytes) -> None:
        self._key, self._aes = key, AESGCM(key)

    def seal(self, data: bytes, *, by_content: bool = False) -> bytes:
        """With `by_content`, equal messages are sealed alike, so that the blob store keeps one of them."""
        if by_content:
            nonce = hmac.digest(self._key, data, "sha256")[:NONCE_BYTES]
        else:
            nonce = Context().run(os.urandom, NONCE_BYTES)  # in a task's context it would repeat
        return nonce + self._aes.encrypt(nonce, data, None)

    def open(self, sealed: bytes) -> bytes:
        try:
            return self._aes.decrypt(sealed[:NONCE_BYTES], sealed[NONCE_BYTES:], None)
        except (InvalidTag, ValueError):
            raise WrongKeyError(
                "Cannot decrypt: the data was encrypted with another key, or is damaged. "
                "Give every worker and client the same --key-file."
            ) from None


def load_key(path: str | Path, create: bool) -> bytes:
    """Read a key file, which holds 32 random bytes in base64."""
    path = Path(path)
    try:
        if create and not path.exists():
            _create_key(path)
        key = base64.b64decode(path.read_text("utf-8-sig").strip(), validate=True)
    except OSError as error:
        raise InputError(f"{path}: cannot use the key file: {error.strerror}. {_HOW_TO_MAKE}") from None
    except ValueError:
        key = b""
    if len(key) != KEY_BYTES:
        raise InputError(f"{path}: a key file holds {KEY_BYTES} random bytes in base64. {_HOW_TO_MAKE}")
    return key


def _create_key(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft:  # mode 0600
        draft.write(base64.b64encode(os.urandom(KEY_BYTES)) + b"\n")
        sync(draft.name)
        # A link never replaces a file, so processes that race all read the winner's key.
        with contextlib.suppress(FileExistsError):
            os.link(draft.name, path)
    sync(path.parent)
