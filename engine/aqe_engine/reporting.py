"""How long-running work tells its caller what is happening."""

import logging

from aqe_contract.addresses import redacted

log = logging.getLogger("aqe")


class Reporter:
    """Sends messages to `logging` and drops progress. The command line has a terminal and a JSON kind."""

    def progress(self, stage: str, done: float, total: float, **figures: float) -> None:
        """Say how far a stage has come; training adds `loss` and `seconds_left`."""

    def note(self, message: str) -> None:
        log.info(redacted(message))

    def warning(self, message: str) -> None:
        log.warning(redacted(message))


class Silence(Reporter):
    """For work whose notes would only repeat themselves, such as opening every picture of a data set."""

    def note(self, message: str) -> None:
        pass

    def warning(self, message: str) -> None:
        pass
