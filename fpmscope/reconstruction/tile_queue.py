"""Submit the tiles of every colour to workers, and collect them one colour at a time."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import replace
from itertools import batched, count

from fpmscope.cancellation import CancelToken
from fpmscope.reconstruction.compute import choose_batch_size
from fpmscope.reconstruction.tile_job import SolvedTile, TileJob, solve_tiles
from fpmscope.region import Region

POLL_S = 0.1


def solve_colours(
    jobs: Sequence[TileJob],
    rows: Sequence[Sequence[Region]],
    pool: Executor,
    cluster: Executor | None,
    cancel: CancelToken,
    on_tile: Callable[[int, SolvedTile, float], None],
    solve: Callable[..., list[SolvedTile]] = solve_tiles,
) -> Generator[list[list[SolvedTile]], None, None]:
    """Yield each colour's rows of tiles. Closing it cancels the pending and running tiles.

    `jobs` has one for each colour, without tiles. `on_tile` also gets the fraction done.
    """
    tiles, stop, finished = [tile for row in rows for tile in row], CancelToken(), count(1)
    stop_args = () if cluster else (stop,)  # a cancel token cannot leave this process
    pending: dict[Future[list[SolvedTile]], int] = {}
    solved: dict[tuple[int, Region], SolvedTile] = {}
    try:
        for colour, job in enumerate(jobs):
            for batch in batched(tiles, choose_batch_size(job.device, len(tiles))):
                batch_job = replace(job, tiles=batch)
                pending[(cluster or pool).submit(solve, batch_job, *stop_args)] = colour
        for next_colour in range(len(jobs)):
            while next_colour in pending.values():
                cancel.check()
                for future in wait(pending, POLL_S, FIRST_COMPLETED).done:
                    colour = pending.pop(future)
                    for tile in future.result():
                        solved[colour, tile.region] = tile
                        on_tile(colour, tile, next(finished) / (len(tiles) * len(jobs)))
            yield [[solved.pop((next_colour, tile)) for tile in row] for row in rows]
    finally:
        stop.cancel()
        for future in pending:
            future.cancel()
