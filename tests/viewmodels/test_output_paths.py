import re

from hypothesis import given, settings
from hypothesis import strategies as st

from fpmscope.viewmodels.output_paths import make_dated_path, make_result_path, make_unique_path


@settings(derandomize=True, max_examples=60, database=None)
@given(st.text() | st.sampled_from(["../..", "CON", "a" * 500, "细胞" * 200, "𠀀" * 200, " . "]))
def test_any_sample_name_gives_a_portable_name_in_the_directory(tmp_path_factory, name):
    directory = tmp_path_factory.getbasetemp()
    path = make_dated_path(directory, name)
    result = make_result_path(path, directory)
    assert path.parent == result.parent == directory and len(result.name.encode()) <= 255
    assert re.fullmatch(r'\d[^<>:"/\\|?*\x00-\x1f]+\.ome\.zarr', path.name)


def test_existing_names_are_skipped(tmp_path):
    names = []
    for _ in range(3):
        (path := make_unique_path(tmp_path, "smear")).mkdir()
        names.append(path.name)
    assert names == ["smear.ome.zarr", "smear-2.ome.zarr", "smear-3.ome.zarr"]
