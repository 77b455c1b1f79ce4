"""The HTTP API and the dashboard's files. See docs/http-api.md."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from streamdiv.core.cache import CostAwareCache
from streamdiv.core.errors import UserError, format_validation_error
from streamdiv.core.layout import DEFAULT_SITE
from streamdiv.core.times import to_micros
from streamdiv.daemon.mute_request import MuteRequest
from streamdiv.detection.results import Tick
from streamdiv.store.records import Incident, StoreError
from streamdiv.web import metrics
from streamdiv.web.access import make_error_response
from streamdiv.web.assets import find_plotly_script, render_index
from streamdiv.web.distributions import build_distribution_view
from streamdiv.web.history import MIN_POINTS, build_history_view
from streamdiv.web.incidents import build_incident_detail, build_incident_list
from streamdiv.web.responses import EncodedResponse, encode_json
from streamdiv.web.scores import build_score_grid
from streamdiv.web.sensors import build_sensor_view
from streamdiv.web.service import Service

MAX_BODY_BYTES = 16_384
MAX_CACHE_LIFETIME_SECONDS = 10
"""Bounds how stale a cached response can be, however long it took to compute."""


class _IncidentsQuery(BaseModel):
    site: str | None = None
    open: bool = False
    limit: int = Field(default=500, ge=1, le=10_000)


class _RangeQuery(BaseModel):
    site: str = DEFAULT_SITE
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None

    def to_micros(self) -> tuple[int | None, int | None]:
        return to_micros(self.since) if self.since else None, to_micros(self.until) if self.until else None


class _ScoresQuery(_RangeQuery):
    points: int = Field(default=750, ge=1, le=4000)


class _HistoryQuery(_RangeQuery):
    group: str | None = None
    sensor: str
    feature: str
    points: int = Field(default=2000, ge=MIN_POINTS, le=100_000)


class _ResetRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    site: str | None = None
    group: str | None = None
    sensor: str


class _DeadLetterSelection(BaseModel):
    # A misspelled key must not select everything.
    model_config = ConfigDict(extra="forbid")

    sink: str | None = None
    incident: str | None = None


def build_app(service: Service) -> Starlette:
    api = _Handlers(service)
    routes = [
        Route("/healthz", api.get_health),
        Route("/metrics", api.get_metrics),
        Route("/api/status", api.get_status),
        Route("/api/incidents", api.wrap_query(api.list_incidents)),
        Route("/api/incidents/{id}", api.wrap_query(api.get_incident)),
        Route("/api/scores", api.wrap_query(api.get_scores)),
        Route("/api/history", api.wrap_query(api.get_history)),
        Route("/api/series", api.wrap_query(api.list_series)),
        Route("/api/sensors", api.wrap_query(api.list_sensors)),
        Route("/api/distributions", api.wrap_query(api.get_distributions)),
        Route("/api/incidents/{id}/mute", api.wrap_mutation(api.mute_incident), methods=["POST"]),
        Route("/api/incidents/{id}/accept", api.wrap_mutation(api.accept_incident), methods=["POST"]),
        Route("/api/incidents/{id}/dismiss", api.wrap_mutation(api.dismiss_incident), methods=["POST"]),
        Route("/api/resets", api.wrap_mutation(api.reset_sensor), methods=["POST"]),
        Route("/api/corrections", api.list_corrections),
        Route("/api/corrections/{id}", api.wrap_mutation(api.undo_correction), methods=["DELETE"]),
        Route("/api/mutes", api.wrap_mutation(api.add_mute), methods=["POST"]),
        Route("/api/mutes/{id}", api.wrap_mutation(api.remove_mute), methods=["DELETE"]),
        Route("/api/dead-letters", api.list_dead_letters),
        Route("/api/dead-letters/resend", api.wrap_mutation(api.resend_dead_letters), methods=["POST"]),
        Route("/api/dead-letters/discard", api.wrap_mutation(api.discard_dead_letters), methods=["POST"]),
        Route("/", lambda request: HTMLResponse(render_index(nonce=request.state.nonce))),
        Route(
            "/static/plotly.min.js",
            lambda _: FileResponse(find_plotly_script(), headers={"Cache-Control": "max-age=86400"}),
        ),
    ]
    handlers = dict.fromkeys((HTTPException, ValidationError, UserError, StoreError), _handle_error)
    return Starlette(routes=routes, exception_handlers=handlers, max_body_size=MAX_BODY_BYTES)


type Endpoint = Callable[[Request], Awaitable[Response]]
type ContentBuilder = Callable[[], object]
"""Builds a response's content from fetched data. It runs in a thread, so that it does not block ingest."""


