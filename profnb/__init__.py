"""Explore Huawei Ascend NPU profiles in JupyterLab."""
