"""What the API shows. It is rebuilt after each save, so a crash takes back nothing it has shown."""

from typing import NamedTuple

import msgspec

from omuaa.store.folder import saved_model
from omuaa.store.saved_model import SavedModel
from omuaa.training.summary import Summary, summarize
from server.coordinator import Coordinator


class View(NamedTuple):
    run: str
    summary: Summary
    model: SavedModel | None
    online: frozenset[str]
    errors: dict[str, str]
    dropped_messages: int


def look_at(coordinator: Coordinator, model_file: bytes, before: View | None) -> View:
    run, members = coordinator.run, coordinator.admission.members.values()
    summary, model = summarize(run), saved_model(run, model_file)
    if run.unsaved_rounds and before:
        summary = msgspec.structs.replace(
            before.summary, state=summary.state, reason=summary.reason
        )
        model = before.model
    air_dropped = coordinator.air.dropped_messages if coordinator.air else 0
    return View(
        run=run.progress.id,
        summary=summary,
        model=model,
        online=frozenset(member.id for member in members if member.online),
        errors={member.id: member.error for member in members},
        dropped_messages=coordinator.dropped_messages + air_dropped,
    )
