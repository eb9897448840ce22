"""The REST API."""

import io
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import msgspec
from fastapi import FastAPI, HTTPException, Query, Response

from omuaa import __version__
from omuaa.store.database import RunDatabase
from server.view import View


def create_app(view: Callable[[], View], folder: Path) -> FastAPI:
    app = FastAPI(title="omuaa", version=__version__, docs_url=None, redoc_url=None)

    @app.get("/healthz")
    async def healthz() -> dict[str, bool]:
        return {"ok": True}

    @app.get("/api/v1/status")
    async def status() -> dict[str, Any]:
        now = view()
        figures = msgspec.structs.asdict(now.summary)
        del figures["devices"]
        figures["round"] = figures.pop("rounds")
        return {**figures, "online": len(now.online), "dropped_messages": now.dropped_messages}

    @app.get("/api/v1/devices")
    async def devices() -> list[dict[str, Any]]:
        now = view()
        known = {device.id: msgspec.structs.asdict(device) for device in now.summary.devices}
        return [
            {"id": name, **known.get(name, {}), "online": name in now.online, "error": error}
            for name, error in now.errors.items()
        ]

    @app.get("/api/v1/rounds")
    def rounds(
        after: Annotated[int, Query(ge=0, le=2**62)] = 0,
        limit: Annotated[int, Query(ge=1, le=5000)] = 1000,
    ) -> list[dict[str, Any]]:
        with closing(RunDatabase.for_reading(folder)) as database:
            rows = [row._asdict() for row in database.rounds(after, limit)]
        return [{name: value for name, value in row.items() if name != "parts"} for row in rows]

    @app.get("/api/v1/model")
    def model() -> Response:
        if (saved := view().model) is None:
            raise HTTPException(404, "There is no model until the devices have joined.")
        file = io.BytesIO()
        saved.write(file)
        return Response(file.getvalue(), media_type="application/octet-stream")

    return app
