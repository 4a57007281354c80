"""The data converter of a private server, which anyone on the machine can connect to."""

import contextlib
from collections.abc import Sequence
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.converter import (
    DataConverter,
    DefaultFailureConverterWithEncodedAttributes,
    PayloadCodec,
    PayloadConverter,
)

from nexus_temporal.blobs import BlobStore
from nexus_temporal.cipher import Cipher, WrongKeyError
from nexus_temporal.host.codec import fetch, is_large, is_reference, offload, seal, unseal
from nexus_temporal.jsondata import loads
from nexus_temporal.workflow.messages import pack

_FOREIGN = Payload(metadata={"encoding": b"binary/plain"}, data=b"(not encrypted with this batch's key)")
_REFERENCE = {"encoding": b"nexus/sealed-digest"}


class _Offloading(PayloadCodec):
    """For payloads that are sealed already. A reference is sealed too, so a forged one stays foreign."""

    def __init__(self, store: BlobStore, cipher: Cipher) -> None:
        self._store, self._cipher = store, cipher

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [await self._put(payload) if is_large(payload) else payload for payload in payloads]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [await self._get(each) if each.metadata == _REFERENCE else each for each in payloads]

    async def _put(self, payload: Payload) -> Payload:
        sealed = seal(self._cipher, await offload(self._store, payload))
        return Payload(metadata=_REFERENCE, data=sealed.data)

    async def _get(self, reference: Payload) -> Payload:
        with contextlib.suppress(WrongKeyError):
            if is_reference(opened := unseal(self._cipher, reference)):
                return await fetch(self._store, opened)
        return _FOREIGN


def private_converter(store: BlobStore, key: bytes, *, may_have_blobs: bool) -> DataConverter:
    """Encrypts every payload. One that `key` did not make is read as something that nothing accepts.

    A codec of any kind makes the SDK walk each activation three more times. So the payload converter
    encrypts, and the codec, which can wait for the disk, is added only once a payload is large.
    """
    cipher = Cipher(key)
    codec = _Offloading(store, cipher)

    def add_codec() -> None:
        object.__setattr__(converter, "payload_codec", codec)

    def payload_of(value: Any) -> Payload:
        payload = (value if isinstance(value, RawValue) else pack(value)).payload
        if is_large(sealed := seal(cipher, payload, by_content=is_large(payload))):
            add_codec()
        return sealed

    def value_of(sealed: Payload, hint: type) -> Any:
        try:
            payload = unseal(cipher, sealed)
        except WrongKeyError:  # the server, too, adds details of its own to some failures
            return RawValue(_FOREIGN) if hint is RawValue else _FOREIGN.data
        return RawValue(payload) if hint is RawValue else loads(payload.data)

    class SealedJson(PayloadConverter):
        def to_payloads(self, values: Sequence[Any]) -> list[Payload]:
            return list(map(payload_of, values))

        def from_payloads(
            self, payloads: Sequence[Payload], type_hints: list[type] | None = None
        ) -> list[Any]:
            return list(map(value_of, payloads, type_hints or [object] * len(payloads)))

    converter = DataConverter(
        SealedJson, failure_converter_class=DefaultFailureConverterWithEncodedAttributes
    )
    if may_have_blobs:
        add_codec()
    return converter
