"""One run of a command: a quiet Spark, a progress bar, and one line for any error."""

from __future__ import annotations

import logging
import os
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import sparksketch
from sparksketch.cli.results.text import printable
from sparksketch.errors import SketchError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


class Run(ExitStack):
    """What one command sets up, and undoes when it ends."""

    def __init__(self, verbose: bool, needs_catalog: bool = False) -> None:
        super().__init__()
        self.verbose, self.needs_catalog = verbose, needs_catalog
        self.settings: dict[str, str] = {}  # the user's, for Spark
        self.submitted = "PYSPARK_GATEWAY_PORT" in os.environ  # by spark-submit
        self._bar = self.enter_context(ExitStack())
        if verbose:
            handler = logging.Handler()
            handler.emit = lambda record: self.say(record.getMessage())  # type: ignore[method-assign]
            logger = logging.getLogger("sparksketch")
            logger.setLevel(logging.INFO)
            logger.addHandler(handler)
            self.callback(logger.removeHandler, handler)
        else:
            self.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore")
            logging.disable()  # PySpark logs each failed query with its stack trace
            self.callback(logging.disable, logging.NOTSET)

    @property
    def has_spark(self) -> bool:
        """Whether Spark has been started."""
        return "spark" in self.__dict__

    @cached_property
    def spark(self) -> SparkSession:
        """The session, started on first use."""
        from sparksketch.spark.session import get_session

        # The JVM takes seconds to start; meanwhile, load Numba.
        loader = threading.Thread(target=lambda: sparksketch.HyperLogLog().to_bytes())
        loader.start()
        settings = {"spark.ui.showConsoleProgress": "false"}
        if not self.verbose:
            settings["spark.log.level"] = "OFF"
        if not self.submitted:
            settings["spark.ui.enabled"] = "false"
        if self.needs_catalog:
            settings["spark.sql.catalogImplementation"] = "hive"
        with ExitStack() as starting:
            if not self.verbose and not self.submitted:
                starting.enter_context(_diverted())
            spark = get_session(settings | self.settings)
        loader.join()
        self.enter_context(_in_one_line())
        for key, value in self.settings.items():  # the session may have been there already
            if spark.conf.get(key, None) != value:
                spark.conf.set(key, value)
        self._show_progress(spark)
        return spark

    def set_all(self, settings: Mapping[str, str]) -> None:
        """Start Spark, and change these settings of the session."""
        spark = self.spark
        for key, value in settings.items():
            spark.conf.set(key, value)

    def _show_progress(self, spark: SparkSession) -> None:
        if sys.stderr.isatty():
            from sparksketch.cli.progress import showing_progress

            self._bar.enter_context(showing_progress(spark))

    def end_progress(self) -> None:
        """Take the progress bar off the terminal, before anything is printed."""
        self._bar.close()

    def resume_progress(self) -> None:
        """Show the progress bar for more work."""
        self.end_progress()
        self._show_progress(self.spark)

    def read_input(self) -> bytes:
        """Read standard input: the JVM's under spark-submit, which gives Python none."""
        if not self.submitted:
            return sys.stdin.buffer.read()
        from sparksketch.spark.session import read_input

        return read_input(self.spark)

    def say(self, text: str) -> None:
        """Print to standard error: the JVM's under spark-submit, which joins Python's to stdout."""
        if self.submitted:
            from sparksketch.spark.session import print_error

            print_error(self.spark, printable(text))
        else:
            print(printable(text), file=sys.stderr)


@contextmanager
def _in_one_line() -> Iterator[None]:
    """Turn any failure of Spark's, a cancelled job included, into a SketchError."""
    from sparksketch.spark.errors import SPARK_ERRORS, explain

    try:
        yield
    except SPARK_ERRORS as error:
        raise SketchError(explain(error)) from error


@contextmanager
def _diverted() -> Iterator[None]:
    """Divert the output of a JVM started in the block, for it has notices that no setting stops."""
    saved = [os.dup(1), os.dup(2)]
    with tempfile.TemporaryFile() as log:
        try:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
            yield
        except SketchError as error:
            log.seek(0)
            lines = log.read().decode(errors="replace").splitlines()
            said = [line for line in lines if "Error" in line or "Exception" in line]
            raise SketchError(" ".join([str(error), *said[-1:]])) from error
        finally:
            for number, descriptor in enumerate(saved, 1):
                os.dup2(descriptor, number)
                os.close(descriptor)
