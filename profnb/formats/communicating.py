"""The names of kernels that communicate, and how the type and group of a communication op are spelled."""

#: They carry out a collective that the profiler may also record as an op of its own.
CARRIERS = r"(?:AivKernel|AicpuKernel)$"
#: They only move data, and their time holds the wait for other ranks.
ONLY = "|".join(
    [
        CARRIERS,
        r"MoeDistribute(?:Dispatch|Combine)",
        r"deep_ep::",
        r"cross_device_reduce_",
        r"multimem_all_reduce_",
    ]
)
#: They compute and communicate in one kernel.
FUSED = "|".join(
    [
        r"Mat[Mm]ulAllReduce",
        r"AllGatherMat[Mm]ul",
        r"Mat[Mm]ulReduceScatter",
        r"DispatchFFNCombine",
    ]
)

#: The type of a `comm_op` in one spelling: `hcom_allReduce_` and `HcclAllreduce_` are both `allreduce`.
KIND = "replace(regexp_replace(lower(coalesce(op_type, '')), '^hcom|^hccl|_', '', 'g'), 'recv', 'receive')"
#: Its group. Some text exports have only the three digits in its name.
GROUP = r"coalesce(group_name, nullif(regexp_extract(name, '__(\d+)_', 1), ''), '(unknown)')"
#: What the patterns are tried on: one `aclnn` call also launches helpers, whose names begin like its main kernel's.
SUBJECT = "if(starts_with(name, 'aclnn'), op_type, name)"
#: Such a kernel names no communicator. Those of experts exchange tokens within `ep`, and the others work within `tp`.
OF_EXPERTS = "MoeDistribute|deep_ep::|DispatchFFNCombine"
KERNEL_GROUPS = {"ep": "expert kernels", "tp": "tensor kernels"}
