"""The data converter of a private server, which anyone on the machine can connect to."""

from collections.abc import Sequence
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.converter import DataConverter, DefaultFailureConverterWithEncodedAttributes, PayloadConverter

from nexus_temporal.blobs import BlobStore
from nexus_temporal.cipher import Cipher, WrongKeyError
from nexus_temporal.host.codec import Offloading, seal, unseal
from nexus_temporal.jsondata import loads
from nexus_temporal.workflow.messages import pack
from nexus_temporal.workflow.outbox import OFFLOAD_BYTES

_FOREIGN = Payload(metadata={"encoding": b"binary/plain"}, data=b"(not encrypted with this batch's key)")


def private_converter(store: BlobStore, key: bytes, *, may_have_blobs: bool) -> DataConverter:
    """Encrypts every payload. One that `key` did not make is read as something that nothing accepts.

    A codec of any kind makes the SDK walk each activation three more times. So the payload converter
    encrypts, and the codec, which can wait for the disk, is added only once a payload is large.
    """
    cipher = Cipher(key)

    def add_codec() -> None:
        object.__setattr__(converter, "payload_codec", Offloading(store))

    def value_of(sealed: Payload, hint: type) -> Any:
        try:
            payload = unseal(cipher, sealed)
        except WrongKeyError:  # the server, too, adds details of its own to some failures
            return RawValue(_FOREIGN) if hint is RawValue else _FOREIGN.data
        return RawValue(payload) if hint is RawValue else loads(payload.data)

    class SealedJson(PayloadConverter):
        def to_payloads(self, values: Sequence[Any]) -> list[Payload]:
            sealed = [seal(cipher, (v if isinstance(v, RawValue) else pack(v)).payload) for v in values]
            if any(len(payload.data) > OFFLOAD_BYTES for payload in sealed):
                add_codec()
            return sealed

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
