"""The codec on a cluster: large payloads go to the blob store, and a key encrypts every payload."""

import asyncio
from collections.abc import Sequence

from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec

from nexus_temporal.blobs import BlobStore
from nexus_temporal.cipher import Cipher
from nexus_temporal.errors import InputError
from nexus_temporal.workflow.outbox import OFFLOAD_BYTES

_ENCRYPTED = b"nexus/aes-gcm"
_BLOB = "nexus-blob"


def seal(cipher: Cipher, payload: Payload, *, by_content: bool = False) -> Payload:
    sealed = cipher.seal(payload.SerializeToString(), by_content=by_content)
    return Payload(metadata={"encoding": _ENCRYPTED}, data=sealed)


def unseal(cipher: Cipher, payload: Payload) -> Payload:
    return Payload.FromString(cipher.open(payload.data))


def is_large(payload: Payload) -> bool:
    return len(payload.data) > OFFLOAD_BYTES


def is_reference(payload: Payload) -> bool:
    return _BLOB in payload.metadata


async def offload(store: BlobStore, payload: Payload) -> Payload:
    digest = await asyncio.to_thread(store.put, payload.data)
    return Payload(metadata={**payload.metadata, _BLOB: b"1"}, data=f'"{digest}"'.encode())


async def fetch(store: BlobStore, reference: Payload) -> Payload:
    data = await asyncio.to_thread(store.get, reference.data.decode().strip('"'))
    return Payload(metadata={k: v for k, v in reference.metadata.items() if k != _BLOB}, data=data)


class Codec(PayloadCodec):
    """`outer` is the codec of a worker that we are a plugin of."""

    def __init__(self, store: BlobStore | None, key: bytes | None, outer: PayloadCodec | None) -> None:
        self._store, self._outer = store, outer
        self._cipher = Cipher(key) if key else None

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        encoded = []
        for payload in payloads:
            if self._store and is_large(payload):
                payload = await offload(self._store, payload)
            encoded.append(seal(self._cipher, payload) if self._cipher else payload)
        return await self._outer.encode(encoded) if self._outer else encoded

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        decoded = []
        for payload in await self._outer.decode(payloads) if self._outer else payloads:
            payload = self._opened(payload)
            if is_reference(payload):
                if self._store is None:
                    raise InputError("A payload is in a blob store. Give the batch's --blob-store.")
                payload = await fetch(self._store, payload)
            decoded.append(payload)
        return decoded

    def _opened(self, payload: Payload) -> Payload:
        if payload.metadata.get("encoding") != _ENCRYPTED:
            return payload
        if self._cipher is None:
            raise InputError("A payload is encrypted. Give the batch's --key-file.")
        return unseal(self._cipher, payload)
