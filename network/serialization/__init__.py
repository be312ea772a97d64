"""The .tfnet format: a network as JSON, with its constants, in a safetensors container. See docs/file-format.md."""

import io
import os
from pathlib import Path

from ..graph.ir import Network
from ..support.atomic_file import atomic_write
from ..support.blobs import Blob, open_blob
from ..support.errors import Error, LimitError
from .container import Container, write_container
from .document import NetworkReader, NetworkWriter
from .migration import migrate_version_1


def save_network(network: Network, path: str | os.PathLike[str]) -> None:
    writer = NetworkWriter(network)
    with atomic_write(path) as file:
        write_container(file, writer.networks, writer.tensors)


def to_bytes(network: Network) -> bytes:
    writer, file = NetworkWriter(network), io.BytesIO()
    write_container(file, writer.networks, writer.tensors)
    return file.getvalue()


def load_network(path: str | os.PathLike[str]) -> Network:
    return from_blob(open_blob(Path(path)))


def from_bytes(data: bytes) -> Network:
    return from_blob(Blob(data))


def from_blob(blob: Blob) -> Network:
    container = Container(blob)
    try:
        if container.version == 1:
            migrate_version_1(container.networks)
        return NetworkReader(container.read_tensor).read_networks(container.networks)
    except LimitError:
        raise
    except Error as error:
        raise Error(f"{blob.name} is not a valid .tfnet file: {error}") from None
