"""The names of host calls and tasks that can keep a device idle. CUDA's and HIP's are here for GPU baselines."""

#: {model table: {cause: regular expression}}; the first that matches counts.
STALLS = {
    "host_op": {
        "data loader": r"(?i:^enumerate\(DataLoader\)|dataloader\.py\(\d+\): __next__$|^data_?loader$)",
        "compilation": r"\(dynamo_timed\)$|^_compile\.(<locals>\.)?compile_inner",
    },
    "mstx": {"data loader": r"(?i:^data_?loader$)"},
    "api_call": {
        "compilation": r"^(aclopCompile|aclgrphBuild|aclrtcCompile|(cu|hip)ModuleLoad|nvrtcCompile)",
        "synchronisation": r"^(aclrtSynchronize|(cuda|hip)(Stream|Device|Event)Synchronize)",
        "allocation": r"^(aclMallocMem|aclrt(Malloc|Free|MapMem|UnmapMem)|cuMemMap"
        r"|(cuda|hip)(Malloc|Free|HostAlloc|HostMalloc))",
        "copy": r"^(aclrt|cuda|hip)Memcpy",
    },
    "task": {"copy": r"(?i:memcpy)"},
}
