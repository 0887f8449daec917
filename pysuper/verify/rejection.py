"""How the verifier says no."""

from typing import Literal

from pysuper.errors import Error

Decision = Literal["algebra", "schedule", "sizes"]


class Rejected(Error):
    """A candidate is wrong, or not shown right. `what` names the decisions that the search should give up."""

    def __init__(self, reason: str, what: Decision = "schedule") -> None:
        super().__init__(reason)
        self.what = what
