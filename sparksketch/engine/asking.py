"""Decorators for the public functions that use Spark."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from sparksketch.engine.cold_start import compiling_ahead
from sparksketch.engine.obstacles import until_done, with_needed_columns
from sparksketch.engine.planning import plan
from sparksketch.engine.request import Request
from sparksketch.engine.running import run
from sparksketch.sketches.protocol import Sketch
from sparksketch.sources.opening import open_source
from sparksketch.sources.source import Source, SourceLike
from sparksketch.spark.errors import plain_errors
from sparksketch.spark.jobs import described_jobs

P = ParamSpec("P")
R = TypeVar("R")


class Question(Protocol[P, R]):
    """A public function of a source."""

    def __call__(self, source: SourceLike, *arguments: P.args, **options: P.kwargs) -> R:
        """Plan the question, run it, and return its answer."""

    def request(self, source: SourceLike, *arguments: P.args, **options: P.kwargs) -> Request[R]:
        """Check the arguments and resolve the columns, but leave planning and running for later."""


def question(
    *usual: Callable[[], Sketch],
) -> Callable[[Callable[Concatenate[Source, P], Request[R]]], Question[P, R]]:
    """Make a `Question` of a function from an opened source to a request.

    `usual` has the sketches that it builds, whose kernels a process's first question compiles.
    """

    def decorate(build: Callable[..., Request[R]]) -> Any:
        def prepared(finish: Callable[[Request[R]], Any], arguments: Any, options: Any) -> Any:
            arguments, options = _reusable(arguments, options)
            if not arguments and "source" not in options:
                return build(**options)  # Python says what is missing
            given, *others = arguments or [options.pop("source")]

            def ask(source: Source) -> Request[R]:
                return replace(build(source, *others, **options), ask_again=ask)

            return with_needed_columns(lambda source: finish(ask(source)), open_source(given))

        def request(*arguments: Any, **options: Any) -> Any:
            return prepared(lambda asked: asked, arguments, options)

        @compiling_ahead(*usual)
        @wraps(build)
        def answer(*arguments: Any, **options: Any) -> Any:
            with plain_errors():
                planned = prepared(plan, arguments, options)
                columns = dict.fromkeys(term.name for term in planned.request.terms.values())
                with described_jobs(f"{build.__name__}({', '.join(columns)})"):
                    return run(planned)

        # `help` shows these, and a caller never sees an opened source or a request.
        build.__annotations__["source"] = SourceLike
        build.__annotations__["return"] = build.__annotations__["return"][len("Request[") : -1]
        vars(answer)["request"] = request
        return answer

    return decorate


def with_plain_errors(function: Callable[P, R]) -> Callable[P, R]:
    """Give plain errors for a function that has no request, and restart it as a question would."""

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> R:
        arguments, options = _reusable(arguments, options)
        with plain_errors(), described_jobs(function.__name__):
            return until_done(lambda _: function(*arguments, **options))

    return call


def _reusable(arguments: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Turn each iterator into a list, since a second attempt would find it empty."""

    def reusable(value: Any) -> Any:
        return list(value) if isinstance(value, Iterator) else value

    return tuple(map(reusable, arguments)), {name: reusable(v) for name, v in options.items()}