class _Handlers:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._cache = CostAwareCache[EncodedResponse](max_lifetime=MAX_CACHE_LIFETIME_SECONDS)

    def wrap_query(self, fetch: Callable[[Request], Awaitable[ContentBuilder]]) -> Endpoint:
        """Return an endpoint that caches the response of `fetch` by URL, and supports `If-None-Match`."""

        async def compute_response(request: Request) -> EncodedResponse:
            build_content = await fetch(request)
            return await asyncio.to_thread(lambda: EncodedResponse.from_content(build_content()))

        async def handle_request(request: Request) -> Response:
            key = request.scope["path"], request.scope["query_string"]
            cached = await self._cache.get(key, partial(compute_response, request))
            if request.headers.get("if-none-match") == cached.etag:
                return Response(status_code=304, headers={"ETag": cached.etag})
            return Response(cached.body, media_type="application/json", headers={"ETag": cached.etag})

        return handle_request

    def wrap_mutation(self, mutate: Callable[[Request], Awaitable[object]]) -> Endpoint:
        """Return an endpoint that calls `mutate` and then invalidates all cached responses."""

        async def handle_request(request: Request) -> Response:
            result = await mutate(request)
            self._cache.clear()
            return Response(encode_json(result), media_type="application/json")

        return handle_request

    async def get_health(self, request: Request) -> Response:
        health = await self._service.get_health()
        content = health.model_dump() if request.state.trusted else {"ok": health.ok}
        return JSONResponse(content, 200 if health.ok else 503)

    async def get_metrics(self, _: Request) -> Response:
        text = await asyncio.to_thread(metrics.render_metrics, await self._service.get_status())
        return Response(text, media_type=metrics.CONTENT_TYPE)

    async def get_status(self, _: Request) -> Response:
        return Response(encode_json(await self._service.get_status()), media_type="application/json")

    async def list_incidents(self, request: Request) -> ContentBuilder:
        query = _IncidentsQuery.model_validate(dict(request.query_params))
        incidents = await self._service.list_incidents(
            site=query.site, limit=query.limit, open_only=query.open, history=True
        )
        return partial(build_incident_list, incidents)

    async def get_incident(self, request: Request) -> ContentBuilder:
        return partial(build_incident_detail, await self._require_incident(request))

    async def get_scores(self, request: Request) -> ContentBuilder:
        query = _ScoresQuery.model_validate(dict(request.query_params))
        since, until = query.to_micros()
        history = await self._service.get_scores(query.site, since=since, until=until, points=query.points)
        rows = zip(history.times.tolist(), history.scores, strict=True)
        return lambda: build_score_grid([Tick(time, history.groups, scores.astype(float)) for time, scores in rows])

    async def get_history(self, request: Request) -> ContentBuilder:
        query = _HistoryQuery.model_validate(dict(request.query_params))
        rows = await self._service.get_history(query.site, query.group, query.sensor, query.feature, *query.to_micros())
        return partial(build_history_view, query.sensor, query.feature, rows, query.points)

    async def list_series(self, request: Request) -> ContentBuilder:
        group = request.query_params.get("group")
        totals = await self._service.get_series_totals(request.query_params.get("site", DEFAULT_SITE))
        return lambda: [series for series in totals if group in (None, series.group)]

    async def list_sensors(self, request: Request) -> ContentBuilder:
        site = request.query_params.get("site", DEFAULT_SITE)
        sensors = await self._service.list_sensors(site)
        return partial(build_sensor_view, sensors, await self._service.get_series_totals(site))

    async def get_distributions(self, request: Request) -> ContentBuilder:
        site = request.query_params.get("site", DEFAULT_SITE)
        return partial(build_distribution_view, await self._service.get_windows(site))

    async def add_mute(self, request: Request) -> object:
        return await self._service.add_mute(MuteRequest.model_validate_json(await request.body()))

    async def remove_mute(self, request: Request) -> object:
        await self._service.remove_mute(request.path_params["id"])
        return {"unmuted": request.path_params["id"]}

    async def mute_incident(self, request: Request) -> object:
        duration = MuteRequest.model_validate_json(await request.body()).duration
        incident_id = (await self._require_incident(request)).latest.id
        if not duration:
            await self._service.remove_mute(incident_id)
            return {"muted_until": None}
        mute = await self._service.add_mute(MuteRequest(duration=duration, incident=incident_id))
        return {"muted_until": mute.until}

    async def accept_incident(self, request: Request) -> object:
        correction = await self._service.accept_incident(request.path_params["id"])
        return {"accepted": request.path_params["id"], "correction": correction}

    async def dismiss_incident(self, request: Request) -> object:
        return await self._service.dismiss_incident(request.path_params["id"])

    async def reset_sensor(self, request: Request) -> object:
        target = _ResetRequest.model_validate_json(await request.body())
        return await self._service.reset_sensor(target.site, target.group, target.sensor)

    async def list_corrections(self, _: Request) -> Response:
        return Response(encode_json(await self._service.list_corrections()), media_type="application/json")

    async def undo_correction(self, request: Request) -> object:
        await self._service.undo_correction(request.path_params["id"])
        return {"undone": request.path_params["id"]}

    async def list_dead_letters(self, request: Request) -> Response:
        selection = _DeadLetterSelection.model_validate(dict(request.query_params))
        letters = await self._service.list_dead_letters(selection.sink, selection.incident)
        return Response(await asyncio.to_thread(encode_json, letters), media_type="application/json")

    async def resend_dead_letters(self, request: Request) -> object:
        selection = _DeadLetterSelection.model_validate_json(await request.body())
        return {"resending": await self._service.resend_dead_letters(selection.sink, selection.incident)}

    async def discard_dead_letters(self, request: Request) -> object:
        selection = _DeadLetterSelection.model_validate_json(await request.body())
        return {"discarded": await self._service.discard_dead_letters(selection.sink, selection.incident)}

    async def _require_incident(self, request: Request) -> Incident:
        incident = await self._service.get_incident(request.path_params["id"])
        if incident is None:
            raise HTTPException(404, f"there is no incident {request.path_params['id']!r}")
        return incident


async def _handle_error(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return make_error_response(error.status_code, error.detail, error.headers)
    if isinstance(error, ValidationError):
        return make_error_response(400, format_validation_error(error, default_key="body"))
    return make_error_response(503 if isinstance(error, StoreError) else 400, str(error))
