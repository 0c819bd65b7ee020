"""Rate limiting for one Django view."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from asgiref.sync import async_to_sync, iscoroutinefunction
from django.core.handlers import exception
from django.http import HttpRequest, HttpResponse, HttpResponseBase

from rlimit import Decision, Limiter
from rlimit._http._native import Clients, fields_to_set
from rlimit._http.gate import CHARGES, Gate, Record
from rlimit._http.options import check_function, check_view
from rlimit._http.refusal import Stopped
from rlimit._http.waiting import block_while_connected, while_connected
from rlimit._loop import drive
from rlimit._rlimit import Task

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from rlimit._http.gate import Options

__all__ = ["limit"]

View = TypeVar("View", bound=Callable[..., Any])


def limit(
    limiter: Limiter | Callable[[HttpRequest], Limiter], **options: Unpack[Options[HttpRequest]]
) -> Callable[[View], View]:
    """A decorator that limits a view, sync or async, under WSGI or ASGI.

    The options are `key`, `cost`, `exempt`, `trusted_proxies`, `max_wait` and `on_refusal`. Their functions
    are given Django's request. The hook gives an `HttpResponse`, or None for the usual 429.
    """
    gate: Gate[HttpRequest] = Gate(limiter, Clients.of_environ, **options)
    _wrap_error_pages()

    def decorate(view: View) -> View:
        check_view(view)

        def limited(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
            queue = _block_in_asgi if hasattr(request, "scope") else block_while_connected
            try:
                decision = gate.admit(request, _record(request), queue)
            except Stopped as stopped:
                return _answer(stopped)
            return _stamp(decision, view(request, *args, **kwargs))

        async def limited_async(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
            queue = functools.partial(while_connected, request.META)
            try:
                decision = await gate.admit_async(request, _record(request), queue)
            except Stopped as stopped:
                return _answer(stopped)
            return _stamp(decision, await view(request, *args, **kwargs))

        if _is_async(view):
            return cast(View, functools.wraps(view)(limited_async))
        check_function("on_refusal of a sync view", gate.on_refusal)
        return cast(View, functools.wraps(view)(limited))

    return decorate


def _is_async(view: Callable[..., Any]) -> bool:
    # `method_decorator` passes a partial of a bound method, and `dispatch` is plain even in an async class.
    instance = getattr(getattr(view, "func", None), "__self__", None)
    return bool(iscoroutinefunction(view) or getattr(instance, "view_is_async", False))


def _record(request: HttpRequest) -> Record:
    """The request's META. Under ASGI it is apart from the scope, where the middleware notes its charges."""
    scope = getattr(request, "scope", {})
    if CHARGES in scope:
        request.META.setdefault(CHARGES, scope[CHARGES])
    return request.META


def _block_in_asgi(_: Record, task: Task[Decision]) -> Decision:
    """Waits on the server's loop, where Django cancels the request of a client that has left."""
    return async_to_sync(drive)(task)


def _answer(stopped: Stopped) -> HttpResponseBase:
    response = stopped.response
    if response is None:
        headers, body = stopped.render()
        response = HttpResponse(body, status=stopped.status, headers=dict(headers))
    return _stamp(stopped.decision, response)


def _stamp(decision: Decision | None, response: HttpResponseBase) -> HttpResponseBase:
    # Django has its own message for a view that returns no response.
    if decision is not None and isinstance(response, HttpResponseBase):
        for name, value in fields_to_set(decision, response.status_code, response.items()):
            response[name] = value
    return response


@functools.cache
def _wrap_error_pages() -> None:
    """Stamps the page that Django makes when a view raises `Http404` or anything else.

    A decorator never sees that page, and making it early would skip the rollback and exception middleware.
    """
    make_page = exception.response_for_exception

    @functools.wraps(make_page)
    def make_stamped_page(request: HttpRequest, exc: Exception) -> HttpResponse:
        response = make_page(request, exc)
        for _, _, decision in request.META.get(CHARGES, ()):
            _stamp(decision, response)
        return response

    exception.response_for_exception = make_stamped_page
