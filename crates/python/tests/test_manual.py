"""The examples of `docs/python.md`, run as they are written."""

import re
from pathlib import Path

from support import Cluster


def test_the_examples_work(cluster: Cluster) -> None:
    page = (Path(__file__).parents[3] / "docs/python.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(examples) == 3
    for example in examples:
        cluster.output_of(example)
