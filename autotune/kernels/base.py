"""What every kind of kernel does. The planning modules load at the first call, not at import."""

from __future__ import annotations

import inspect
import weakref
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, SupportsIndex

from autotune import _core
from autotune.functions import Guard
from autotune.kernels import pickling
from autotune.kernels.call import Call
from autotune.runtime.dynamo import folded, is_tracing, untraced
from autotune.runtime.options import Options, Settings, check, fingerprint, portable, resolve

if TYPE_CHECKING:
    from autotune.frontend.forms import Form
    from autotune.report import Report
    from autotune.report.plan import Plan
    from autotune.runtime.devices import Machine
    from autotune.runtime.steps import Candidate
    from autotune.targets.builder import Builder
    from autotune.tuning.tuner import Tuner


_MOST_VARIANTS = 64  # results of with_options that a kernel remembers
# Not a parent's.
_OWN = (
    *("__signature__", "_description", "_settings", "_successor", "_courier"),
    *("_derived", "_signatures"),
)
_NAMES = ("__module__", "__qualname__", "__doc__")


class Session(NamedTuple):
    """One call, on its way to a recipe."""

    arguments: dict[str, Any]
    """The arrays and numbers, by path. Any that came in structures have a `form`."""
    options: Options
    builder: Builder
    tuner: Tuner
    call: Call
    while_capturing: bool
    owners: list[Any]
    """Alone keeps the arrays alive, so that no plan and no garbage holds a device's memory."""
    guards: tuple[Guard, ...]
    """On what the objective reads."""
    form: Form | None


class Description(Protocol):
    """What a decorator has made of a function. It can be pickled."""

    signature: inspect.Signature
    guards: tuple[Guard, ...]
    """They fail when the function is given other code or defaults."""

    def renewed(self) -> Self:
        """The description of what the function has become."""


class _Family:
    """What a kernel shares with those that with_options makes from it."""

    def __init__(self) -> None:
        # By id. Unlike a WeakSet, it can be listed while another thread adds to it.
        self.members: weakref.WeakValueDictionary[int, Kernel] = weakref.WeakValueDictionary()
        self.variants: dict[str, Any] = {}
        self.reports: dict[tuple[object, ...], Report] = {}
        self.has_untuned_recipes = False
        self.fault_words: dict[_core.Device, memoryview | None] = {}


