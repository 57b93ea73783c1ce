"""The health check, and the API's reference."""

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from sqlalchemy import select
from sqlalchemy.exc import DBAPIError

from bayesdose.web.access import Db, router
from bayesdose.web.responses import page

anyone, viewer = router(None), router("viewer")
ROUTERS = (anyone, viewer)


@anyone.get("/healthz")
def health(database: Db) -> Response:
    try:
        with database.read() as connection:
            connection.execute(select(1))
    except DBAPIError:
        return JSONResponse({"status": "no database"}, 503)
    return JSONResponse({"status": "ok"})


@viewer.get("/docs")
def api_reference(request: Request) -> Response:
    return page(request, "api.html", schema=request.app.openapi())
