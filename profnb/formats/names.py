"""SQL expressions that recover what low profiler levels do not record."""

from profnb.model.sqltext import literal

NOT_APPLICABLE = 2**32 - 1  # what the profiler writes in place of an id
FUSED_GROUP_SUFFIX = " Aicpu"
CORES = {
    "KERNEL_AIVEC": "AI_VECTOR_CORE",
    "KERNEL_AICORE": "AI_CORE",
    "KERNEL_MIX_AIC": "MIX_AIC",
    "KERNEL_MIX_AIV": "MIX_AIV",
    "KERNEL_AICPU": "AI_CPU",
    "KERNEL_SIMT": "AI_VECTOR_CORE",
    "STARS_COMMON": "DSA_SQE",
}


def op_type_from(name: str) -> str:
    """`aclnnMm_MatMulCommon_MatMulV2`, `trans_TransData_3`, `Conv2D4` and `Default/net/Add-op7` name their type."""
    bare = rf"regexp_replace(split_part({name}, '/', -1), '^trans_|-op\d+$|_[0-9a-f]{{32}}.*$', '', 'g')"
    return rf"""CASE
        WHEN starts_with({name}, 'aclnn') THEN split_part({name}, '_', -1)
        WHEN ends_with({name}, '_MemSet') THEN 'MemSet'
        ELSE nullif(regexp_replace({bare}, '^(.*?(?:V\d)?)\d*(?:_\d+)?$', '\1'), '') END"""


def core_from(task_type: str, context_id: str, name: str) -> str:
    """Older runtimes call a mixed kernel KERNEL_AICORE, but give only such kernels a context id."""
    known = " ".join(f"WHEN {task_type} = {literal(task)} THEN {literal(core)}" for task, core in CORES.items())
    return f"""CASE
        WHEN {task_type} = 'KERNEL_AICORE' AND {context_id} IS NOT NULL
        THEN if(regexp_matches({name}, 'Mat[Mm]ul|Attention|Conv'), 'MIX_AIC', 'MIX_AIV')
        {known} ELSE {task_type} END"""


def core_named(core: str) -> str:
    """msmonitor records a kernel's task type where the other profilers record its core."""
    known = " ".join(f"WHEN {literal(task)} THEN {literal(name)}" for task, name in CORES.items())
    return f"CASE {core} {known} ELSE {core} END"


def group_named(group: str) -> str:
    """Ops that are fused with a kernel add a word to their communicator's name."""
    return f"regexp_replace({group}, '{FUSED_GROUP_SUFFIX}$', '')"


def comm_type_from(name: str) -> str:
    """`hcom_allReduce__210_0_1` is an `hcom_allReduce_`; fused ops have counters but no `__`."""
    return (
        rf"""if(contains({name}, '__'), split_part({name}, '__', 1) || '_', regexp_replace({name}, '(_\d+)+$', ''))"""
    )
