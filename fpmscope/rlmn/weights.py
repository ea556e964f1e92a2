"""Weights files: safetensors, which contain no code, with the architecture as metadata."""

import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any
from zlib import crc32

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from fpmscope.errors import DataError, ErrorCode
from fpmscope.files import replace_file_atomically
from fpmscope.rlmn.network import Architecture, Rlmn

BUILTIN_WEIGHTS_PATH = Path(__file__).with_name("weights.safetensors")
FORMAT_VERSION = 1
"""Covers the layers, the encoding and the conditions, on all of which weights depend."""
MAX_FILE_BYTES = 500_000_000


def save_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, Any]) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header = {**metadata, "format": FORMAT_VERSION, "checksum": _compute_checksum(tensors)}
    with replace_file_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(tensors, {"fpmscope": json.dumps(header)}))


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the metadata. A ValueError gives the reason why the file is invalid."""
    try:
        if not path.is_file():
            raise ValueError("it is not a file")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES // 10**6} MB")
        with safe_open(path, "pt") as file:
            metadata = json.loads((file.metadata() or {}).get("fpmscope", "null"))
            if not isinstance(metadata, dict):
                raise ValueError("it was not written by fpmscope")
            if metadata.get("format") != FORMAT_VERSION:
                raise ValueError("it was written by another release of fpmscope")
            # Copied, because Windows cannot replace a file that is still mapped.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except OSError as error:
        raise ValueError(error.strerror or "it cannot be read") from error
    except (SafetensorError, json.JSONDecodeError) as error:
        raise ValueError("it is damaged, or not in the safetensors format") from error
    if metadata.get("checksum") != _compute_checksum(tensors):
        raise ValueError("it is damaged: its tensors do not match their checksum")
    return tensors, metadata


def _compute_checksum(tensors: Mapping[str, Tensor]) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = crc32(tensors[name].ravel().view(torch.uint8).numpy().data, checksum)
    return checksum


def save_network(network: Rlmn, path: Path, training: Mapping[str, Any]) -> None:
    """`training` is stored as the provenance of the weights."""
    metadata = {"architecture": network.architecture.model_dump(), "training": training}
    save_tensors(path, network.state_dict(), metadata)


def load_network(path: Path | None = None, device: torch.device | str = "cpu") -> Rlmn:
    """The network in this file, or the built-in one. It is shared: copy it to train it."""
    path = Path(path or BUILTIN_WEIGHTS_PATH)
    try:
        stat = path.stat()
        return _load_network_cached(path, (stat.st_mtime_ns, stat.st_size), torch.device(device))
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        message = f"Cannot use the weights in {path}: {reason}. Omit weights for the built-in ones."
        raise DataError(message, ErrorCode.INVALID_WEIGHTS, parameter="weights") from error


@lru_cache(maxsize=2)
def _load_network_cached(path: Path, version: tuple[int, int], device: torch.device) -> Rlmn:
    tensors, metadata = load_tensors(path)
    try:
        # Initialising layers must not advance the caller's random state.
        with torch.random.fork_rng([]), torch.inference_mode(False):
            network = Rlmn(Architecture.model_validate(metadata.get("architecture")))
            network.load_state_dict(tensors)
    except (ValueError, RuntimeError) as error:
        raise ValueError("its layers are not those of this network") from error
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ValueError("some of its values are not finite")
    return network.to(device).eval()
