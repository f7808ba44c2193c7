"""Access to the driver's JVM, and the Java helper classes.

Code outside this package reaches the JVM through these functions, not pyspark's private names.

The Java in `spark_dist/java/` is compiled with Janino, which Spark includes.
"""

import functools
import logging
import os
import tempfile
import threading
import weakref
import zipfile
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import NoReturn, TypeAlias

from py4j.java_gateway import JavaClass, JavaGateway, JavaObject, JavaPackage, JVMView
from py4j.protocol import Py4JError
from pyspark import SparkContext
from pyspark.sql import DataFrame, SparkSession

from spark_dist.errors import SettingError

_PACKER = ("blocks", "executor")
_AS_SOURCE = {"scoring": ("kernels",)}
"""Packages that go into another's jar uncompiled, for executors to compile what they need."""
# In the order in which programs need them.
_USUAL = (
    ("loading",),
    ("statistics", "passes"),
    ("features",),
    ("models",),
    _PACKER,
    ("lineage",),
    ("scoring",),
    ("metrics", "passes"),
)

_log = logging.getLogger("spark_dist")
_lock = threading.RLock()
_compiling: dict[tuple[str, ...], threading.Lock] = {}  # so that none waits for other packages
_Jars: TypeAlias = "dict[tuple[str, ...], Helpers | None]"
_loaded: "weakref.WeakKeyDictionary[SparkContext, _Jars | Exception]" = weakref.WeakKeyDictionary()
"""Each context's jars by their packages, or why it can have none."""


class HelpersMissing(SettingError):
    """The platform accepted the helpers' jar, but its executors cannot load from it."""


class _Names:
    """A caching view of a JVM package: py4j searches all Spark's jars for each part of a name."""

    def __init__(self, package: JavaPackage | JVMView) -> None:
        self._package = package

    def __getattr__(self, name: str) -> JavaClass | JavaPackage:
        found = getattr(self._package, name)
        vars(self)[name] = _Names(found) if isinstance(found, JavaPackage) else found
        return vars(self)[name]

    def __call__(self, *_: object) -> NoReturn:
        raise TypeError(f"the JVM has no class {self._package._fqn}")


@functools.lru_cache(maxsize=1)
def _names_in(gateway: JavaGateway) -> _Names:
    return _Names(gateway.jvm)


def _gateway() -> JavaGateway:
    return SparkContext._gateway


def java_names() -> JVMView:
    """The root of the JVM's packages."""
    return _names_in(_gateway())


def java_frame(frame: DataFrame) -> JavaObject:
    return frame._jdf


def java_session(spark: SparkSession) -> JavaObject:
    return spark._jsparkSession


def scala_context(context: SparkContext) -> JavaObject:
    return context._jsc.sc()


def is_stopped(context: SparkContext) -> bool:
    return context._jsc is None


def spark_setting(context: SparkContext, name: str, default: str) -> str:
    return context._conf.get(name, default)


def block_manager(context: JavaObject) -> JavaObject:
    """The driver's, given Scala's SparkContext."""
    # py4j cannot call SparkEnv's methods: on Spark 4.3 one names a class that is not there.
    fields, is_private = java_names().org.apache.commons.lang3.reflect.FieldUtils, True
    return fields.readField(context.env(), "blockManager", is_private)


def scratch_folder(context: SparkContext) -> str:
    """A folder on the driver, which Spark removes on exit."""
    return context._temp_dir


def any_context() -> SparkContext | None:
    """The active one, which may still be starting."""
    return SparkContext._active_spark_context


def active_context() -> SparkContext:
    context = any_context()
    assert context
    return context


def to_java(value: object) -> JavaObject:
    """The JVM's form of a vector, a matrix, a DataFrame or a plain value."""
    from pyspark.ml.common import _py2java

    return _py2java(active_context(), value)


def from_java(value: JavaObject) -> JavaObject:
    """Python's form of what a JVM method returned. An array comes in one piece."""
    from pyspark.ml.common import _java2py

    return _java2py(active_context(), value)


def java_array(element: JavaClass, items: Sequence[object]) -> JavaObject:
    array = _gateway().new_array(element, len(items))
    for index, item in enumerate(items):
        array[index] = item
    return array


def java_sources(*packages: str) -> dict[str, str]:
    """The text of each file of these Java packages, by its path in a jar."""
    root = resources.files("spark_dist") / "java" / "spark_dist"
    return {
        f"spark_dist/{package}/{file.name}": file.read_text("utf-8")
        for package in packages
        for file in (root / package).iterdir()
        if file.name.endswith(".java")
    }


