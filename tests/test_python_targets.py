"""GPU hosts run reconstruction and training on Python 3.12, which ruff checks file by file."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
ENTRY_POINTS = "cli.app", "workflows.batch", "reconstruction.pipeline", "training.run"


def test_every_module_that_a_gpu_host_imports_targets_python_3_12():
    code = f"""
import sys, {", ".join(f"fpmscope.{name}" for name in ENTRY_POINTS)}
print(*(m.__file__ for name, m in sys.modules.items() if name.startswith("fpmscope")), sep="\\n")
"""
    files = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT).splitlines()
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    patterns = []
    for pattern, version in settings["tool"]["ruff"]["per-file-target-version"].items():
        assert version == "py312"
        prefix, names, suffix = re.split("[{}]", pattern)
        patterns += [prefix + name + suffix for name in names.split(",")]
    paths = [Path(file).relative_to(ROOT) for file in files]
    assert [path for path in paths if not any(map(path.full_match, patterns))] == []
