"""Puts a module's bodies in the place of Triton's JIT and its autotuner."""

import inspect
from collections.abc import Sequence
from typing import Any

from triton.runtime import Autotuner, JITFunction

from ferrule._identities import constants_key, spell_constant, triton_source
from ferrule._serving import NOT_IN_MODULE, Body, Server

PROBE = "ferrule_probe"
"""A keyword from the autotuner: a launch that is not covered is to return why, and not to go to the JIT."""


class Served:
    """One `@triton.jit` function."""

    def __init__(self, server: Server, function: Any, own_run: Any) -> None:
        self.server = server
        self.function = function
        self.own_run = own_run
        self.bodies = server.bodies.get(triton_source(function), [])
        self.passed = [name for name in function.arg_names if any(name in body.parameters for body in self.bodies)]
        self.table: dict[object, list[Any]] = {}

    def select(self, arguments: dict[str, Any], options: dict[str, Any]) -> list[Any]:
        """The launchers for these constants."""
        compiled_in = {name: value for name, value in arguments.items() if name not in self.passed or value is None}
        key = constants_key((name, spell_constant(value)) for name, value in compiled_in.items())
        wanted = {f"{name}={spell_constant(value)}" for name, value in options.items() if name != PROBE}
        given = arguments.keys() - compiled_in.keys()
        bodies = [
            it for it in self.bodies if it.constants == key and wanted <= it.options and given <= {*it.parameters}
        ]
        return self.server.launchers(bodies, self.passed)

    def miss(self, reason: str, arguments: dict[str, Any], grid: Any, warmup: bool, options: dict[str, Any]) -> Any:
        if options.pop(PROBE, False):
            return reason
        self.server.note_miss(self.function.fn.__name__, reason)
        return self.own_run(self.function, **arguments, grid=grid, warmup=warmup, **options)

    def write_run(self) -> Any:
        """A function with the kernel's own parameters, so that Python binds the arguments. Each step is on the way of
        every launch."""
        signature = inspect.signature(self.function.fn).parameters
        names = list(signature)
        heading = [
            f"{name}=_defaults[{name!r}]" if it.default is not it.empty else name for name, it in signature.items()
        ]
        always = [name for name in self.passed if all(name in body.parameters for body in self.bodies)]
        optional = {
            name for body in self.bodies for name, kind in zip(body.parameters, body.scalars, strict=True) if not kind
        }
        key = [
            f"{name} is None" if name in self.passed else name
            for name in names
            if name in optional or name not in always
        ]
        lookup = f"_table[{''.join(f'{each}, ' for each in key)}*_options.items()]"
        arguments = "{" + ", ".join(f"{name!r}: {name}" for name in names) + "}"
        text = f"""def run({"".join(f"{each}, " for each in heading)}*, grid, warmup, **_options):
            if warmup:
                return _own_run(_function, **{arguments}, grid=grid, warmup=True, **_options)
            try:
                _launchers = {lookup}
            except _KeyError:
                _launchers = {lookup} = _select({arguments}, _options)
            except _TypeError:
                _launchers = ()
            _reason = "the module has no variant for these constants and options"
            for _launcher in _launchers:
                _reason = _launcher(grid({arguments}) if _callable(grid) else grid, {", ".join(self.passed)})
                if _reason is None:
                    return None
            return _miss(_reason, {arguments}, grid, warmup, _options)"""
        scope = {"__name__": __name__, "_own_run": self.own_run, "_function": self.function, "_table": self.table}
        scope |= {
            "_select": self.select,
            "_miss": self.miss,
            "_defaults": {key: it.default for key, it in signature.items()},
        }
        # A kernel's parameter may have the name of a built-in.
        scope |= {"_callable": callable, "_KeyError": KeyError, "_TypeError": TypeError}
        exec(text, scope)
        return scope["run"]

    def run_unserved(self, *given: Any, **keywords: Any) -> Any:
        if keywords.pop(PROBE, False):
            return NOT_IN_MODULE
        if not keywords["warmup"]:
            self.server.note_miss(self.function.fn.__name__, NOT_IN_MODULE)
        return self.own_run(self.function, *given, **keywords)


def attach(server: Server) -> None:
    own_run, own_tuning = JITFunction.run, Autotuner.run

    def first_run(function: Any, *given: Any, **keywords: Any) -> Any:
        served = Served(server, function, own_run)
        is_plain = not function.pre_run_hooks and not {"grid", "warmup"} & {*function.arg_names}
        function.run = served.write_run() if served.bodies and is_plain else served.run_unserved
        return function.run(*given, **keywords)

    def run_tuned(tuner: Any, *given: Any, **keywords: Any) -> Any:
        for config in () if keywords["warmup"] else served_configs(tuner):
            if config.pre_hook is not None:
                config.pre_hook({**dict(zip(tuner.arg_names, given, strict=False)), **keywords, **config.all_kwargs()})
            if tuner.fn.run(*given, **keywords, **config.all_kwargs(), **{PROBE: True}) is None:
                tuner.best_config = config
                return None
        return own_tuning(tuner, *given, **keywords)

    def served_configs(tuner: Any) -> Sequence[Any]:
        if "ferrule_configs" not in vars(tuner):
            function = tuner.fn
            while not isinstance(function, JITFunction):
                function = function.fn
            bodies = server.bodies.get(triton_source(function), [])
            places = {at: config for config in tuner.configs if (at := first_body_of(config, bodies)) is not None}
            tuner.ferrule_configs = [places[at] for at in sorted(places)]
        return tuner.ferrule_configs  # type: ignore[no-any-return]

    JITFunction.run, Autotuner.run = first_run, run_tuned


def first_body_of(config: Any, bodies: Sequence[Body]) -> int | None:
    settings = {f"{name}={spell_constant(value)}" for name, value in config.all_kwargs().items()}
    return next((at for at, body in enumerate(bodies) if settings <= body.options), None)
