"""Chrome traces, which Ascend and GPU profilers both write."""
