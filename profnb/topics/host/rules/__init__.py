"""Rules of `findings` about the host: what keeps the device waiting for work."""

from profnb.topics.host.rules import idle, settings

RULES = [*idle.RULES, *settings.RULES]