class Helpers:
    """The classes of some Java packages, compiled into a `jar` and loaded on the driver."""

    def __init__(self, packages: Sequence[str]) -> None:
        sources = java_sources(*packages)
        names = (path.removesuffix(".java").split("/") for path in sources)
        self._names = {parts[-1]: ".".join(parts) for parts in names}
        jvm = java_names()
        folder = tempfile.mkdtemp(dir=scratch_folder(active_context()))
        jar = self.jar = os.path.join(folder, f"spark-dist-{packages[0]}.jar")
        spark_loader = jvm.java.lang.Thread.currentThread().getContextClassLoader()
        with zipfile.ZipFile(jar, "w") as archive:
            for name, code in self._compile(sources, spark_loader).items():
                archive.writestr(name, bytes(code))
            for name, text in java_sources(*_AS_SOURCE.get(packages[0], ())).items():
                archive.writestr(name, text)
        urls = java_array(jvm.java.net.URL, [jvm.java.io.File(jar).toURI().toURL()])
        self._loader = jvm.java.net.URLClassLoader(urls, spark_loader)

    def new(self, name: str, *arguments: object) -> JavaObject:
        constructor = self._loader.loadClass(self._names[name]).getConstructors()[0]
        return constructor.newInstance(java_array(java_names().java.lang.Object, arguments))

    def _compile(self, texts: Mapping[str, str], loader: JavaObject) -> JavaObject:
        codehaus = java_names().org.codehaus
        tools = codehaus.commons.compiler.util.resource
        sources = [tools.StringResource(*one) for one in texts.items()]
        classes = java_names().java.util.HashMap()
        compiler = codehaus.janino.Compiler()
        compiler.setIClassLoader(codehaus.janino.ClassLoaderIClassLoader(loader))
        compiler.setClassFileCreator(tools.MapResourceCreator(classes))
        compiler.setClassFileFinder(tools.ResourceFinder.EMPTY_RESOURCE_FINDER)
        compiler.compile(java_array(tools.Resource, sources))
        return classes


def compiled_classes(*packages: str) -> Helpers:
    """Each JVM loads them once: py4j's threads remember methods by their classes' names."""
    with _compiling.setdefault(packages, threading.Lock()):
        return _compiled_in(_gateway(), packages)


@functools.cache
def _compiled_in(_: JavaGateway, packages: tuple[str, ...]) -> Helpers:
    return Helpers(packages)


def compile_ahead() -> None:
    """Compiles the classes that most programs need. It adds no jar and runs no job."""
    for packages in _USUAL:
        compiled_classes(*packages)


def shipped(context: SparkContext, *packages: str) -> Helpers | None:
    """These packages' classes, in a jar that executors get too. Each context adds it once.

    None if the JVM or the platform refuses jars.
    """
    with _lock:
        jars = _loaded.setdefault(context, {})
        if isinstance(jars, Exception):
            return None
        if packages not in jars:
            try:
                helpers = compiled_classes(*packages)
                context._jsc.addJar(helpers.jar)
            except (Py4JError, OSError, TypeError) as error:  # py4j: TypeError for a missing class
                if packages == _PACKER:
                    _unavailable(context, error)
                    return None
                # A platform's own Catalyst may refuse these classes, and still take the packer.
                _log.warning("spark_dist cannot load its Java for %s: %s", packages[0], error)
                helpers = None
            jars[packages] = helpers
        return jars[packages]


def helpers_for(context: SparkContext, packer: str) -> Helpers | None:
    """The JVM packer's classes.

    None means the Arrow packer: it was asked for, or the JVM refused and `packer` is auto.
    """
    if packer == "arrow":
        return None
    if not (helpers := shipped(context, *_PACKER)) and packer == "jvm":
        error = _loaded[context]
        assert isinstance(error, Exception)
        raise SettingError(
            f"spark.dist.packer=jvm, but the packer cannot be loaded: {error}"
        ) from error
    return helpers


def give_up_helpers(context: SparkContext, error: HelpersMissing) -> None:
    """Makes later fits in this context use the Arrow packer."""
    with _lock:
        _unavailable(context, error)


def _unavailable(context: SparkContext, error: Exception) -> None:
    _loaded[context] = error
    _log.warning("The JVM packer is unavailable, so rows go through Arrow: %s", error)


def scala_seq(items: Sequence[object]) -> JavaObject:
    return java_names().PythonUtils.toSeq(items)


def tasks_at(context: SparkContext, locations: Sequence[Sequence[str]]) -> JavaObject:
    """A JVM RDD with a partition for each list of preferred locations."""
    scala = java_names().scala
    pairs = [scala.Tuple2(0, scala_seq(places)) for places in locations]
    return context._jsc.sc().makeRDD(scala_seq(pairs), scala.reflect.ClassTag.Object()).toJavaRDD()
