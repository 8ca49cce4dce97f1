"""Rules of `findings` about ranks working together."""

from profnb.topics.communication.rules import ranks, transfers

RULES = [*ranks.RULES, *transfers.RULES]
