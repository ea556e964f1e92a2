"""The metadata of a store's arrays: sharded Zarr 3, with the axes (t, c, z, y, x)."""

import operator
from collections.abc import Sequence
from pathlib import Path

from fpmscope.files import retry_permission_error
from fpmscope.store.metadata import AXES, make_corruption_error, read_json, translate_read_errors

CHUNK_PX = (128, 256)


@retry_permission_error
def create_array(
    path: Path, shape: Sequence[int], dtype: str, shard_px: Sequence[int], has_checksum: bool = True
) -> None:
    """Each file will hold at most `shard_px` (rows, columns) of one plane, in whole chunks."""
    import zarr  # slow to import, and only writers need it
    from zarr.codecs import BloscCodec, Crc32cCodec

    # Camera counts leave their high bits empty; on floats, the cheaper byte shuffle does as well.
    is_float = dtype == "float32"
    blosc = BloscCodec(cname="lz4", clevel=3, shuffle="shuffle" if is_float else "bitshuffle")
    chunk, shard = _compute_chunk_and_shard([*map(min, shard_px, shape[-2:])])
    zarr.create_array(
        path,
        shape=tuple(shape),
        dtype=dtype,
        chunks=chunk,
        shards=shard,
        compressors=[blosc, Crc32cCodec()] if has_checksum else [blosc],
        dimension_names=AXES,
    )


def _compute_chunk_and_shard(shard_px: Sequence[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    chunk = [*map(min, shard_px, CHUNK_PX)]
    shard = [-(-side // step) * step for side, step in zip(shard_px, chunk, strict=True)]
    return (1, 1, 1, *chunk), (1, 1, 1, *shard)


def check_array(path: Path, shape: Sequence[int], dtype: str) -> None:
    """Compare an array's metadata with the store's header. Its time axis may be longer."""
    with translate_read_errors(path.parent, f"{path.name}/zarr.json"):
        metadata = read_json(path / "zarr.json")
        actual_shape, actual_dtype = metadata["shape"], metadata["data_type"]
        shard = metadata["chunk_grid"]["configuration"]["chunk_shape"]
        if (
            actual_shape[0] < shape[0]
            or (actual_shape[1:], actual_dtype) != (list(shape[1:]), dtype)
            or any(map(operator.gt, shard, _compute_chunk_and_shard(shape[-2:])[1]))
        ):
            raise make_corruption_error(
                path.parent,
                f"array {path.name} claims {actual_shape} of {actual_dtype} in shards of {shard}, "
                f"but the header specifies {list(shape)} of {dtype}",
            )
