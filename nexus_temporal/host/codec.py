"""The payload codec: large payloads go to the blob store, and with a key every payload is encrypted."""

import asyncio
from collections.abc import Sequence
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.converter import PayloadCodec, PayloadConverter

from nexus_temporal.blobs import BlobStore
from nexus_temporal.cipher import Cipher, WrongKeyError
from nexus_temporal.errors import InputError
from nexus_temporal.jsondata import loads
from nexus_temporal.workflow.messages import pack
from nexus_temporal.workflow.outbox import OFFLOAD_BYTES

_ENCRYPTED = b"nexus/aes-gcm"
_BLOB = "nexus-blob"
_FOREIGN = Payload(metadata={"encoding": b"binary/plain"}, data=b"(not encrypted with this batch's key)")


class PlainJson(PayloadConverter):
    """For a server with no payloads but ours. The SDK builds its own converter anew for each step."""

    def to_payloads(self, values: Sequence[Any]) -> list[Payload]:
        return [(value if isinstance(value, RawValue) else pack(value)).payload for value in values]

    def from_payloads(self, payloads: Sequence[Payload], type_hints: list[type] | None = None) -> list[Any]:
        if type_hints and RawValue in type_hints:
            return [RawValue(payload) for payload in payloads]
        # The server adds details of its own to some failures, and they are not sealed.
        return [payload.data if payload == _FOREIGN else loads(payload.data) for payload in payloads]


class Codec(PayloadCodec):
    """With `sealed_only`, a payload that our key did not make decodes to something that nothing accepts.

    `outer` is the codec of a worker that we are a plugin of.
    """

    def __init__(
        self,
        store: BlobStore | None,
        key: bytes | None,
        *,
        sealed_only: bool = False,
        outer: PayloadCodec | None = None,
    ) -> None:
        self._store, self._sealed_only, self._outer = store, sealed_only, outer
        self._cipher = Cipher(key) if key else None

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        encoded = []
        for payload in payloads:
            if self._store and len(payload.data) > OFFLOAD_BYTES:
                digest = await asyncio.to_thread(self._store.put, payload.data)
                payload = Payload(metadata={**payload.metadata, _BLOB: b"1"}, data=f'"{digest}"'.encode())
            if self._cipher:
                sealed = self._cipher.seal(payload.SerializeToString())
                payload = Payload(metadata={"encoding": _ENCRYPTED}, data=sealed)
            encoded.append(payload)
        return await self._outer.encode(encoded) if self._outer else encoded

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        decoded = []
        for payload in await self._outer.decode(payloads) if self._outer else payloads:
            payload = self._opened(payload)
            if _BLOB in payload.metadata:
                if self._store is None:
                    raise InputError("A payload is in a blob store. Give the batch's --blob-store.")
                data = await asyncio.to_thread(self._store.get, payload.data.decode().strip('"'))
                payload = Payload(
                    metadata={k: v for k, v in payload.metadata.items() if k != _BLOB}, data=data
                )
            decoded.append(payload)
        return decoded

    def _opened(self, payload: Payload) -> Payload:
        if payload.metadata.get("encoding") != _ENCRYPTED:
            return _FOREIGN if self._sealed_only else payload
        if self._cipher is None:
            raise InputError("A payload is encrypted. Give the batch's --key-file.")
        try:
            return Payload.FromString(self._cipher.open(payload.data))
        except WrongKeyError:
            if self._sealed_only:
                return _FOREIGN
            raise
