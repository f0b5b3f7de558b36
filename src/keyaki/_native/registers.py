"""The size of this processor's vector registers, for kernels whose running sums must all fit in them."""

import llvmlite.binding


def _has_wide_registers() -> bool:
    try:
        return bool(llvmlite.binding.get_host_cpu_features().get("avx512f"))
    except RuntimeError:  # LLVM cannot tell on some systems
        return False


HAS_WIDE_REGISTERS = _has_wide_registers()  # 32 of 64 bytes each; else there are 512 bytes in all
