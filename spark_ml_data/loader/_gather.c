/* Takes shuffled rows of a matrix of scalars, and lays them out by column, in one pass and without the GIL.
 *
 * Unlike NumPy's take, it asks for rows before it needs them, so their cache misses overlap. */

#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { AT_ONCE = 16, AHEAD = 32, CACHE_LINE = 64 };

static inline __attribute__((always_inline)) void gather(const char *matrix, size_t columns, size_t itemsize,
                                                         const int64_t *positions, size_t rows, size_t left, char *out) {
    size_t row_bytes = columns * itemsize;
    for (size_t first = 0; first < rows; first += AT_ONCE) {
        const char *from[AT_ONCE];
        size_t count = rows - first < AT_ONCE ? rows - first : AT_ONCE;
        for (size_t row = 0; row < count; row++) {
            from[row] = matrix + positions[first + row] * row_bytes;
            if (first + row + AHEAD >= left) continue;
            const char *later = matrix + positions[first + row + AHEAD] * row_bytes;
            for (size_t at = 0; at < row_bytes; at += CACHE_LINE) __builtin_prefetch(later + at);
            __builtin_prefetch(later + row_bytes - 1);
        }
        for (size_t column = 0; column < columns; column++)
            for (size_t row = 0; row < count; row++)
                memcpy(out + (column * rows + first + row) * itemsize, from[row] + column * itemsize, itemsize);
    }
}

static bool gather_steps(const Py_buffer *matrix, const int64_t *positions, size_t count, size_t rows, char *out) {
    for (size_t at = 0; at < count; at++)
        if ((uint64_t)positions[at] >= (uint64_t)matrix->shape[0]) return false;
    size_t columns = matrix->shape[1], itemsize = matrix->itemsize;
    for (size_t at = 0; at < count; at += rows, out += rows * columns * itemsize) {
        /* With its size known, a value's copy is one instruction. */
        if (itemsize == 1) gather(matrix->buf, columns, 1, positions + at, rows, count - at, out);
        else if (itemsize == 2) gather(matrix->buf, columns, 2, positions + at, rows, count - at, out);
        else if (itemsize == 4) gather(matrix->buf, columns, 4, positions + at, rows, count - at, out);
        else if (itemsize == 8) gather(matrix->buf, columns, 8, positions + at, rows, count - at, out);
        else gather(matrix->buf, columns, itemsize, positions + at, rows, count - at, out);
    }
    return true;
}

/* Python's side. _gather.pyi describes it. */

static PyObject *by_column(PyObject *module, PyObject *arguments) {
    PyObject *source;
    Py_buffer matrix = {0}, positions, out;
    Py_ssize_t rows;
    if (!PyArg_ParseTuple(arguments, "Oy*nw*", &source, &positions, &rows, &out)) return NULL;
    if (!PyObject_GetBuffer(source, &matrix, PyBUF_CONTIG_RO)) {
        Py_ssize_t count = positions.len / 8;
        bool is_sound = matrix.ndim == 2 && positions.itemsize == 8 && rows > 0 && count % rows == 0 &&
                        out.len == count * matrix.shape[1] * matrix.itemsize;
        Py_BEGIN_ALLOW_THREADS
        is_sound = is_sound && gather_steps(&matrix, positions.buf, count, rows, out.buf);
        Py_END_ALLOW_THREADS
        if (!is_sound) PyErr_SetString(PyExc_ValueError, "the positions do not fit the matrix or the output");
    }
    PyBuffer_Release(&matrix);
    PyBuffer_Release(&positions);
    PyBuffer_Release(&out);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {{"by_column", by_column, METH_VARARGS}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_gather", NULL, -1, methods};

PyMODINIT_FUNC PyInit__gather(void) { return PyModule_Create(&definition); }
