"""Checks programs by interpreting them. It shares nothing with the search but the IR."""

from pysuper.verify.blocks import read_back, run_block, written_by
from pysuper.verify.equivalence import Verdict, equivalent
from pysuper.verify.members import check_members
from pysuper.verify.rejection import Rejected
from pysuper.verify.stages import Evidence, check_stage, effort_for
from pysuper.verify.wiring import check_plan

__all__ = [
    "Evidence",
    "Rejected",
    "Verdict",
    "check_members",
    "check_plan",
    "check_stage",
    "effort_for",
    "equivalent",
    "read_back",
    "run_block",
    "written_by",
]