class Kernel(_core.Launcher):
    """A kernel: call it with arrays and numbers. The decorators make these.

    One that is written in Python also has `py_func`: the function uncompiled, for NumPy arrays.
    """

    __name__: str
    __qualname__: str
    _description: Any
    _ignores_keywords = False

    def __init__(self, name: str, description: Description, settings: Settings) -> None:
        signature = description.signature
        parameters = signature.parameters.values()
        for parameter in parameters:
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise TypeError(f"{name}: a kernel names each parameter, but it has {parameter}")
        super().__init__(
            tuple(signature.parameters),
            {each.name: each.default for each in parameters if each.default is not each.empty},
            sum(each.kind == each.POSITIONAL_ONLY for each in parameters),
            sum(each.kind != each.KEYWORD_ONLY for each in parameters),
            guards=description.guards,
            ignores_keywords=self._ignores_keywords,
            takes_structures=self._takes_structures(description),
        )
        self.__name__ = name
        self.__signature__ = signature
        self._description, self._settings = description, settings
        self._parent: Kernel | None = None  # the one that with_options made it from
        self._successor: Kernel | None = None
        self._signatures: dict[object, Any] = {}  # what `interop` knows of its calls
        self._family = _Family()
        self._family.members[id(self)] = self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """For `torch.compile` to trace. A plain call goes straight to the core, and not by here."""
        if is_tracing():
            from autotune.interop.pytorch.dynamo import call

            return call(self, args, kwargs)
        return _core.Launcher.__call__(self, *args, **kwargs)

    __call__.is_only_traced = True  # type: ignore[attr-defined]

    @folded
    def with_options(self, **options: Any) -> Self:
        """This kernel with other options, which beat the decorator's."""
        settings = self._settings | check(options)
        variants, key = self._family.variants, fingerprint(settings)
        variant: Self | None = variants.get(key)
        if variant is None:
            if len(variants) >= _MOST_VARIANTS:
                variants.clear()
            variant = variants[key] = type(self).__new__(type(self))
            variant._derive(self, settings)
        return variant

    def _derive(self, parent: Kernel, settings: Settings) -> None:
        """Makes a blank kernel a member of the parent's family."""
        Kernel.__init__(self, parent.__name__, parent._description, settings)
        inherited = {name: value for name, value in vars(parent).items() if name not in _OWN}
        vars(self).update(inherited, _parent=parent._parent or parent)
        self._family.members[id(self)] = self

    @untraced
    def explain(self, /, *args: Any, **kwargs: Any) -> list[Plan]:
        """How a call with these arguments would be launched, without running or timing anything.

        There is a plan for each grid loop, and for each array statement whose result reaches
        memory. The list prints as a table.
        """
        from autotune.report.plan import Plans

        session = self._open(self._bind(*args, **kwargs), resolve(self._settings))
        return Plans(session.call.plans(session.tuner))

    @untraced
    def tune(self, /, *args: Any, **kwargs: Any) -> Report:
        """Search anew, store the winners and return the report. No argument changes."""
        from autotune.errors import TuningError

        session = self._open(self._bind(*args, **kwargs), resolve(self._settings))
        if session.while_capturing:
            raise TuningError(f"{self.__name__} cannot be tuned while a CUDA graph is captured")
        report = self._settle(session, anew=True)[1]
        if report is None:
            raise TuningError(
                f"{self.__name__} launches nothing that can be timed for these arguments"
            )
        return report

    @property
    def pure(self) -> Kernel:
        """This kernel as one that leaves its arguments alone.

        It returns a tuple: the new values of the arrays that the kernel may write, in the order of
        the parameters, and then whatever the kernel returns.
        """
        from autotune.kernels.derived import pure_of

        return pure_of(self)

    @property
    def reports(self) -> list[Report]:
        """The searches behind this kernel's calls in this process, cached ones too."""
        return list(self._family.reports.values())

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._settings.items())
        return f"<autotune kernel {self.__name__}{self.__signature__}{options}>"

    # Pickles and copies.

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        return pickling.reduced(self, int(protocol))

    @cached_property
    def _courier(self) -> pickling.Courier:
        return pickling.Courier(self)

    def __getstate__(self) -> dict[str, Any]:
        if self._parent:
            return {"parent": self._parent, "settings": portable(self._settings)}
        self._follow_edits()
        return {
            "name": self.__name__,
            "description": self._description,
            "settings": portable(self._settings),
            "attributes": {n: v for n, v in vars(self).items() if n in _NAMES or n[:1] != "_"},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "parent" not in state:
            type(self).__init__(self, state["name"], state["description"], state["settings"])
            vars(self).update(state["attributes"])
            for variant, its_state in vars(self).pop("_waiting", ()):
                variant.__setstate__(its_state)
        elif hasattr(state["parent"], "_family"):
            self._derive(state["parent"], state["settings"])
        else:  # the parent's own state has led here
            vars(state["parent"]).setdefault("_waiting", []).append((self, state))

    def __copy__(self) -> Self:
        """Like a function, it is its own copy."""
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    # What each kind of kernel provides.

    def _takes_structures(self, description: Description) -> bool:
        return False

    def _take_apart(self, values: tuple[Any, ...]) -> tuple[Form | None, tuple[Any, ...]]:
        """The arguments' form, if they have structures, and their arrays and numbers."""
        return None, values

    def _machine(self, arguments: dict[str, Any], options: Options) -> Machine:
        from autotune.runtime import arrays, devices

        arrays.refuse_records(arguments)
        return devices.choose(arguments, options.device)

    def _call(
        self,
        arguments: dict[str, Any],
        builder: Builder,
        options: Options,
        is_generic: bool,
        form: Form | None,
    ) -> Call:
        """Checks the arguments, of which the arrays are Views, and poses the problems. With
        `is_generic`, it is worth planning for other shapes too."""
        raise NotImplementedError

    # The cold path.

    def _follow_edits(self) -> None:
        if not _core.guards_hold(self._description.guards):
            self._description = self._description.renewed()
            self.__signature__ = self._description.signature

    def _call_edited(self, /, *args: Any, **kwargs: Any) -> Any:
        """The core calls this once the function has other code or defaults. Its parameters stay as
        they are, since other threads may be using them, and a successor takes the calls."""
        self._follow_edits()
        successor = self._successor
        if successor is None or successor._description is not self._description:
            successor = type(self).__new__(type(self))
            successor._derive(self, self._settings)
            self._successor = successor
        return _core.Launcher.__call__(successor, *args, **kwargs)

    def _bind(self, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        self._follow_edits()
        if self._ignores_keywords:
            kwargs = {name: kwargs[name] for name in kwargs.keys() & self.__signature__.parameters}
        try:
            bound = self.__signature__.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.__name__}{self.__signature__}: {error}") from None
        bound.apply_defaults()
        return tuple(bound.arguments.values())

    def _form_of(self, values: tuple[Any, ...]) -> Form | None:
        """The core calls this for arguments that it can neither read nor take apart."""
        return self._take_apart(values)[0]

    def _prepare(
        self, leaves: tuple[Any, ...], is_generic: bool = False, form: Form | None = None
    ) -> tuple[_core.Recipe, int]:
        """The core calls this for arguments that it has no recipe for."""
        from autotune.runtime import faults
        from autotune.runtime.steps import mask

        self._follow_edits()
        session = self._open_leaves(form, leaves, resolve(self._settings), is_generic)
        device, words = session.builder.machine.device, self._family.fault_words
        launches = self._settle(session)[0]
        checks_bounds = any(launch.step.checks_bounds for launch in launches)
        if checks_bounds and device not in words:
            words.setdefault(device, faults.new_word(device))
        recipe = session.call.recipe(
            device,
            launches,
            stream=session.options.stream,
            fault=words[device] if checks_bounds else None,
            guards=(*session.call.guards, *session.guards),
            files=session.call.files,
            announce=self.__name__ if session.options.verbose else None,
            while_capturing=session.while_capturing,
        )
        return recipe, mask(session.call.deciding)

    def _open(self, values: tuple[Any, ...], options: Options, is_generic: bool = False) -> Session:
        return self._open_leaves(*self._take_apart(values), options, is_generic)

    def _open_leaves(
        self, form: Form | None, values: tuple[Any, ...], options: Options, is_generic: bool = False
    ) -> Session:
        from autotune.kernels.objective import identify
        from autotune.runtime.tracking import place_managed
        from autotune.targets.builder import Builder
        from autotune.tuning.tuner import Tuner

        names = form.paths if form else tuple(self.__signature__.parameters)
        values = place_managed(names, values)
        owners = [_core.read(value, name) for name, value in zip(names, values, strict=True)]
        for at, field in enumerate(form.fields if form else ()):
            if field and owners[at].record:  # else the leaves are those of another session
                owners[at] = owners[at].field(field, names[at])
        arguments = {
            name: each.borrowed() if isinstance(each, _core.View) else each
            for name, each in zip(names, owners, strict=True)
        }
        machine = self._machine(arguments, options)
        views = [each for each in arguments.values() if isinstance(each, _core.View)]
        # Like `device`, the option may be set for a whole program that has other arrays too.
        stream, on_host = options.stream, any(view.place[0] == "cpu" for view in views)
        if stream is not None and (on_host or stream.platform not in (None, machine.platform)):
            options = options._replace(stream=None)
        streams = filter(None, {options.stream, *(view.stream for view in views)})
        capturing = any(machine.opened and machine.opened.capturing(each) for each in streams)
        if capturing:
            options = options._replace(tune=False)
        builder = Builder(machine, options.cache_dir)
        objective, guards = identify(options.objective)
        tuner = Tuner(self.__name__, arguments, builder, options, objective)
        call = self._call(arguments, builder, options, is_generic, form)
        return Session(arguments, options, builder, tuner, call, capturing, owners, guards, form)

    def _settle(
        self, session: Session, *, anew: bool = False
    ) -> tuple[list[Candidate], Report | None]:
        tuner = session.tuner
        launches = session.call.launches(tuner, anew=anew)
        self._family.has_untuned_recipes |= not session.options.tune or tuner.lacked_room
        # A recipe made without the new winner must not mask it.
        if tuner.has_searched and (anew or self._family.has_untuned_recipes):
            for member in self._family.members.valuerefs():
                if kernel := member():
                    kernel._forget()
        if (found := tuner.report(session.call.problems)) is None:
            return launches, None
        kinds, report = found
        self._family.reports[kinds] = report
        return launches, report
