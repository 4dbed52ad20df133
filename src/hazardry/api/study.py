"""`hz.study`."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hazardry.results.factories import build_study
from hazardry.results.study import Study
from hazardry.runtime.context import entry_point
from hazardry.runtime.processes import check_workers, map_in_processes
from hazardry.runtime.progress import create_progress_bar
from hazardry.runtime.threads import use_one_thread
from hazardry.serialization.journal import Journal
from hazardry.studies.design import read_study_design
from hazardry.studies.replicate import ReplicateTask, compute_true_hazards, run_replicate


@entry_point
def study(
    design: str | os.PathLike[str] | Mapping[str, Any],
    *,
    results: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    client: Any = None,
    progress: bool | None = None,
) -> Study:
    """Run a simulation study: fit each model to replicates of each scenario and sample size.

    Args:
        design: A TOML file, or a mapping with the same keys: `sizes`, `replicates`, `seed`,
            `truth`, `scenarios` and `models`.
        results: The file that each finished replicate is appended to. If it exists, the study
            resumes. For a design file, the default is its path with the extension .jsonl.
        workers: The number of processes; by default one per core, unless the study is short.
        client: A Dask client to run on instead.
        progress: Whether to show a progress bar; by default in a terminal or notebook.

    Raises:
        DataError: The design is invalid, or `results` belongs to another design.
    """
    check_workers(client, workers)
    with use_one_thread():
        study_design = read_study_design(design)
        header = {"design": study_design.document, "hazards": compute_true_hazards(study_design)}
    if results is None and not isinstance(design, Mapping):
        results = Path(design).with_suffix(".jsonl")
    # The replicate number varies slowest, so an interrupted study covers every scenario and size.
    tasks = [
        ReplicateTask(scenario_name, row_count, replicate)
        for replicate in range(1, study_design.replicates + 1)
        for scenario_name in study_design.scenarios
        for row_count in study_design.sizes
    ]
    with (
        Journal(results, header) as journal,
        create_progress_bar(len(tasks), "Replicates", progress) as progress_bar,
    ):
        pending_tasks = [task for task in tasks if task not in journal.records]
        progress_bar.update(len(tasks) - len(pending_tasks))
        run_task = functools.partial(run_replicate, study_design)
        for _, record in map_in_processes(run_task, pending_tasks, client=client, workers=workers):
            journal.add_record(record)
            progress_bar.update()
    return build_study(journal.header, journal.records)
