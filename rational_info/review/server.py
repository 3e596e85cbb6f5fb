"""The review page's server. It listens on loopback, and answers only its own page."""

import logging
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any

from flask import Blueprint, Flask, Response, abort, request
from werkzeug.serving import BaseWSGIServer, make_server

from rational_info.errors import InputError
from rational_info.report.document import templates
from rational_info.report.sheets import to_csv
from rational_info.review.session import Session

_LOOPBACK = "127.0.0.1"
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'self'; connect-src 'self'; "
        "frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@contextmanager
def listening(session: Session, title: str, port: int = 0) -> Iterator[tuple[BaseWSGIServer, str]]:
    """A server that is ready to `serve_forever`, and its page's address. Port 0 is any that is free."""
    key = secrets.token_urlsafe(16)
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise InputError(f"Cannot listen on port {port}: it is taken or reserved. Choose another --port.") from error
    logging.getLogger("werkzeug").setLevel(logging.WARNING)  # a line for each key press would bury the address
    with listener, make_server(_LOOPBACK, port, create_app(session, title, key), True, fd=listener.fileno()) as server:
        yield server, f"http://{_LOOPBACK}:{server.port}/{key}/"


def create_app(session: Session, title: str, key: str) -> Flask:
    """Everything is under the secret path `key`, which keeps out other sites and the machine's other users."""
    app = Flask(__name__, static_url_path=f"/{key}/static")
    # A site that points its own name at this machine still sends that name as the host.
    app.config.update(TRUSTED_HOSTS=[_LOOPBACK, "localhost"], MAX_CONTENT_LENGTH=1 << 16)
    app.register_blueprint(_pages(session, title), url_prefix=f"/{key}")

    @app.before_request
    def refuse_other_sites() -> None:
        if request.origin not in (None, request.host_url.rstrip("/")):
            abort(403)

    @app.errorhandler(404)
    def point_to_the_address(error: Exception) -> tuple[str, int]:
        return "Open the whole address that rational-info review printed. It changes with each start.", 404

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    return app


def _pages(session: Session, title: str) -> Blueprint:
    pages, lock = Blueprint("review", __name__), Lock()

    @pages.get("/")
    def page() -> bytes:
        html = templates.get_template("review.html").render(title=title, audit=session.audit)
        return html.encode(errors="replace")

    @pages.get("/state")
    def state() -> dict[str, Any]:
        with lock:
            return session.state()

    @pages.post("/answer")
    def answer() -> tuple[dict[str, Any], int]:
        body = request.get_json()
        with lock:
            if not isinstance(body, dict) or body.get("step") != session.step:
                return session.state() | {"error": "Not saved: another tab has moved on. This is the next sample."}, 409
            try:
                if body.get("action") == "undo":
                    session.undo()
                else:
                    session.answer(str(body.get("action")), body.get("label"))
            except ValueError:
                return session.state() | {"error": "Not saved: that is no answer for this sample."}, 400
            except OSError as error:
                return session.state() | {"error": f"Not saved: {error}. Mend that, and answer again."}, 507
            return session.state(), 200

    @pages.get("/corrected_labels.csv")
    def export() -> Response:
        with lock:
            content = to_csv(session.corrections())
        return Response(content, mimetype="text/csv", headers={"Content-Disposition": "attachment"})

    return pages
