"""Kernel efficiency, memory and comparison of runs, on a profile."""

from profnb.analysis import compare, efficiency, fusion, memory, peaks
from profnb.profile.binding import Namespace
from profnb.store import Store


class Analyses(Store):
    kernel_efficiency = efficiency.kernel_efficiency
    chip_peaks = peaks.chip_peaks
    fusible_sequences = fusion.fusible_sequences
    memory_curves = memory.memory_curves
    memory_peaks = memory.memory_peaks
    peak_tensors = memory.peak_tensors
    memory_growth = memory.memory_growth
    memory_trend = memory.memory_trend
    kept_tensors = memory.kept_tensors
    compare = compare.compare


class Plots(Namespace):
    pass


class Views(Namespace):
    pass
