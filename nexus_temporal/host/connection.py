"""Connecting to a Temporal server."""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf.duration_pb2 import Duration
from temporalio.api.namespace.v1 import NamespaceConfig
from temporalio.api.workflowservice.v1 import UpdateNamespaceRequest
from temporalio.client import Client
from temporalio.converter import DataConverter, DefaultFailureConverterWithEncodedAttributes
from temporalio.envconfig import ClientConfig
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import GrpcCompression

from nexus_temporal.blobs import BlobStore, open_store
from nexus_temporal.cipher import load_key
from nexus_temporal.errors import InputError
from nexus_temporal.host.codec import Codec
from nexus_temporal.workflow.messages import TASK_QUEUE

RETENTION = Duration(seconds=3650 * 86400)  # on a server of our own, where a batch may lie for months
_SDK_THREADS = "TOKIO_WORKER_THREADS"  # the SDK has no argument for it


@dataclass(frozen=True)
class Cluster:
    """A server that others run, and what its workers were given."""

    address: str
    task_queue: str = TASK_QUEUE
    blob_store: str | None = None
    key_file: str | None = None
    namespace: str | None = None

    def storage(self) -> tuple[BlobStore | None, bytes | None]:
        return open_storage(self.blob_store, self.key_file)


@dataclass(frozen=True)
class Connection:
    client: Client
    task_queue: str
    store: BlobStore | None
    is_private: bool = False


def open_storage(location: str | None, key_file: str | Path | None) -> tuple[BlobStore | None, bytes | None]:
    key = load_key(key_file, create=False) if key_file else None
    return open_store(location, key) if location else None, key


def with_codec(converter: DataConverter, store: BlobStore | None, key: bytes | None) -> DataConverter:
    codec = Codec(store, key, converter.payload_codec)
    failures = DefaultFailureConverterWithEncodedAttributes if key else converter.failure_converter_class
    return dataclasses.replace(converter, payload_codec=codec, failure_converter_class=failures)


def quiet_runtime() -> Runtime:
    """For a server that we stop and restart ourselves, of which the SDK would log only noise."""
    is_ours = _SDK_THREADS not in os.environ
    os.environ.setdefault(_SDK_THREADS, "1")  # it keeps up with Python's one, and more only wake each other
    try:
        telemetry = TelemetryConfig(logging=LoggingConfig(filter="off"))
        return Runtime(telemetry=telemetry, worker_heartbeat_interval=None)
    finally:
        if is_ours:  # users' tools must not inherit it
            del os.environ[_SDK_THREADS]


async def open_client(target_host: str, **options: Any) -> Client:
    # A step is a few KB, and CPU is the limit.
    return await Client.connect(target_host, grpc_compression=GrpcCompression.NONE, **options)


async def connect_to(address: str, namespace: str | None = None, **options: Any) -> Client:
    """The namespace, TLS and API key come from Temporal's own variables and profiles."""
    try:
        settings: Any = ClientConfig.load_client_connect_config() | {"target_host": address}
        client = await open_client(**settings | ({"namespace": namespace} if namespace else {}), **options)
    except (RuntimeError, ValueError) as error:
        reason = "connection refused" if "refused" in str(error) else str(error)[:300]
        raise InputError(
            f"Cannot reach Temporal at {address} ({reason}). "
            "Check --address, or start one with `nexus server`."
        ) from None
    return client


async def connect(cluster: Cluster) -> Connection:
    store, key = cluster.storage()
    converter = with_codec(DataConverter.default, store, key)
    client = await connect_to(cluster.address, cluster.namespace, data_converter=converter)
    return Connection(client, cluster.task_queue, store)


async def keep_histories(address: str) -> None:
    """The dev server's default namespace would delete them after a day."""
    config = NamespaceConfig(workflow_execution_retention_ttl=RETENTION)
    request = UpdateNamespaceRequest(namespace="default", config=config)
    await (await Client.connect(address)).workflow_service.update_namespace(request, retry=True)
