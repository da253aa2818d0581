from candidate_data.commands.declaration import command
from candidate_data.commands.train.job import prepare_job
from candidate_data.commands.train.options import TrainOptions
from candidate_data.commands.train.result import TrainResult
from candidate_data.commands.train.running import run_job
from candidate_data.dataset import Dataset
from candidate_data.methods.compute.devices import select_device
from candidate_data.methods.fitting import distributed
from candidate_data.progress import console


@command(TrainOptions)
def train(dataset: Dataset, options: TrainOptions) -> TrainResult:
    """An interrupted run resumes, and a finished one with the same inputs is returned as it is."""
    with distributed.join_process_group(select_device(options.device)):
        if distributed.get_rank() > 0:
            console.quiet = True
        with distributed.run_rank_zero_first():
            job = prepare_job(dataset, options)
        return run_job(job, dataset.runs_dir / job.name)
