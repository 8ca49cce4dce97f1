"""`run.plot`."""

from profnb.profile.binding import Namespace, bind
from profnb.topics.communication.chart import plot_collective, plot_comm, plot_link_matrix
from profnb.topics.compare.chart import plot_compare
from profnb.topics.data_waits.chart import plot_epochs, plot_loader_time
from profnb.topics.findings.chart import plot_findings
from profnb.topics.host.chart import plot_flame, plot_idle, plot_launch_queue
from profnb.topics.kernels.chart import plot_pipes, plot_roofline
from profnb.topics.kernels.mfu_chart import plot_mfu
from profnb.topics.layers.chart import plot_layers
from profnb.topics.layout.chart import plot_layout, plot_pipeline
from profnb.topics.memory.chart import plot_memory, plot_memory_growth, plot_peak_tensors
from profnb.topics.operators.chart import plot_op_durations, plot_op_spread, plot_ops
from profnb.topics.replay.chart import plot_critical_path, plot_what_if
from profnb.topics.serving.chart import plot_serving
from profnb.topics.steps.chart import plot_step_heatmap, plot_steps
from profnb.topics.timeline.chart import plot_timeline


class Plots(Namespace):
    """Charts: each method returns a plotly Figure."""

    ops = bind(plot_ops)
    op_spread = bind(plot_op_spread)
    op_durations = bind(plot_op_durations)
    steps = bind(plot_steps)
    step_heatmap = bind(plot_step_heatmap)
    layers = bind(plot_layers)
    serving = bind(plot_serving)
    comm = bind(plot_comm)
    link_matrix = bind(plot_link_matrix)
    collective = bind(plot_collective)
    flame = bind(plot_flame)
    launch_queue = bind(plot_launch_queue)
    idle = bind(plot_idle)
    pipes = bind(plot_pipes)
    roofline = bind(plot_roofline)
    memory = bind(plot_memory)
    memory_growth = bind(plot_memory_growth)
    peak_tensors = bind(plot_peak_tensors)
    timeline = bind(plot_timeline)
    loader_time = bind(plot_loader_time)
    epochs = bind(plot_epochs)
    compare = bind(plot_compare)
    findings = bind(plot_findings)
    mfu = bind(plot_mfu)
    layout = bind(plot_layout)
    pipeline = bind(plot_pipeline)
    critical_path = bind(plot_critical_path)
    what_if = bind(plot_what_if)
