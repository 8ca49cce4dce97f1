"""What hostile captures hold."""

MARKUP = '</script><img src=x onerror=alert(1)><a href="x">$a$%{y}'
PRIVATE = ("private-", "198.51", "100.77")
VARIABLES = dict.fromkeys(("HCCL_ALGO", "PYTORCH_NPU_ALLOC_CONF", "ASCEND_LAUNCH_BLOCKING"), "secret-value")
