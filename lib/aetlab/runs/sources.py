"""The model that an attack is handed: for the job's task, with its classes, and on the square that is attacked."""

from dataclasses import dataclass
from typing import Any

from aetlab.data.dataset import Dataset
from aetlab.data.images import Frame
from aetlab.models.ensemble import Ensemble
from aetlab.models.loading import model_for
from aetlab.models.model import Model
from aetlab.models.zero_shot import ZeroShot
from aetlab.runs.classes import Classes, match_classes
from aetlab.runs.features import facts
from aetlab.runs.job import Job
from aetlab.store.entries import Store
from aetlab.support.errors import AetlabError


@dataclass(frozen=True)
class Source:
    model: Model
    task: str
    frame: Frame
    dataset: Dataset  # The examples that the task can use.
    classes: list[Classes]  # For the model under test, if there is one, and then each member. Empty for retrieval.

    @property
    def naming(self) -> dict[str, Any]:
        """For the run's record, so that its targets are asked about the same classes."""
        if not self.classes:
            return {"classes": 0}
        first = self.classes[0]
        names = None if first.is_imagenet else list(first.names)
        return {"classes": first.count, "class_names": names, "templates": list(first.templates)}


def _task(job: Job, dataset: Dataset, models: list[Model], store: Store) -> str:
    classifiers = [model.name for model in models if facts(model, store).classes]
    wanted = job.task or (None if job.recipe.for_classifiers else job.recipe.task)
    if wanted == "retrieval" and classifiers:
        raise AetlabError(f"{job.recipe.name} is a retrieval attack, and {classifiers[0]} is a classification model.")
    return wanted or ("classification" if classifiers or not dataset.captions else "retrieval")


def source_for(job: Job, dataset: Dataset, store: Store) -> Source:
    members = list(model_for(job.source, dataset.name).members)
    models = [model_for(job.against, dataset.name), *members] if job.against is not None else members
    task, frame = _task(job, dataset, models, store), facts(models[0], store).frame
    keeps_frame, dataset, classes = frame == facts(members[0], store).frame, dataset.for_task(task), []
    if task == "classification":
        leader = next((model for model in models if facts(model, store).classes), models[0])
        known = match_classes(leader, dataset, job.classes, job.templates, store).names
        classes = [match_classes(model, dataset, known, job.templates, store) for model in models]
        _refuse_other_classes(classes[-len(members) :], classes[0])
        members = [
            ZeroShot(each.model, each.prompt_features) if each.is_zero_shot else each.model
            for each in classes[-len(members) :]
        ]
    model = members[0] if len(members) == 1 and keeps_frame else Ensemble(members, frame)
    return Source(model, task, frame, dataset, classes)


def _refuse_other_classes(members: list[Classes], first: Classes) -> None:
    for each in members:
        if each.count != members[0].count or (each.labels != members[0].labels).any():
            raise AetlabError(
                f"{each.model.name} and {members[0].model.name} have different classes, or orders of them."
            )
        if each.count != first.count and not each.is_by_name:
            raise AetlabError(f"{first.model.name} has {first.count} classes, and the source has {each.count}.")
