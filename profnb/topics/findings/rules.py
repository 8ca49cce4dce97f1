"""Every topic's rules, and which findings can be the cause of which."""

from profnb.topics.communication import rules as communication
from profnb.topics.host import rules as host
from profnb.topics.kernels import rules as kernels
from profnb.topics.layers import rules as layers
from profnb.topics.layout import rules as layout
from profnb.topics.memory import rules as memory

RULES = {rule.name: rule for topic in (layout, communication, host, layers, kernels, memory) for rule in topic.RULES}

#: They say why a rank's device idles, or why its kernels take longer.
STALLS = ("data loader", "garbage collection", "compilation", "synchronisation", "allocation", "copy")
LONGER_KERNELS = ("AI CPU", "throttling", "expert imbalance")
#: {rule: the rules that can cause it}. A finding gains only what is left once its causes are mended.
CAUSED_BY = {
    "late rank": (*STALLS, *LONGER_KERNELS, "uneven batches"),
    "uneven ranks": (*LONGER_KERNELS, "uneven batches"),
    "uneven batches": LONGER_KERNELS,
    "exposed communication": ("slow link", "retransmission", "late rank not loaded"),
    "launch-bound host": ("late rank",),
    "host pause": ("late rank",),
    "unexplained idle": ("late rank",),
}
#: They only say that a rank is behind. Once their causes explain this part of them, they are no findings of their own.
SYMPTOMS, EXPLAINED = ("late rank", "uneven ranks", "uneven batches"), 0.45
#: They make other ranks wait, wherever they strike some ranks harder than others.
HOLD_UP = ("slow stage", *SYMPTOMS, *STALLS, *LONGER_KERNELS)
#: Faulty hardware is listed by the time that it loses, even while something else keeps a repair from paying.
HARDWARE = ("slow link", "retransmission", "throttling")
