"""Why is it slow? One list, by what each fix would gain."""

from profnb.topics.findings.listing import finding_rows, findings
from profnb.topics.findings.rules import RULES

__all__ = ["RULES", "finding_rows", "findings"]
