"""What cannot be compiled gives a short error at the user's line."""

import collections
import decimal
import itertools
import math
import os
import random
import threading
import traceback
from dataclasses import dataclass

import numpy as np
import pytest
from golden import assert_golden
from oracle import line_of
from projects import Project

import treadle as tr

FAULTS = []
COUNTER = 0
QUEUE, ONE = collections.deque(), decimal.Decimal(1)


def fault(words):
    """Register a kernel whose faulty line says `# here`, and words that its error must have."""

    def register(function):
        FAULTS.append(pytest.param(function, words, id=function.__name__))
        return function

    return register


@dataclass
class Holder:
    table: object = None
    rows: object = None
    count: int = 0


@fault("integer")
def a_float_as_an_index(x):
    x[tr.index() / 2] = 1  # here


@tr.kernel
def clear(x):
    x[tr.index()] = 0


@fault("cannot launch a kernel")
def a_launch(x):
    clear(x)  # here


@fault("cannot launch a kernel")
def a_launch_over_a_range(x):
    clear.over(1)(x)  # here


@fault("cannot return a value")
def a_returned_value(x):
    return x[0]  # here


@fault("`__len__` of an object of class deque")
def a_truth_that_is_decided_in_c(x):
    x[0] = 1 if QUEUE else 0  # here


@fault("`__eq__` of an object of class Decimal")
def an_equality_that_is_decided_in_c(x):
    x[0] = x[1] == ONE  # here


@fault("an f-string")
def a_comparison_of_run_time_text(x):
    x[0] = f"{x[1]}" == "0.0"  # here


@fault("`y`")
def a_variable_unset_on_every_path(x):
    x[1] = y  # here  # noqa: F821
    y = 1


@fault("recursion")
def recursion(x):
    def nested(n, items):
        return len(items) if n < 2 else nested(n - 1, (n, *items))  # here

    x[0] = nested(tr.index(), ())


@fault("count")
def a_helper_that_assigns_to_a_field(x):
    def bump(holder):
        holder.count += 1  # here

    bump(HOLDER)


@fault("misspelt")
def an_unknown_name(x):
    x[0] = misspelt  # here  # noqa: F821


@fault("sine")
def an_unknown_attribute(x):
    x[0] = math.sine(1)  # here


@fault("ind")
def too_many_indices(x):
    x[0, 0] = 1  # here


@fault("`try`")
def a_try_statement(x):
    try:  # here
        x[0] = 1
    finally:
        pass


@fault("set")
def a_set(x):
    x[0] = len({1, 2})  # here


@fault("global")
def an_assignment_to_a_global(x):
    global COUNTER  # here
    COUNTER = 1


@fault("`fromfile`")
def a_whole_array_function(x):
    np.fromfile(x)  # here


@fault("argument")
def a_wrong_argument_count(x):
    x[0] = math.atan2(1)  # here


@fault("float")
def a_bitwise_operator_on_floats(x):
    x[0] = x[1] & 1  # here


@fault("unpack")
def a_wrong_count_to_unpack(x):
    a, b = 1, 2, 3  # here


@fault("bits")
def a_constant_of_too_many_bits(x):
    x[0] = tr.index() & 1 << 2**21  # here


HOLDER = Holder()


def error_of(function, *arguments):
    with pytest.raises(tr.CompileError) as raised:
        tr.kernel(function).over(3)(*arguments)
    return raised.value


@pytest.mark.parametrize(("function", "words"), FAULTS)
def test_the_error_is_short_and_at_the_users_line(function, words):
    error = error_of(function, np.zeros(3))
    cause, place, source, caret, *rest = str(error).splitlines()
    assert words in cause
    assert place.startswith(f'  File "{__file__}", line {line_of(function, "# here")},')
    assert "# here" in source and set(caret) == {" ", "^"}
    assert len(rest) <= 11
    shown = "".join(traceback.format_exception(error))
    assert f"treadle{os.sep}compiler" not in shown and shown.count("Traceback") == 1


GENERATOR = np.random.default_rng(0)


def unpacks_too_few(x):
    (i,) = tr.index()


def appends_in_a_loop(x):
    items = []
    for item in x:
        items.append(item)
    x[0] = tuple(items)


def draws_without_unpacking(x):
    x[0, 0] = np.log(tr.random.Philox(1).uniform())


