"""Pickles as inert data. Reading one imports nothing and calls nothing that it names."""

import io
import pickle
import pickletools
from dataclasses import dataclass, field
from typing import Any

MAX_BYTES = 16 << 20

SPARK_TYPES = "pyspark.sql.types"
NUMPY_TYPES = (
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("float16", "float32", "float64", "complex64", "complex128", "longlong", "ulonglong", "intc", "uintc"),
    *("bool_", "bytes_", "str_", "object_", "datetime64", "timedelta64"),
)
_SPARK_NAMES = (
    "Array Binary Boolean Byte Char Date DayTimeInterval Decimal Double Float Integer Long Map Null Short String "
    "Struct Timestamp TimestampNTZ Varchar"
)
_KNOWN = {
    "petastorm.unischema": ("Unischema", "UnischemaField"),
    "petastorm.codecs": ("CompressedImageCodec", "CompressedNdarrayCodec", "NdarrayCodec", "ScalarCodec"),
    "pyspark.serializers": ("_restore",),
    SPARK_TYPES: ("StructField", *(f"{name}Type" for name in _SPARK_NAMES.split())),
    "numpy": ("dtype", *NUMPY_TYPES),
    "numpy.core.multiarray": ("scalar",),
    "builtins": ("bool", "bytes", "float", "int", "list", "object", "set", "str", "tuple"),
    "collections": ("OrderedDict", "defaultdict"),
    "copyreg": ("_reconstructor",),
    "decimal": ("Decimal",),
}
# What Python 2, other NumPy releases, and petastorm before it was published called the same things.
_OLD_MODULES = {
    "__builtin__": "builtins",
    "copy_reg": "copyreg",
    "numpy._core.multiarray": "numpy.core.multiarray",
    **{
        f"{package}.dataset_toolkit.{module}": f"petastorm.{module}"
        for package in ("av.experimental.deepdrive", "av.ml")
        for module in ("codecs", "unischema")
    },
}
_OLD_NAMES = {
    ("numpy", "string_"): "bytes_",
    ("numpy", "unicode_"): "str_",
    ("numpy", "bool"): "bool_",
    ("builtins", "unicode"): "str",
    ("builtins", "long"): "int",
}


@dataclass(frozen=True)
class Name:
    """A class or function, by name only."""

    module: str
    name: str


@dataclass
class Instance:
    """An object as a pickle describes it."""

    of: Name
    args: tuple[Any, ...] = ()
    state: Any = field(default_factory=dict)
    items: dict[Any, Any] = field(default_factory=dict)


class _StandIn:
    """Notes what the pickle does to it."""

    origin: Name
    noted: Instance

    def __new__(cls, *args: Any) -> "_StandIn":
        self = super().__new__(cls)
        self.noted = Instance(cls.origin, args)
        return self

    def __setstate__(self, state: Any) -> None:
        self.noted.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.noted.items[key] = value


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        known = _OLD_MODULES.get(module, module)
        origin = Name(known, _OLD_NAMES.get((known, name), name))
        if origin.name not in _KNOWN.get(known, ()):
            raise pickle.UnpicklingError(f"it names {f'{module}.{name}'[:200]!r}, which is refused")
        # A class for each mention, since a pickle can set attributes of a class.
        return type("StandIn", (_StandIn,), {"origin": origin})


def loads(data: bytes) -> Any:
    """Plain values, with a Name for each class and an Instance for each object. Any fault is a ValueError."""
    if len(data) > MAX_BYTES:
        raise ValueError(f"it has {len(data):,} bytes, past the limit of {MAX_BYTES:,}")
    try:
        # Extension codes name a class without find_class, and a memo index sizes an allocation.
        for opcode, argument, _ in pickletools.genops(data):
            if opcode.name.startswith("EXT") or (opcode.name.endswith("PUT") and int(argument or 0) > len(data)):
                raise pickle.UnpicklingError(f"it has the instruction {opcode.name} {argument}, which is refused")
        return _plain(_Unpickler(io.BytesIO(data), encoding="latin1").load(), {})
    except Exception as error:  # pickle documents no closed set of errors for damaged input.
        raise ValueError(str(error) or type(error).__name__) from None


def _plain(value: Any, done: dict[int, Any]) -> Any:
    """`done` keeps a value that is shared many times over from being copied each time."""
    if id(value) not in done:
        done[id(value)] = _converted(value, done)
    return done[id(value)]


def _converted(value: Any, done: dict[int, Any]) -> Any:
    if isinstance(value, type):
        return value.origin  # type: ignore[attr-defined]
    if isinstance(value, list | tuple):
        return tuple(_plain(item, done) for item in value)
    if isinstance(value, dict):
        return {key: _plain(item, done) for key, item in value.items()}
    if not isinstance(value, _StandIn):
        return value
    of = value.noted.of
    args, state, items = (_plain(part, done) for part in (value.noted.args, value.noted.state, value.noted.items))
    if of.name == "_reconstructor":  # (class, base class, the base's value)
        of, args = args[0], args[2] or ()
    elif of.name == "_restore":  # Old PySpark patched how namedtuples pickle: (class name, field names, values)
        of, args = Name("petastorm.unischema", args[0]), args[2]
    if of.name == "OrderedDict":
        return dict(args[0] if args else ()) | items
    return Instance(of, args, state, items)


def dumps(value: Any) -> bytes:
    """The reverse of `loads`. The standard pickler would insist on importing petastorm to name its classes."""
    return pickle.PROTO + b"\x02" + _code(value) + pickle.STOP


def _code(value: Any) -> bytes:
    def entries(mapping: dict[Any, Any]) -> bytes:
        return b"".join(_code(key) + _code(item) + pickle.SETITEM for key, item in mapping.items())

    if isinstance(value, Name):
        return pickle.GLOBAL + f"{value.module}\n{value.name}\n".encode()
    if isinstance(value, Instance):
        state = _code(value.state) + pickle.BUILD if value.state else b""
        return _code(value.of) + _code(value.args) + pickle.NEWOBJ + entries(value.items) + state
    if isinstance(value, tuple | list):
        return pickle.MARK + b"".join(map(_code, value)) + (pickle.TUPLE if isinstance(value, tuple) else pickle.LIST)
    if isinstance(value, dict):
        return pickle.EMPTY_DICT + entries(value)
    if not isinstance(value, str | int | float | None):
        raise TypeError(f"{value!r} cannot be part of a petastorm schema. Use plain numbers and text.")
    return pickletools.optimize(pickle.dumps(value, protocol=2))[2:-1]
