"""Optimising a kernel once, with all that it calls.

Left alone, Numba optimises each function together with everything below it and makes machine code for the lot,
so the innermost loop is compiled again at every level above it. Here only a kernel becomes machine code.
"""

import gc
from types import SimpleNamespace
from typing import Any

from llvmlite.binding import Linkage, create_new_module_pass_manager
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.typed_passes import NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes

_compiled: dict[Any, Any] = {}


class _Library(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """Only shrink the code, which makes it quicker to inline. Numba would optimise it in full here too."""
        module.data_layout = self._codegen._data_layout
        passes = create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, self._codegen._pass_builder())


class _Part(_Library):
    """Code that is only ever linked into other code."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)  # there is no memory to write that to

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


def _callees_first(library: Any, found: dict[Any, None]) -> dict[Any, None]:
    for callee in library._linking_libraries if isinstance(library, _Library) else ():
        if callee not in found:
            _callees_first(callee, found)[callee] = None
    return found


class _Whole(_Library):
    def finalize(self) -> None:
        # Each part is linked once, here. It must follow its callers, or LLVM would drop it as unused.
        self._linking_libraries = list(reversed(_callees_first(self, {})))
        super().finalize()

    def _optimize_final_module(self) -> None:
        # With no outside callers, a part sheds the many fields of its arguments that it never reads.
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr and function.name.startswith("_ZN6keyaki"):
                function.linkage = Linkage.internal
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class PartCompiler(Compiler):
    library_type: type[JITCodeLibrary] = _Part

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        # Kernels have no closures and no array expressions, which these two search for at length.
        pipeline.passes = [step for step in pipeline.passes if step[0] not in (InlineClosureLikes, NopythonRewrites)]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        # Numba asks for a part again for each kind of caller, though its code is the same.
        key = self.library_type, function, self.state.args
        if key not in _compiled:
            self.state.library = self.library_type(self.state.targetctx.codegen(), function.__qualname__)
            self.state.library.enable_object_caching()
            _compiled[key] = super().compile_extra(function)
        return _compiled[key]._replace(metadata={})  # which each asker writes its timings to


class KernelCompiler(PartCompiler):
    library_type = _Whole

    def compile_extra(self, function: Any) -> Any:
        was_collecting = gc.isenabled()
        gc.disable()  # Numba makes millions of objects, and looking through them takes a fifteenth of its time
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()