@pytest.mark.parametrize(
    ("function", "remedy"),
    [
        (lambda x: np.random.rand(), "Generator"),
        (lambda x: random.gauss(0, 1), "Generator"),
        (lambda x: GENERATOR.random(), "Generator"),
        (lambda x: tr.random.Philox(1).random(), "`uniform`"),
        (draws_without_unpacking, "x, rng = rng.uniform()"),
        (lambda x: itertools.tee(x), "nested `for` loops"),
        (lambda x: "%-9f" % x[0, 0], "f-string"),  # noqa: UP031
        (lambda x: np.linalg.eig(x), "eigh"),
        (unpacks_too_few, "range is 2-D"),
        (appends_in_a_loop, "tr.unroll"),
    ],
)
def test_habits_from_numpy_and_numba_get_a_remedy(function, remedy):
    with pytest.raises(tr.CompileError) as raised:
        tr.kernel(function).over((2, 2))(np.zeros((2, 2)))
    assert remedy in str(raised.value).splitlines()[-1]


def test_a_fault_is_not_blamed_on_a_range_that_only_raises_sooner():
    @tr.kernel
    def draw(x):
        assert isinstance(tr.index(), int)
        x[tr.index()] = tr.random.Philox(1, tr.index()).uniform()

    with pytest.raises(tr.CompileError, match="must be a number"):
        draw(np.zeros(3))


def test_a_stream_of_the_wrong_type_is_refused_at_the_users_line():
    @tr.kernel
    def flip(spins):
        i, j = tr.index()
        if (i + j) % 2:
            spins[i, j] = tr.random.Philox(1, (i, j)).uniform()[0]  # here

    with pytest.raises(tr.CompileError, match=r"i \* columns \+ j.*\n.*\n.*# here"):
        flip(np.zeros((2, 2)))


def test_a_fault_in_an_installed_package_names_the_users_call():
    from scipy.special import jn_zeros

    def total(x):
        x[0] = jn_zeros(0, 2)[0]  # here

    text = str(error_of(total, np.zeros(3)))
    assert f"line {line_of(total, '# here')}, in total goes into an installed package" in text
    assert "(within `jn_zeros` of scipy)" in text and "# here" in text and "-packages" not in text


def test_a_compile_error_is_a_type_error():
    assert issubclass(tr.CompileError, TypeError)


@pytest.mark.parametrize("bad", [{}, "text", None, 2**70, np.zeros(3, ">f8")], ids=repr)
def test_a_bad_argument_is_named_by_its_path(bad):
    def read(x, model):
        x[0] = model.table.rows[0] + 1

    error = error_of(read, np.zeros(3), Holder(table=Holder(rows=bad)))
    assert "model.table.rows" in str(error).splitlines()[0]


def test_a_helper_cannot_assign_to_a_field_of_an_argument():
    def bump(holder):
        holder.count = holder.count + 1

    holder = Holder()
    assert "count" in str(error_of(lambda x, holder: bump(holder), np.zeros(3), holder))
    assert holder.count == 0


def test_texts_of_a_call_three_helpers_deep_a_missing_range_and_a_bad_index(tmp_path):
    project = Project(tmp_path)
    project.write(
        "main.py",
        """
        def third(x):
            return 1 + open(x)
        def second(x):
            return third(x)
        def first(x):
            return second(x)
        @tr.kernel
        def deep(x):
            x[tr.index()] = first(x[0])
        @tr.kernel
        def histogram(bins, data):
            bins[data[tr.index()]] += 1
        @tr.kernel
        def shift(out, x):
            i, j = tr.index()
            out[i, j] = x[i, j + 1]
        square = np.zeros((1, 3))
        calls = (deep, square), (histogram, np.zeros(9), np.zeros(4, int)), (shift, square, square)
        for kernel, *arguments in calls:
            try:
                kernel(*arguments)
            except Exception as error:
                text = str(error).replace(__file__, "main.py")
                print(f"{type(error).__name__}: {text}\\n")
        """,
    )
    assert_golden("errors.txt", project.run())


def test_fields_that_python_would_not_read_directly_are_refused():
    class Scaled:
        def __get__(self, instance, owner):
            return instance.__dict__["gain"] * 1000

        def __set__(self, instance, value):
            instance.__dict__["gain"] = value

    class Managed:
        gain = Scaled()

    class PerThread(threading.local):
        gain = 1.0

    def read(out, settings):
        out[tr.index()] = settings.gain

    for settings, words in [(Managed(), "managed by a Scaled"), (PerThread(), "threading.local")]:
        settings.gain = 2.0
        with pytest.raises(tr.CompileError, match=words):
            tr.kernel(read)(np.zeros(1), settings)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: tr.kernel(lambda x: print(x[0])).over(1)(x),
        lambda x: tr.reduce(max, x),
        lambda x: tr.compute("y[i] = x[i]", x=x),
    ],
    ids=["kernel", "operation", "formula"],
)
def test_a_refused_array_is_named_by_its_whole_dtype(use):
    with pytest.raises(TypeError, match=r"(?s)an array of \|S2\b.*Convert it to a bool"):
        use(np.array([b"ab"]))
